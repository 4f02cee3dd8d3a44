package streams

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/wal"
)

// fataler is what *testing.T and *rapid.T share.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func check(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

var (
	testStream = Name{ID: "s"}
	required   = policy.Consumer{Required: true, StartFrom: policy.Earliest}
	anySize    = policy.BatchSize{Bytes: policy.MiB}
)

func smallLog() (settings policy.Stream) {
	settings.SetDefaults()
	settings.WAL.MaxBytes = 64 * policy.KiB
	return settings
}

// node is a store with one stream, started as core starts it.
type node struct {
	dir      string
	settings policy.Stream
	sinks    map[string]policy.Consumer
	faults   wal.Faults
	clock    Machine
	built    time.Time

	store  *Store
	stream *Stream
	subs   map[string]*Subscription
}

func (n *node) tryStart() (err error) {
	if n.store, err = Open(n.dir, Options{Log: slog.New(slog.DiscardHandler), Faults: n.faults, Clock: n.clock, Built: n.built}); err != nil {
		return err
	}
	n.store.SetMinFree(new(policy.Size))
	if n.stream, err = n.store.Stream(testStream); err != nil {
		return errors.Join(err, n.store.Close())
	}
	n.define()
	n.store.Start()
	return nil
}

func (n *node) start(t fataler) *node {
	t.Helper()
	check(t, n.tryStart())
	return n
}

func (n *node) define() {
	n.stream.Configure(n.settings)
	n.subs = map[string]*Subscription{}
	var names []string
	for name, c := range n.sinks {
		n.subs[name], names = n.stream.Subscribe(name, c, false), append(names, name)
	}
	n.stream.KeepOnly(names)
}

// kill ends the store as kill -9 would: the cursors stay as they were last written.
func (n *node) kill() {
	n.store.flushMu.Lock()
	n.store.cursors.close()
	n.store.cursors.path = ""
	n.store.flushMu.Unlock()
	_ = n.store.Close()
}

func (n *node) cursor(name string) CursorStats {
	for _, c := range n.stream.Stats().Cursors {
		if c.Name == name {
			return c
		}
	}
	return CursorStats{}
}

func (n *node) segmentPaths() []string {
	paths, _ := filepath.Glob(filepath.Join(n.dir, testStream.String(), "0*"))
	return paths
}

func (n *node) realBytes() (total int64) {
	for _, path := range n.segmentPaths() {
		if info, err := os.Stat(path); err == nil {
			total += info.Size()
		}
	}
	return total
}

// payload is event number n. It does not compress below half.
func payload(n, size int) []byte {
	noise := make([]byte, size/2)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16)}).Read(noise)
	return fmt.Appendf(nil, "%d %s", n, hex.EncodeToString(noise))
}

// number gives the number of an event that payload made, or -1 if it is altered.
func number(e *event.Event) int {
	digits, noise, _ := strings.Cut(string(e.Payload), " ")
	n, err := strconv.Atoi(digits)
	if err != nil || string(payload(n, len(noise))) != string(e.Payload) || e.Time != int64(n) {
		return -1
	}
	return n
}

// publish stores the events from first on, with their end as the checkpoint.
func (n *node) publish(first, count, size int, patience time.Duration) error {
	b := event.NewBatch(0)
	defer b.Release()
	for i := range count {
		b.Add(&event.Event{Time: int64(first + i), Kind: event.Text, Payload: payload(first+i, size)})
	}
	b.SetCheckpoint("next", []byte(strconv.Itoa(first+count)))
	return n.stream.Producer("p").Publish(context.Background(), event.Publication{Batches: []*event.Batch{b}, HeldUp: true, Patience: patience})
}

func (n *node) checkpoint() int {
	next, _ := strconv.Atoi(string(n.stream.Producer("p").Checkpoints()["next"]))
	return next
}

// received is an event that a test has read.
type received struct {
	id     event.ID
	number int
}

func read(r *Range) (events []received, err error) {
	err = r.Each(func(s event.Slice) error {
		for e := range s.Events() {
			events = append(events, received{e.ID, number(e)})
		}
		return nil
	})
	return events, err
}

// tryDrain delivers a sink's whole backlog.
func (n *node) tryDrain(name string) (events []received, err error) {
	reader := n.subs[name].Read(anySize, policy.SendAtOnce)
	defer reader.Close()
	reader.Drain()
	for {
		r, err := reader.Next(context.Background())
		if errors.Is(err, io.EOF) {
			return events, nil
		} else if err != nil {
			return events, err
		}
		got, err := read(r)
		if err != nil {
			return events, err
		}
		events = append(events, got...)
		r.Delivered(Outcome{})
	}
}

func (n *node) drain(t fataler, name string) (events []received) {
	t.Helper()
	for {
		got, err := n.tryDrain(name)
		if events = append(events, got...); !errors.Is(err, ErrGap) {
			check(t, err)
			return events
		}
	}
}

func dropped(c CursorStats) (total uint64) {
	for _, count := range c.Dropped {
		total += count
	}
	return total
}
