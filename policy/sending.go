package policy

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Sending holds the keys that every sink's config takes. A kind embeds it.
type Sending struct {
	Delivery     Delivery  `key:"delivery" doc:"What the sink promises."`
	BatchSize    BatchSize `key:"batch_size" doc:"The most that one send holds: bytes of payload with a unit, events as a bare number (bytes for http_push)."`
	MaxBufferAge BufferAge `key:"max_buffer_age" doc:"How long a short batch waits to fill; none sends at once, 0s waits for batch_size."`
	Retry        Retry     `key:"retry" doc:"The pause between attempts."`
	Timeout      Duration  `key:"timeout" min:"1ms" doc:"How long an attempt may go without progress."`
	MaxInFlight  int       `key:"max_in_flight" min:"1" max:"256" doc:"How many sends are out at once; 1 keeps strict order."`
	CatchUp      CatchUp   `key:"catch_up" enum:"in_order,live_first" doc:"What goes first after an outage: the oldest events, or new ones while the backlog fills in behind them."`
	LinkUse
}

// CatchUp says in which order a sink works off a backlog.
type CatchUp string

// The values of catch_up.
const (
	InOrder   CatchUp = "in_order"
	LiveFirst CatchUp = "live_first"
)

// SetDefaults fills in the defaults of a sink that sends at once. A kind
// changes what differs for it afterwards.
func (s *Sending) SetDefaults() {
	*s = Sending{
		Delivery:     Delivery{Mode: AtLeastOnce},
		BatchSize:    BatchSize{Bytes: MiB},
		MaxBufferAge: SendAtOnce,
		Retry:        Retry{MaxAttempts: 5, InitialBackoff: Duration(100 * time.Millisecond), MaxBackoff: Duration(30 * time.Second)},
		Timeout:      Duration(30 * time.Second),
		MaxInFlight:  1,
		CatchUp:      InOrder,
	}
	s.setDefaults()
}

// Settings gives access to the keys through the config that embeds them.
func (s *Sending) Settings() *Sending { return s }

// Delivery holds a sink's delivery mode.
type Delivery struct {
	Mode DeliveryMode `key:"mode" enum:"at_least_once,best_effort" doc:"Retry until the destination takes the events, or give up after retry.max_attempts and count them."`
}

// DeliveryMode says when a sink's cursor passes an event.
type DeliveryMode string

// The values of delivery.mode.
const (
	AtLeastOnce DeliveryMode = "at_least_once"
	BestEffort  DeliveryMode = "best_effort"
)

// AllowedOn says why the stream cannot keep this mode's promise, or nil.
func (m DeliveryMode) AllowedOn(s Stream) error {
	if m == AtLeastOnce && !s.WAL.Enabled && s.Mode() != BufferBlock {
		return fmt.Errorf("at_least_once cannot hold on a stream whose log is off and whose buffer mode is %s", s.Mode())
	}
	return nil
}

// maxBatchBytes bounds a range that batch_size bounds only by a count.
const maxBatchBytes = 16 * MiB

// BatchSize bounds a range by bytes or by events. One field is above zero.
type BatchSize struct {
	Bytes  Size
	Events int64
}

// UnmarshalText reads a size, or a bare number as a count of events.
func (b *BatchSize) UnmarshalText(text []byte) error {
	*b = BatchSize{}
	if count, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
		b.Events = count
	} else if err := b.Bytes.UnmarshalText(text); err != nil {
		return err
	}
	if b.Bytes <= 0 && b.Events <= 0 {
		return errors.New("a batch size must be above zero")
	}
	return nil
}

// MarshalText gives the form that UnmarshalText reads.
func (b BatchSize) MarshalText() ([]byte, error) {
	if b.Events > 0 {
		return strconv.AppendInt(nil, b.Events, 10), nil
	}
	return b.Bytes.MarshalText()
}

// Limits gives the most events and payload bytes that a range holds. One
// event that is larger goes alone.
func (b BatchSize) Limits() (events, bytes int64) {
	if b.Events > 0 {
		return min(b.Events, math.MaxInt32), int64(maxBatchBytes)
	}
	return math.MaxInt32, int64(b.Bytes)
}

// BufferAge is how long a short range waits to fill.
type BufferAge Duration

// The two values of max_buffer_age that are not a wait.
const (
	SendAtOnce  BufferAge = -1
	WaitForSize BufferAge = 0
)

// UnmarshalText reads a duration, or none.
func (a *BufferAge) UnmarshalText(text []byte) error {
	if strings.EqualFold(string(text), "none") {
		*a = SendAtOnce
		return nil
	}
	return (*Duration)(a).UnmarshalText(text)
}

// MarshalText gives the form that UnmarshalText reads.
func (a BufferAge) MarshalText() ([]byte, error) {
	if a == SendAtOnce {
		return []byte("none"), nil
	}
	return Duration(a).MarshalText()
}

// Remaining is how much longer a short range of this age waits. If timed is
// false it waits until it is full.
func (a BufferAge) Remaining(age time.Duration) (wait time.Duration, timed bool) {
	return max(0, time.Duration(a)-age), a != WaitForSize
}
