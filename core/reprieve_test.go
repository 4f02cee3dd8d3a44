package core

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/httppush"
	"github.com/outfall/outfall/connectors/httpsource"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/tests/rig"
)

func TestARemovedSinkHoldsTheLogInATrialUntilThatIsSpared(t *testing.T) {
	address, ledger := rig.Address(t), &rig.Ledger{Corpus: rig.Noise(1, 200)}
	file := fmt.Sprintf("admin: {listen: none, allow: {}}\nstreams: [{id: default, wal: {max_bytes: 64KiB}}]\nsources: [{%s}]\n", rig.HTTPSource("in", address))
	kinds := connectors.Kinds{Sources: []connectors.SourceKind{httpsource.SourceKind}, Sinks: []connectors.SinkKind{httppush.SinkKind}}
	def, err := registry.Parse(filepath.Join(t.TempDir(), "node.yaml"), []byte(file), registry.Options{Kinds: kinds})
	rig.Must(t, err)
	n, err := Start(def, Options{})
	rig.Must(t, err)
	defer func() { rig.Must(t, n.Stop()) }()
	n.AwaitSources(t.Context())
	h, url := host{n}, rig.NewReceiver(t, ledger).URL
	for _, keys := range []string{rig.PushSink("removed", url), "required: false, " + rig.PushSink("other", url)} {
		h.Settle()
		rig.Must(t, h.Try([]byte("sinks: [{"+keys+"}]"), ""))
	}
	h.Spare() // which has no cause yet
	load := ledger.Start(t, rig.Load{URL: "http://" + address + "/ingest", PerRequest: 10})
	defer load.Stop()
	rig.Await(t, "the log is full", func() bool {
		stream := n.Stats().Streams[0]
		return stream.Trouble != "" && stream.HeldBytes > 32<<10
	})
	rig.Await(t, "it takes events again", func() bool {
		h.Spare()
		return ledger.Acknowledged() > 200
	})
}
