//go:build interop

package field

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/outfall/outfall/tests/rig"
)

// plant is an asyncua server, and the certificates around it.
type plant struct {
	t            *testing.T
	address, dir string
	fingerprint  string
}

// newPlant gives the server and the client RSA keys of so many bits.
func newPlant(t *testing.T, bits int) *plant {
	p := &plant{t: t, address: rig.Address(t), dir: t.TempDir()}
	server := NewApplication(t, p.dir, "server", bits, NewApplication(t, p.dir, "authority", 2048, nil))
	p.fingerprint = fmt.Sprintf("%x", sha256.Sum256(server.Raw))
	NewApplication(t, p.dir, "client", bits, nil)
	for _, name := range []string{"user", "stranger"} {
		NewApplication(t, p.dir, name, 2048, nil)
	}
	return p
}

func (p *plant) start(options ...string) *rig.Process {
	return Asyncua.Start(p.t, append([]string{p.address, p.dir}, options...)...)
}

const (
	asClient  = "cert: DIR/client.der, key: DIR/client.key"
	trustedUA = asClient + ", server_cert: DIR/server.der"
)

// source reads nodes of the plant's namespace. In keys, DIR is the folder of certificates.
func (p *plant) source(id, keys string, nodes ...string) string {
	return fmt.Sprintf(`id: %s, kind: opcua, config: {endpoint: "opc.tcp://%s", interval: 50ms, timeout: 30s, %s, nodes: ["nsu=urn:plant;s=%s"]}`,
		id, p.address, strings.ReplaceAll(keys, "DIR", p.dir), strings.Join(nodes, `", "nsu=urn:plant;s=`))
}

func TestOPCUA(t *testing.T) {
	t.Parallel()
	p := newPlant(t, 2048)
	p.start()
	t.Run("every type", p.everyType)
	t.Run("security and logins", p.securityAndLogins)
	t.Run("a login by the signed list of endpoints", p.signedList)
	t.Run("refusals", p.refusals)
	t.Run("into Parquet and metrics, beside Modbus and CAN", p.intoParquetAndMetrics)
}

func (p *plant) everyType(t *testing.T) {
	want := map[string]string{
		"Boolean": "true", "SByte": "-128", "Byte": "255", "Int16": "-32768", "UInt16": "65535", "Int32": "-2147483648",
		"UInt32": "4294967295", "Int64": "-9223372036854775808", "UInt64": "18446744073709551615", "Float": "21.37", "Double": "3.0",
		"NaN": `"NaN"`, "String": `"Grüße \"x\""`, "DateTime": `"2024-05-06T07:08:09.123456000Z"`, "Never": "null",
		"Guid": `"72962B91-FA75-4AE6-8D28-B404DC7DAF63"`, "ByteString": `"AAH/"`, "Text": `"Running"`, "Bytes": "[1,2]",
		"Matrix": "[[1,2,3],[4,5,6]]", "Range": `{"Low":0.5,"High":10.0}`, "Doubtful": "7.5", "Broken": "",
	}
	nodes := slices.Sorted(maps.Keys(want))
	n := newBusNode(t, p.source("subscribe", trustedUA, nodes...), p.source("poll", trustedUA+", mode: poll", nodes...))
	n.Start()
	for _, mode := range []string{"subscribe", "poll"} {
		for _, r := range n.await(mode+"/", len(want))[:len(want)] {
			name := r.text("name")
			status := map[string]string{"Doubtful": "UncertainSensorNotAccurate", "Broken": "BadSensorFailure"}[name]
			if status == "" {
				status = "Good"
			}
			if string(r["value"]) != want[name] || r.text("status") != status || r.text("_topic") != mode+"/"+name ||
				!strings.HasPrefix(r.text("_time"), "2024-05-06T07:08:09.123456") {
				t.Errorf("by %s, %s gives %s; want %s and %s", mode, name, r, want[name], status)
			}
		}
	}
	n.awaitStatus(`"degraded"`, "s=Broken is BadSensorFailure")
}

func (p *plant) securityAndLogins(t *testing.T) {
	const password, byCert = "auth: {username: operator, password: open-sesame}", "auth: {cert: DIR/user.der, key: DIR/user.key}"
	ways := []string{
		"security_mode: None", "security_policy: None, server_cert: DIR/server.der, " + password,
		trustedUA + ", " + password, trustedUA + ", security_mode: Sign, " + password, trustedUA + ", " + byCert,
		asClient + ", ca_cert: DIR/authority.der", asClient + ", server_fingerprint: " + p.fingerprint, asClient + ", insecure_skip_verify: true",
	}
	for _, policy := range []string{"Basic256Sha256", "Aes128_Sha256_RsaOaep", "Aes256_Sha256_RsaPss", "Basic256", "Basic128Rsa15"} {
		for _, mode := range []string{"Sign", "SignAndEncrypt"} {
			ways = append(ways, fmt.Sprintf("%s, security_policy: %s, security_mode: %s", trustedUA, policy, mode))
		}
	}
	var sources []string
	for i, keys := range ways {
		sources = append(sources, p.source(fmt.Sprint("way", i), keys, "Float"))
	}
	n := newBusNode(t, sources...)
	n.wantCheck(0, `Aes256_Sha256_RsaPss with SignAndEncrypt; read {"name":"Float","value":21.37,"status":"Good"}`)
	n.Start()
	for i, keys := range ways {
		if r := n.await(fmt.Sprintf("way%d/", i), 1)[0]; string(r["value"]) != "21.37" {
			t.Errorf("with %s the event is %s", keys, r)
		}
	}
}

