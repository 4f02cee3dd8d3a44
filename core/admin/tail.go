package admin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams"
	"github.com/outfall/outfall/streams/event"
)

const (
	// maxTails bounds the memory of those who watch: each holds a decoded frame.
	maxTails        = 8
	tailRangeBytes  = policy.MiB
	tailBufferBytes = 64 << 10
	skippedPrefix   = `{"skipped":`
)

// Tail says which of a stream's events to show.
type Tail struct {
	// From is where to start, or Last how many events before the end.
	From Place
	Last uint64
	// Count is the most events to show, or zero for no limit.
	Count uint64
	// Follow waits for new events.
	Follow bool
}

// Skipped reads the line that stands for events which left the stream before
// they could be shown. It is not ok for any other line.
func Skipped[T string | []byte](line T) (events uint64, ok bool) {
	n := len(skippedPrefix)
	if ok = len(line) >= n && string(line[:n]) == skippedPrefix; ok {
		events, _ = strconv.ParseUint(strings.TrimRight(string(line[n:]), "}\n"), 10, 64)
	}
	return events, ok
}

func tailHandler(node Node) http.Handler {
	places := make(chan struct{}, maxTails)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case places <- struct{}{}:
			defer func() { <-places }()
		default:
			replyError(w, http.StatusTooManyRequests, fmt.Errorf("%d tails are open already; end one of them", maxTails))
			return
		}
		t, err := newTailer(node, r)
		if err != nil {
			replyError(w, statusOf(err), err)
			return
		}
		w.Header().Set("Content-Type", "application/x-ndjson")
		if t.run(r.Context(), w) != nil {
			panic(http.ErrAbortHandler) // so that the client does not take a part for the whole
		}
	})
}

// tailer shows a stream through a subscription that holds nothing back.
type tailer struct {
	stream *streams.Stream
	follow bool
	// next is the offset that is due, and left how many events may follow.
	next, left uint64
	out        *bufio.Writer
	lines      *EventWriter
}

// errEnough ends a walk that has shown its count.
var errEnough = errors.New("enough events")

func newTailer(node Node, r *http.Request) (*tailer, error) {
	var ask Tail
	err := readQuery(r, arguments{"from": ask.From.Set, "last": count(&ask.Last), "count": count(&ask.Count), "follow": flag(&ask.Follow)})
	if err != nil {
		return nil, err
	}
	if ask.Last > 0 && ask.From != (Place{}) {
		return nil, ArgumentError("give from or last, not both")
	}
	t := &tailer{follow: ask.Follow, left: ask.Count}
	if t.left == 0 {
		t.left = math.MaxUint64
	}
	if t.stream, err = node.Stream(r.PathValue("id")); err != nil {
		return nil, err
	}
	if t.next, _, err = ask.From.In(t.stream); ask.Last > 0 {
		t.next = max(t.next-min(ask.Last, t.next), t.stream.Stats().Floor)
	}
	return t, err
}

func (t *tailer) run(ctx context.Context, w http.ResponseWriter) error {
	t.out = bufio.NewWriterSize(w, tailBufferBytes)
	t.lines = NewEventWriter(t.out)
	sub, unwatch := t.stream.Watch(t.next)
	defer unwatch()
	reader := sub.Read(policy.BatchSize{Bytes: tailRangeBytes}, policy.SendAtOnce)
	defer reader.Close()
	end := t.stream.Stats().End
	if !t.follow {
		reader.Drain()
	}
	for {
		if err := errors.Join(ctx.Err(), t.out.Flush(), http.NewResponseController(w).Flush()); err != nil {
			return err
		}
		r, err := reader.Next(ctx)
		if err == nil {
			err = t.show(r)
		} else if errors.Is(err, io.EOF) {
			t.skipTo(end)
			err = errEnough
		}
		if errors.Is(err, errEnough) {
			return t.out.Flush()
		} else if err != nil {
			return err
		}
	}
}

// show writes what is left of a range, around the gaps that open meanwhile.
func (t *tailer) show(r *streams.Range) error {
	err := r.Each(t.write)
	if !errors.Is(err, streams.ErrGap) {
		r.Delivered(streams.Outcome{})
		return err
	}
	parts, _ := r.Pending()
	for _, part := range parts {
		if err := t.show(part); err != nil {
			return err
		}
	}
	return nil
}

func (t *tailer) write(s event.Slice) error {
	first := s.First().Offset
	t.skipTo(first)
	// After a gap, the events before it come by again.
	shown := int(min(t.next-first, uint64(s.Len())))
	for e := range s.Cut(shown, s.Len()).Events() {
		if err := t.lines.Write(e); err != nil {
			return err
		}
		if t.next, t.left = t.next+1, t.left-1; t.left == 0 {
			return errEnough
		}
	}
	return nil
}

func (t *tailer) skipTo(offset uint64) {
	if offset > t.next {
		_, _ = fmt.Fprintf(t.out, "%s%d}\n", skippedPrefix, offset-t.next) // the flush reports a failure
		t.next = offset
	}
}
