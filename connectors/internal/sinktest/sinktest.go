// Package sinktest stands in for the engine in the unit tests of encoders and
// sinks. Only tests import it.
package sinktest

import (
	"fmt"
	"log/slog"
	"math"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/streams/event"
)

// Epoch is the epoch of the ids that Lines gives.
const Epoch = 0xe1

// Range is slices that follow each other.
type Range []event.Slice

// NewRange puts events into batches of at most perBatch.
func NewRange(first event.ID, perBatch int, events ...event.Event) Range {
	var r Range
	for start := 0; start < len(events); start += perBatch {
		b := event.NewBatch(0)
		for i := start; i < min(start+perBatch, len(events)); i++ {
			b.Add(&events[i])
		}
		r = append(r, b.Slice(first.Plus(start)))
	}
	return r
}

func (r Range) First() event.ID { return r[0].First() }
func (r Range) Len() int        { return r.sum(event.Slice.Len) }
func (r Range) Bytes() int      { return r.sum(event.Slice.Bytes) }

func (r Range) sum(size func(event.Slice) int) (total int) {
	for _, s := range r {
		total += size(s)
	}
	return total
}

func (r Range) Each(visit func(event.Slice) error) error {
	for _, s := range r {
		if err := visit(s); err != nil {
			return err
		}
	}
	return nil
}

// JSON makes an event of a JSON payload.
func JSON(payload string) event.Event { return event.Event{Kind: event.JSON, Payload: []byte(payload)} }

// Lines gives the numbered events from one offset up to another, about 100
// bytes each, and the lines that they make.
func Lines(from, to int) (r Range, lines string) {
	var events []event.Event
	var text []byte
	for n := from; n < to; n++ {
		events = append(events, JSON(fmt.Sprintf(`{"n":%d,"pad":"%080d"}`, n, n)))
		text = append(append(text, events[n-from].Payload...), '\n')
	}
	return NewRange(event.ID{Epoch: Epoch, Offset: uint64(from)}, 2500, events...), string(text)
}

// Deliver makes one attempt at a range.
func Deliver(r event.Range) *connectors.Delivery {
	d, _ := Observe(r)
	return d
}

// Position is a sink's place, in memory. A test that gives it to several attempts is their cursor.
type Position struct{ Saved []byte }

func (p *Position) Load() []byte         { return p.Saved }
func (p *Position) Keep(position []byte) { p.Saved = position }

func (p *Position) Save(position []byte) error {
	p.Saved = position
	return nil
}

// Outcome is what a sink said of an attempt, besides its error.
type Outcome struct {
	mu sync.Mutex
	// Refused holds the cause for the index of each refused event.
	Refused  map[int]error
	Lost     map[connectors.Loss]int
	Receipts []string
}

// Observe makes one attempt at a range. The outcome is whole once Send has returned.
func Observe(r event.Range) (*connectors.Delivery, *Outcome) {
	o := &Outcome{Refused: map[int]error{}, Lost: map[connectors.Loss]int{}}
	return &connectors.Delivery{
		Range: r, Progress: func() {}, Position: new(Position),
		Token: fmt.Sprintf("gw-1/data/out/%s-%d/0", r.First(), r.First().Plus(r.Len()).Offset),
		Refuse: func(i, j int, cause error) {
			o.mu.Lock()
			defer o.mu.Unlock()
			for ; i < j; i++ {
				o.Refused[i] = cause
			}
		},
		Lose: func(why connectors.Loss, events int) {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.Lost[why] += events
		},
		Receipt: func(object []byte) {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.Receipts = append(o.Receipts, string(object))
		},
	}, o
}

// Env gives the environment of a sink named out, on the stream data of the node gw-1.
func Env() connectors.Env {
	return connectors.Env{
		ID: "out", Stream: "data", Node: "gw-1", Version: "1.2.3",
		Log: slog.New(slog.DiscardHandler), Dial: new(net.Dialer).DialContext,
		DiskRoom: func(string) int64 { return math.MaxInt64 }, Connected: func() {}, ExactlyOnce: func(bool) {},
	}
}

// Configure decodes a kind's config from YAML, and gives its problems as a user reads them.
func Configure(t testing.TB, kind connectors.SinkKind, yaml string) (config connectors.SinkConfig, problems string) {
	config = kind.NewConfig()
	document := conf.Parse("config", t.TempDir(), []byte(yaml), []conf.Key{conf.Declare(config)})
	document.Decode("", config, conf.Strict)
	found, _ := document.Problems()
	for _, problem := range found {
		problems += problem.String() + "\n"
	}
	return config, problems
}

// Start makes a sink from a config that has no errors, and closes it when the test ends.
func Start(t testing.TB, kind connectors.SinkKind, yaml string, env connectors.Env) (connectors.Sink, connectors.SinkConfig) {
	t.Helper()
	config, problems := Configure(t, kind, yaml)
	if strings.Contains(problems, "error[") {
		t.Fatal(problems)
	}
	sink, err := config.NewSink(env)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := sink.Close(); err != nil {
			t.Error(err)
		}
	})
	return sink, config
}
