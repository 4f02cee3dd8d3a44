package event

import (
	"errors"
	"time"

	"github.com/outfall/outfall/policy"
)

// ErrFull means that a stream has no room until its sinks catch up or disk
// space is freed.
var ErrFull = errors.New("the stream is full")

// Publication is batches that a stream stores together: all or, on an error,
// none. The producer keeps its references, and releases them afterwards. It
// may publish the same batches again after an error, but never changes them
// after success.
type Publication struct {
	// Batches are in order. Each took no event after it was Full.
	Batches []*Batch
	// HeldUp says that more input is ready now, or would come if this were
	// acknowledged, so the fsync should not wait for wal.sync_interval.
	HeldUp bool
	// Sender is set by a source that answers a request and cannot know that.
	// The stream then judges by when the requests come (policy.Senders).
	Sender *policy.Sender
	// Patience is how long to wait for a stream that is full or whose disk
	// fails. Zero waits until the context ends, as a source does whose input
	// keeps.
	Patience time.Duration
}
