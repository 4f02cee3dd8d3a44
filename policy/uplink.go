package policy

import "time"

// Uplink holds the keys under node.uplink.
type Uplink struct {
	Metered     bool `key:"metered" doc:"Whether bytes cost money. It changes the defaults of network sinks to batches of 60s, compression and slower retries."`
	BytesPerDay Size `key:"bytes_per_day" doc:"What the network sinks may send and receive between them in 24 hours. The default is no limit."`
	Reserve     Size `key:"reserve" doc:"The part of bytes_per_day that only the sinks of the top priority may spend."`
}

// Allowance is how much of a day's budget may be spent before a sink has to wait.
func (u Uplink) Allowance(top bool) int64 {
	if top {
		return int64(u.BytesPerDay)
	}
	return int64(u.BytesPerDay - u.Reserve)
}

// LinkUse holds the keys that say how a sink shares the uplink.
type LinkUse struct {
	RateLimit RateLimit `key:"rate_limit" doc:"How fast the sink may send. It delays, and never drops."`
	Priority  int       `key:"priority" min:"-1000" max:"1000" doc:"The higher goes first when the uplink is short."`
	Interface string    `key:"interface" doc:"The network interface that the sink's sockets are bound to. While it is down the sink waits."`
	Metered   bool      `key:"metered" doc:"Whether node.uplink's budget and defaults apply to this sink."`
	// Thrifty is set by Economise.
	Thrifty bool
}

func (u *LinkUse) setDefaults() { u.Metered = true }

// RateLimit holds the keys under rate_limit. Zero is no limit.
type RateLimit struct {
	BytesPerSecond  Size  `key:"bytes_per_second" min:"1B" doc:"The bytes that it writes to its sockets, after compression and TLS."`
	EventsPerSecond int64 `key:"events_per_second" min:"1" doc:"The events that it sends, retries included."`
}

// Economise changes the defaults to those of a link whose bytes cost money.
// given says whether the user has set a key.
func (s *Sending) Economise(given func(key string) bool) {
	s.Thrifty = true
	if !given("max_buffer_age") {
		s.MaxBufferAge = max(s.MaxBufferAge, BufferAge(time.Minute))
	}
	if !given("retry.max_backoff") {
		s.Retry.MaxBackoff = max(s.Retry.MaxBackoff, s.Retry.InitialBackoff, Duration(5*time.Minute))
	}
	if !given("retry.initial_backoff") {
		s.Retry.InitialBackoff = min(s.Retry.MaxBackoff, max(s.Retry.InitialBackoff, Duration(5*time.Second)))
	}
}

// paceSlack is how much lateness a Pace makes up for, since sleeps overshoot.
const paceSlack = 100 * time.Millisecond

// Pace spaces out sends so that they keep to a rate. The zero Pace is ready for use.
type Pace struct{ next time.Duration }

// Take books so many units at a time on a running clock, and gives how long
// they must wait for those before them. A negative amount gives units back.
func (p *Pace) Take(now time.Duration, amount, perSecond int64) time.Duration {
	start := max(p.next, now-paceSlack)
	p.next = start + time.Duration(float64(amount)/float64(perSecond)*float64(time.Second))
	return max(0, start-now)
}

const (
	segmentBytes = 1448
	// FirstWindow is what a connection that yields may have on its way before it has measured the link.
	FirstWindow = 4 * segmentBytes
	// leastWindow keeps a connection from starving, and its peer from delaying acknowledgements.
	leastWindow = 2 * segmentBytes
	mostWindow  = 256 << 20
	// queueTarget is how much delay a connection that yields adds to the link's queue.
	queueTarget = 200 * time.Millisecond
)

// Round is one measurement of a connection: so many bytes were on their way,
// and the last of them was confirmed after Took.
type Round struct {
	Bytes int64
	// Took is the round trip with the link's queue, and Shortest the one without.
	Took, Shortest time.Duration
	// Above counts the sinks of higher priority that are sending.
	Above int
}

// NextWindow is how many bytes a connection that yields may have on their way:
// what the link carries for it in a round trip and a short queue. A connection
// that puts up with a longer queue takes the link from it, and one that sends
// nothing takes nothing. On a fast link the window is soon too large to matter.
func NextWindow(window int64, r Round) int64 {
	horizon := r.Shortest + queueTarget>>min(r.Above, 2)
	next := min(float64(r.Bytes)*float64(horizon)/float64(max(r.Took, time.Microsecond)), mostWindow)
	if r.Took <= horizon { // a sink that had little to send has learnt nothing bad
		return max(window, int64(next))
	}
	return max(leastWindow, min(window, int64(next)))
}
