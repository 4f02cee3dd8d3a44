//go:build interop

package fleet_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/outfall/outfall/core/fleet"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/tests/rig"
)

// gateway is a node of the built binary.
func gateway(n *rig.Node, id, fleetKeys string) *rig.Node {
	n.Write(rig.NodeFile, fmt.Appendf(nil, "node: {id: %s, data_dir: %q, labels: {site: a}}\nadmin: {listen: %q}\nfleet: {%s}\nsources: [{%s}]\n",
		id, n.DataDir, n.Admin, fleetKeys, rig.HTTPSource("ingest", n.Ingest)))
	return n
}

func awaitGateway(t *testing.T, n *rig.Node, what string, holds func(*status.Fleet) bool) {
	t.Helper()
	rig.Await(t, "the node "+what, func() bool {
		var node status.Node
		rig.Must(t, json.Unmarshal([]byte(n.Call(http.MethodGet, "status", "").Body), &node))
		return holds(node.Fleet)
	})
}

func runsFirst(f *status.Fleet) bool {
	return f.Connected && f.Revision == 1 && (f.State == string(fleet.Running) || f.State == string(fleet.Reverted))
}

// The cuts fall as the trial begins, while it is on, and as the node goes back.
func TestPowerCutsInTrialsLoseNothing(t *testing.T) {
	w, disk, n, random := newWorld(t), rig.NewDisk(t, 512<<20), rig.NewNode(t), rig.Random(t, 0)
	w.nats.Start()
	n.DataDir = filepath.Join(disk.Dir, "data")
	gateway(n, "gw", w.keys).Start()
	awaitGateway(t, n, "is connected", func(f *status.Fleet) bool { return f.Connected })
	const noHistory = "streams: [{id: default, wal: {max_bytes: 8MiB, retain: 0s}}]\n"
	w.release(w.deployment(noHistory + bundleText(w.cloud.URL)))
	flow := rig.Load{URL: n.URL(), PerRequest: 20, Pause: 10 * time.Millisecond, Broken: rig.Resend}
	load := w.ledger.Start(t, flow)
	wrong := rig.NewReceiver(t, w.ledger).Up()
	for round := range rig.Scale(6, 120) {
		awaitGateway(t, n, "runs the first revision", runsFirst)
		d, admitted, done := w.deployment(noHistory+bundleText(wrong.URL)), make(chan struct{}), make(chan struct{})
		admit := sync.OnceFunc(func() { close(admitted) })
		d.Observe, d.Say = time.Hour, func(string) { admit() }
		ctx, interrupt := context.WithCancel(t.Context())
		operator, taken := w.operator(), wrong.Counts().Distinct
		go func() {
			defer close(done)
			defer admit()
			if _, err := operator.Deploy(ctx, d); err != nil {
				t.Error(err)
			}
		}()
		<-admitted
		within := 40 * time.Millisecond
		if round%3 > 0 {
			rig.Await(t, "the wrong URL has taken events", func() bool { return wrong.Counts().Distinct > taken })
			within = time.Second // a trial looks that often
		}
		if round%3 == 2 {
			interrupt()
		}
		time.Sleep(time.Duration(random.Int64N(int64(within))))
		load.Freeze() // an fsync that races the cut can succeed for data that the cut then takes
		disk.Crash(n.Process, []int{rig.KeepJournal, rig.DropJournal}[round%2])
		load.Stop()
		load = w.ledger.Start(t, flow)
		interrupt()
		<-done
		operator.Close()
		n.Start()
	}
	load.Stop()
	awaitGateway(t, n, "runs the first revision", runsFirst)
	t.Log(w.cloud.AwaitAll(t))
}

func TestAFleetOverTLSWithJWTsAndTheDocumentedPermissions(t *testing.T) {
	w, n := newWorld(t), rig.NewNode(t)
	borrowed := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1
	borrowed.Close()
	n.Write("ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: borrowed.Certificate().Raw}))
	w.nats.Options.TLSConfig = &tls.Config{Certificates: borrowed.TLS.Certificates}
	issueCredentials(t, w.nats.Options, n)
	w.nats.Start()
	url := strings.Replace(w.nats.URL, "nats:", "tls:", 1)
	command := func(args ...string) *rig.Process {
		return n.Launch.Start(t, append([]string{rig.Binary(t), "fleet", "--url", url, "--credentials", filepath.Join(n.Dir, "operator.creds")}, args...)...)
	}
	if said := command("status").Expect(1).Stderr(); !strings.Contains(said, "certificate") {
		t.Errorf("with an authority that it does not know, the command says %q", said)
	}
	n.Launch.Env = []string{"SSL_CERT_FILE=" + filepath.Join(n.Dir, "ca.pem")}
	command("status").Expect(0)

	gateway(n, "gw-17", fmt.Sprintf("url: %q, credentials: gw-17.creds", url)).Start()
	awaitGateway(t, n, "is connected", func(f *status.Fleet) bool { return f.Connected })
	bundle := filepath.Join(n.Dir, "bundle.yaml")
	rig.Must(t, os.WriteFile(bundle, []byte(bundleText(w.cloud.URL)), 0o600))
	command("deploy", "--all", "--observe", "100ms", bundle).Expect(0)
	awaitGateway(t, n, "runs the first revision", runsFirst)
	w.ledger.Send(t, rig.Load{URL: n.URL(), Events: 8})
	w.cloud.AwaitEachOnce(t)
}

// issueCredentials has the server go by JWTs, and writes NAME.creds beside the node's file for each documented user.
func issueCredentials(t *testing.T, o *server.Options, n *rig.Node) {
	must := func(text string, err error) string {
		t.Helper()
		rig.Must(t, err)
		return text
	}
	create := func(role nkeys.PrefixByte) (nkeys.KeyPair, string) {
		pair, err := nkeys.CreatePair(role)
		rig.Must(t, err)
		return pair, must(pair.PublicKey())
	}
	issuer, trusted := create(nkeys.PrefixByteOperator)
	o.TrustedKeys, o.AccountResolver = []string{trusted}, new(server.MemAccResolver)
	addAccount := func(storage int64) (nkeys.KeyPair, string) {
		pair, id := create(nkeys.PrefixByteAccount)
		claims := jwt.NewAccountClaims(id)
		claims.Limits.DiskStorage, claims.Limits.MemoryStorage = storage, storage
		rig.Must(t, o.AccountResolver.Store(id, must(claims.Encode(issuer))))
		return pair, id
	}
	_, o.SystemAccount = addAccount(0)
	account, _ := addAccount(-1)
	for _, user := range documentedUsers(t) {
		pair, id := create(nkeys.PrefixByteUser)
		claims := jwt.NewUserClaims(id)
		claims.Pub.Allow, claims.Sub.Allow = user.Permissions.Publish.Allow, user.Permissions.Subscribe.Allow
		seed, err := pair.Seed()
		rig.Must(t, err)
		file, err := jwt.FormatUserConfig(must(claims.Encode(account)), seed)
		rig.Must(t, err)
		// As an editor on Windows leaves it.
		n.Write(user.Username+".creds", []byte("\ufeff"+strings.ReplaceAll(string(file), "\n", "\r\n")))
	}
}
