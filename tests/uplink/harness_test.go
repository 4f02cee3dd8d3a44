// Package uplink tests the built binary on links that are slow, metered or
// absent. The tests under the tag interop make network namespaces, and need root.
package uplink

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/tests/rig"
)

var telemetry = sync.OnceValue(func() *rig.Corpus { return rig.Telemetry(1, 10_007) })

// gateway is a node with a ledger of the events of its default stream.
type gateway struct {
	*rig.Node
	t      *testing.T
	ledger *rig.Ledger
}

func newGateway(t *testing.T) *gateway {
	return &gateway{rig.NewNode(t), t, &rig.Ledger{Corpus: telemetry()}}
}

// configure writes the node's file, with these keys under node.uplink.
func (g *gateway) configure(uplink string, c rig.Config) *gateway {
	g.Configure(c)
	g.Write(rig.NodeFile, bytes.Replace(g.Read(rig.NodeFile), []byte("node: {"), []byte("node: {uplink: {"+uplink+"}, "), 1))
	return g
}

func sinks(all ...string) rig.Config { return rig.Config{Sinks: all} }

func (g *gateway) send(events int) {
	g.ledger.Send(g.t, rig.Load{URL: g.URL(), Events: events, PerRequest: min(events, 600)})
}

func (g *gateway) status() (node status.Node) {
	g.t.Helper()
	token, err := os.ReadFile(filepath.Join(g.DataDir, "admin.token"))
	rig.Must(g.t, err)
	request, err := http.NewRequestWithContext(g.t.Context(), http.MethodGet, "http://"+g.Admin+"/api/v1/status", nil)
	rig.Must(g.t, err)
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	request.Close = true
	reply, err := http.DefaultClient.Do(request)
	rig.Must(g.t, err)
	defer reply.Body.Close()
	rig.Must(g.t, json.NewDecoder(reply.Body).Decode(&node))
	return node
}

// awaitSink gives the first description of a sink for which holds is true.
func (g *gateway) awaitSink(id, what string, holds func(status.Sink) bool) (found status.Sink) {
	g.t.Helper()
	rig.Await(g.t, "the sink "+id+" "+what, func() bool {
		all := g.status().Sinks
		found = all[slices.IndexFunc(all, func(s status.Sink) bool { return s.ID == id })]
		return holds(found)
	})
	return found
}

func (g *gateway) awaitWaiting(id, reason string) status.Sink {
	g.t.Helper()
	return g.awaitSink(id, "to wait for "+reason, func(s status.Sink) bool { return s.State == status.Waiting && strings.Contains(s.WaitsFor, reason) })
}

// alarms is a second stream, beside the default one.
type alarms struct {
	t       *testing.T
	address string
	ledger  *rig.Ledger
}

func newAlarms(t *testing.T) *alarms {
	return &alarms{t, rig.Address(t), &rig.Ledger{Corpus: telemetry()}}
}

func (a *alarms) sources(g *gateway) []string {
	return []string{rig.HTTPSource("ingest", g.Ingest), "stream: alarms, " + rig.HTTPSource("alarms", a.address)}
}

func (a *alarms) raise() {
	a.ledger.Send(a.t, rig.Load{URL: "http://" + a.address + "/ingest", Events: 1})
}

// cloud is an HTTPS destination that counts the bytes of its connections.
type cloud struct {
	rig.Tally
	traffic
	url, ca          string
	resumed, gzipped atomic.Int64
	// failures is how many more requests get a 503, and hangUp has each one end its connection.
	failures atomic.Int64
	hangUp   atomic.Bool
}

func newCloud(g *gateway, ledger *rig.Ledger) *cloud {
	listener, err := net.Listen("tcp", rig.Address(g.t))
	rig.Must(g.t, err)
	return newCloudOn(g, ledger, listener)
}

func newCloudOn(g *gateway, ledger *rig.Ledger, listener net.Listener) *cloud {
	c := &cloud{Tally: rig.Tally{Ledger: ledger}, ca: "ca.pem"}
	server := &httptest.Server{Listener: countingListener{listener, &c.traffic}, Config: &http.Server{Handler: c, ErrorLog: log.New(io.Discard, "", 0)}}
	server.StartTLS()
	g.t.Cleanup(func() { _ = server.Config.Close() })
	c.url = server.URL
	g.Write(c.ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	return c
}

func (c *cloud) sink(id string, keys ...string) string {
	return rig.PushSink(id, c.url, append(keys, fmt.Sprintf("tls: {ca_cert: %s, server_name: example.com}", c.ca))...)
}

func (c *cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err == nil && r.Header.Get("Content-Encoding") == "gzip" {
		var plain io.Reader
		if plain, err = gzip.NewReader(bytes.NewReader(body)); err == nil {
			body, err = io.ReadAll(plain)
			c.gzipped.Add(1)
		}
	}
	if r.TLS.DidResume {
		c.resumed.Add(1)
	}
	if c.hangUp.Load() {
		w.Header().Set("Connection", "close")
	}
	if err != nil || c.failures.Add(-1) >= 0 {
		http.Error(w, "not now", http.StatusServiceUnavailable)
		return
	}
	c.Add(body)
}

// traffic is the bytes that have come from a node, and gone to it.
type traffic struct{ read, written atomic.Int64 }

func (t *traffic) wire() int64 { return t.read.Load() + t.written.Load() }

// behindProxy has the sinks that are made from now on reach the cloud through a TCP proxy, and gives that one's counts.
func (c *cloud) behindProxy(t *testing.T) *traffic {
	listener, err := net.Listen("tcp", rig.Address(t))
	rig.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	counts, target := new(traffic), strings.TrimPrefix(c.url, "https://")
	c.url = "https://" + listener.Addr().String()
	relay := func(near net.Conn) {
		defer near.Close()
		far, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer far.Close()
		go func() { _, _ = io.Copy(near, far) }()
		_, _ = io.Copy(far, near)
	}
	go func() {
		for {
			near, err := countingListener{listener, counts}.Accept()
			if err != nil {
				return
			}
			go relay(near)
		}
	}()
	return counts
}

type countingListener struct {
	net.Listener
	*traffic
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return countingConn{conn, l.traffic}, err
}

type countingConn struct {
	net.Conn
	*traffic
}

func (c countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

func (c countingConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.written.Add(int64(n))
	return n, err
}

func serve(t *testing.T, address string, handler http.HandlerFunc) {
	listener, err := net.Listen("tcp", address)
	rig.Must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(server.Close)
}
