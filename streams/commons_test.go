package streams

import (
	"context"
	"fmt"
	"testing"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

func publishZeros(t *testing.T, s *Stream, events, eventBytes int) {
	b := event.NewBatch(events * eventBytes)
	defer b.Release()
	for range events {
		b.Add(&event.Event{Payload: make([]byte, eventBytes)})
	}
	check(t, s.Producer("p").Publish(context.Background(), event.Publication{Batches: []*event.Batch{b}, HeldUp: true}))
}

func TestManyStreamsShareTheNodesMemoryAndLoseNothing(t *testing.T) {
	const streams, frames, events, eventBytes = 40, 4, 8, 30 << 10
	n := &node{settings: smallLog()}
	inBubble(t, n, func(t *testing.T) {
		var settings policy.Stream
		settings.SetDefaults()
		var readers []*Reader
		for i := range streams {
			s, err := n.store.Stream(Name{ID: fmt.Sprint("s", i)})
			check(t, err)
			s.Configure(settings)
			readers = append(readers, s.Subscribe("sink", required, false).Read(anySize, policy.SendAtOnce))
		}
		for range frames {
			for _, r := range readers {
				publishZeros(t, r.sub.stream, events, eventBytes)
			}
			var held int64
			for _, r := range readers {
				held += r.sub.stream.Stats().RingBytes
			}
			if counted := n.store.rings.bytes.Load(); held != counted || held > ringsBytes+2*events*eventBytes {
				t.Errorf("the rings hold %d bytes, and %d are counted", held, counted)
			}
		}
		if share := n.store.segmentShare(); streams*share > segmentsBytes {
			t.Errorf("each writer may keep %d bytes", share)
		}
		// Each sink's send hangs until all have begun.
		var ends []func()
		for i, reader := range readers {
			r, err := reader.Next(context.Background())
			check(t, err)
			read := 0
			check(t, r.Each(func(s event.Slice) error { read += s.Len(); return nil }))
			affordable := r.Affordable(1)
			if read != frames*events || i == 0 && affordable != read || i == streams-1 && affordable != events {
				t.Errorf("sink %d read %d events, and may send %d", i, read, affordable)
			}
			end, err := r.Attempt()
			check(t, err)
			ends = append(ends, end, reader.Close)
		}
		if cached := n.store.decoded.bytes.Load(); cached > decodedBytes+2*events*eventBytes {
			t.Errorf("the decoded frames take %d bytes", cached)
		}
		for _, end := range ends {
			end()
		}
		for _, c := range []*commons{&n.store.rings, &n.store.decoded, &n.store.sending} {
			if c.bytes.Load() != 0 || c.holders.Load() != 0 {
				t.Errorf("%d bytes of %d holders are left", c.bytes.Load(), c.holders.Load())
			}
		}
	})
}