// The first list of endpoints is not signed. A relay renames its policy for passwords.
func (p *plant) signedList(t *testing.T) {
	var renamed, used atomic.Bool
	relay := func(to, from net.Conn) {
		defer to.Close()
		for header := make([]byte, 8); ; {
			if _, err := io.ReadFull(from, header); err != nil {
				return
			}
			body, _ := io.ReadAll(io.LimitReader(from, int64(binary.LittleEndian.Uint32(header[4:]))-8)) // the next read finds the end
			if bytes.Contains(body, []byte("USERNAME")) {
				used.Store(true)
			}
			if bytes.Contains(body, []byte("username")) && !renamed.Swap(true) {
				body = bytes.ReplaceAll(body, []byte("username"), []byte("USERNAME"))
			}
			_, _ = to.Write(slices.Concat(header, body))
		}
	}
	front := *p
	front.address = rig.Address(t)
	Serve(t, front.address, func(client net.Conn) {
		server, err := net.Dial("tcp", p.address)
		if err != nil {
			t.Error(err)
			return
		}
		go relay(server, client)
		relay(client, server)
	})
	newBusNode(t, front.source("ua", trustedUA+", security_mode: Sign, auth: {username: operator, password: open-sesame}", "Float")).wantCheck(0, "21.37")
	if !renamed.Load() || used.Load() {
		t.Errorf("the policy was renamed: %t; the new name was used: %t", renamed.Load(), used.Load())
	}
}

func (p *plant) refusals(t *testing.T) {
	unknown := []string{"the server's certificate is not trusted", p.fingerprint}
	for _, c := range []struct {
		keys string
		says []string
	}{
		{asClient, unknown},
		{asClient + ", server_cert: DIR/stranger.der", unknown},
		{asClient + ", ca_cert: DIR/stranger.der", append([]string{"unknown authority"}, unknown...)},
		{"security_mode: None, server_cert: DIR/stranger.der, auth: {username: operator, password: open-sesame}", unknown},
		{"cert: DIR/stranger.der, key: DIR/stranger.key, server_cert: DIR/server.der", []string{"BadCertificateUntrusted"}},
		{trustedUA + ", auth: {username: operator, password: open-barley}", []string{"BadUserAccessDenied"}},
		{trustedUA + ", auth: {cert: DIR/stranger.der, key: DIR/stranger.key}", []string{"BadUserAccessDenied"}},
	} {
		n := newBusNode(t, p.source("ua", c.keys, "Float"))
		n.wantCheck(1, c.says...)
		n.Start()
		n.awaitStatus(append([]string{`"blocked"`}, c.says...)...)
		n.Stop()
		if len(n.readings("")) > 0 || strings.Contains(n.Stderr(), "open-") {
			t.Errorf("with %s the node stored %d events, and logged:\n%s", c.keys, len(n.readings("")), n.Stderr())
		}
	}
}

// The second server numbers its namespaces otherwise, and sends a chain of certificates.
// In a full run the first has the channel's keys renewed.
func TestOPCUAResumesAfterARestartWithOneNodeGone(t *testing.T) {
	t.Parallel()
	p := newPlant(t, 3072) // above 2048 the padding has another form
	renewals := rig.Scale(0, 2)
	server := p.start(rig.Scale("lifetime=3600", "lifetime=20"))
	n := newBusNode(t, p.source("ua", trustedUA+", queue_size: 10000", "Float", "Counter", "Int16"))
	n.Start()
	rig.Await(t, "the keys are renewed", func() bool { return strings.Count(server.Stdout(), "opened") >= 2+renewals })
	counts := n.await("ua/Counter", len(n.readings("ua/Counter"))+10)
	if first := n.readings("ua/Int16"); len(first) != 1 {
		t.Fatalf("one server took %d subscriptions", len(first))
	}
	for i := 1; i < len(counts); i++ {
		if before, _ := strconv.Atoi(counts[i-1].text("value")); counts[i].text("value") != strconv.Itoa(before+1) {
			t.Fatalf("the counter goes from %d to %s", before, counts[i]["value"])
		}
	}
	server.Kill()
	n.awaitStatus(`"retrying"`)

	p.start("without=Float", "shift", "chain")
	n.await("ua/Int16", 2)
	n.await("ua/Counter", len(n.readings("ua/Counter"))+10)
	n.awaitStatus(`"degraded"`, "1 of 3 nodes give no value", "s=Float is BadNodeIdUnknown")
	if gone := n.readings("ua/Float"); gone[len(gone)-1]["value"] != nil || gone[len(gone)-1].text("status") != "BadNodeIdUnknown" {
		t.Errorf("the node that is gone last gave %s", gone[len(gone)-1])
	}
}
