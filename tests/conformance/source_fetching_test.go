package conformance

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/outfall/outfall/connectors/memory"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/tests/rig"
)

// A source that fetches its own input makes its own payloads, and has nobody to
// send it the suite's. It takes these cases in place of sourceCases. Malformed
// and oversize input are particular to each format, and are tested beside it.

// recorder writes a recording of count events, and gives the source's config as
// in a flow mapping. The payload of event i has the member "n":i, and 40 bytes or
// more that do not compress.
type recorder func(t *testing.T, count int) (keys string)

// device is the far end of a source that polls or subscribes.
type device struct {
	// keys gives the source's config for a device at a TCP address.
	keys func(address string) string
	// serve runs the device until stop is called, which also drops its connections.
	// It gives readings without end, and fast enough to fill 64KiB of log.
	serve func(t *testing.T, address string) (stop func())
	// reading is a part of every payload.
	reading string
}

var recordingCases = map[string]func(*sourceTrial){
	"replay in order":   (*sourceTrial).replayInOrder,
	"crash in a replay": (*sourceTrial).crashInReplay,
	"stop in a replay":  (*sourceTrial).stopInReplay,
}

var deviceCases = map[string]func(*sourceTrial){
	"absent, then gone": (*sourceTrial).absentThenGone,
	"stop while silent": (*sourceTrial).stopWhileSilent,
	"full log":          (*sourceTrial).deviceFillsLog,
}

// cases gives the cases for a fixture's sort of source.
func (f sourceFixture) cases() map[string]func(*sourceTrial) {
	switch {
	case f.own != nil:
		return f.own
	case f.record != nil:
		return recordingCases
	case f.device != nil:
		return deviceCases
	}
	return sourceCases
}

// fetched stops the node, and gives what the sink took. Each has a topic and a time.
func (s *sourceTrial) fetched(count int) (records []string) {
	sink := s.node.def.Sinks[0].Config.(*memory.Config)
	eventually(s.t, "the events arrive", func() bool { return len(sink.Captured()) >= count })
	s.stop()
	for _, record := range sink.Captured() {
		var e struct {
			Topic string `json:"_topic"`
			Time  string `json:"_time"`
		}
		if err := json.Unmarshal(record.Bytes, &e); err != nil || e.Topic == "" || e.Time == "" {
			s.t.Fatalf("%.200s is not a JSON object with a topic and a time: %v", record.Bytes, err)
		}
		records = append(records, string(record.Bytes))
	}
	return records
}

// recorded is several times what a small log and one publication hold.
const recorded = 12000

func (s *sourceTrial) expectRecording(count int) {
	eventually(s.t, "the replay ends", func() bool { return s.source().State == status.Done })
	records := s.fetched(count)
	for i, record := range records {
		if n := fmt.Sprintf(`"n":%d`, i); !strings.Contains(record, n+",") && !strings.Contains(record, n+"}") {
			s.t.Fatalf("event %d is %.200s", i, record)
		}
	}
	if len(records) != count {
		s.t.Fatalf("%d events arrived; want %d", len(records), count)
	}
}

// replayInOrder also runs the node again, which must replay nothing.
func (s *sourceTrial) replayInOrder() {
	s.sender.keys, s.sinkDown = s.fixture.record(s.t, 500), true
	s.boot()
	eventually(s.t, "the replay ends", func() bool { return s.source().State == status.Done })
	s.stop()
	s.sinkDown = false
	s.boot()
	s.expectRecording(500)
}

// replayUntilFull leaves a replay waiting for room, part of the way through.
func (s *sourceTrial) replayUntilFull() {
	s.sender.keys = s.fixture.record(s.t, recorded)
	s.maxBytes, s.sinkDown = 128*policy.KiB, true
	s.boot()
	eventually(s.t, "the log is full", func() bool { return s.node.Stats().Streams[0].Trouble != "" })
	if stored := s.source().Events; stored >= recorded {
		s.t.Fatalf("a full log took all %d events", stored)
	}
}

func (s *sourceTrial) crashInReplay() {
	s.replayUntilFull()
	image := s.t.TempDir()
	rig.Must(s.t, os.CopyFS(image, os.DirFS(s.dir)))
	s.stop()
	s.dir, s.maxBytes, s.sinkDown = image, policy.GiB, false
	s.boot()
	s.expectRecording(recorded)
}

func (s *sourceTrial) stopInReplay() {
	s.replayUntilFull()
	s.stop()
	s.sinkDown = false
	s.boot()
	s.expectRecording(recorded)
}

func (s *sourceTrial) serve(address string) (stop func()) {
	stop = sync.OnceFunc(s.fixture.device.serve(s.t, address))
	s.t.Cleanup(stop)
	return stop
}

func (s *sourceTrial) awaitReadings() {
	before := s.source().Events
	eventually(s.t, "readings flow", func() bool {
		source := s.source()
		return source.State == status.Running && source.Events > before
	})
}

func (s *sourceTrial) expectReadings() {
	records := s.fetched(int(s.source().Events))
	if i := slices.IndexFunc(records, func(r string) bool { return !strings.Contains(r, s.fixture.device.reading) }); i >= 0 {
		s.t.Errorf("event %d is %.200s; want %s in it", i, records[i], s.fixture.device.reading)
	}
}

func (s *sourceTrial) absentThenGone() {
	address := rig.Address(s.t)
	s.sender.keys = s.fixture.device.keys(address)
	s.boot()
	stop := func() {}
	for range 2 {
		stop()
		eventually(s.t, "status shows the failure", func() bool {
			source := s.source()
			return source.State == status.Retrying && source.LastError != nil
		})
		stop = s.serve(address)
		s.awaitReadings()
	}
	s.expectReadings()
}

func (s *sourceTrial) stopWhileSilent() {
	address := rig.Address(s.t)
	listener, err := net.Listen("tcp", address)
	rig.Must(s.t, err)
	defer listener.Close()
	s.sender.keys = s.fixture.device.keys(address)
	s.boot()
	conn, err := listener.Accept()
	rig.Must(s.t, err)
	defer conn.Close()
	_, err = io.ReadFull(conn, make([]byte, 1))
	rig.Must(s.t, err)
	s.node.stop()
	// A source that was left behind would still be starting.
	if source := s.source(); source.State != status.Done && source.State != status.Retrying || source.Events != 0 {
		s.t.Errorf("the source is %s, and has %d events from a device that never spoke", source.State, source.Events)
	}
}

// deviceFillsLog stops while the log is full, and goes on once it drains.
func (s *sourceTrial) deviceFillsLog() {
	address := rig.Address(s.t)
	s.serve(address)
	s.sender.keys, s.maxBytes, s.sinkDown = s.fixture.device.keys(address), 64*policy.KiB, true
	full := func() bool { return s.node.Stats().Streams[0].Trouble != "" }
	s.boot()
	eventually(s.t, "the log is full", full)
	s.stop()
	s.boot() // It may be blocked before anyone sees it run.
	s.raiseSink()
	s.awaitReadings()
	s.expectReadings()
}
