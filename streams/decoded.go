package streams

import "slices"

// decoded is the frames that a stream's readers have lately read from its log,
// the last used last. A reader's next range may start in one, and sinks that
// have fallen out of the ring together would else each decode them all.
type decoded struct {
	frames []liveFrame
	bytes  int64
}

// The methods below are called with the stream's lock held.

// find gives the frame that holds offset, or one without a batch.
func (d *decoded) find(offset uint64) liveFrame {
	i := slices.IndexFunc(d.frames, func(f liveFrame) bool { return f.first.Offset <= offset && offset < f.end() })
	if i < 0 {
		return liveFrame{}
	}
	f := d.frames[i]
	d.frames = append(slices.Delete(d.frames, i, i+1), f)
	return f
}

// keepDecoded takes a frame over, if it has a batch, and releases those that no
// reader needs or for which the node has no room. The last always finds some.
func (sub *Subscription) keepDecoded(f liveFrame) {
	s, d := sub.stream, &sub.stream.decoded
	was := d.bytes
	if f.batch != nil {
		d.frames, d.bytes = append(d.frames, f), d.bytes+int64(f.batch.Footprint())
	}
	if len(d.frames) == 0 {
		return
	}
	readers, wanted := 0, s.history.End
	for _, other := range s.subs {
		if other.reader != nil {
			readers, wanted = readers+1, min(wanted, other.record.Cursor)
		}
	}
	room, count, later := s.store.decoded.room(decodedBytes, was), len(d.frames), len(d.frames)
	d.frames = slices.DeleteFunc(d.frames, func(f liveFrame) bool {
		if later--; f.end() > wanted && (later == 0 || count < 2*readers && d.bytes <= room) {
			return false
		}
		count, d.bytes = count-1, d.bytes-int64(f.batch.Footprint())
		f.batch.Release()
		return true
	})
	s.store.decoded.change(was, d.bytes)
}

// worthKeeping reports whether a frame that was decoded for a span should stay.
// Where the node has no room, it does only for spans so short that they would
// decode it many times.
func (w *walker) worthKeeping(within span) bool {
	const many = 8
	s := w.sub.stream
	return s.store.decoded.bytes.Load()-s.decoded.bytes < decodedBytes || within.len() < uint64(w.count/many)
}
