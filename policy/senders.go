package policy

import (
	"maps"
	"net/netip"
	"time"
)

const (
	// AnswerWithin is the longest time between fsyncs while a request waits
	// whose sender is not held up. One that is back sooner than this after its
	// answer would have sent more during such a wait.
	AnswerWithin = 100 * time.Millisecond
	// returnWithin is the time after which senders that post back to back have all returned.
	returnWithin = AnswerWithin / 2
	// crowdFor is how long a host counts as a crowd after the last sign of it.
	crowdFor = 5 * AnswerWithin / 2

	// A connection has a streak, which grows with each pause below promptPause
	// and shrinks twice as fast. From promptStreak on, its sender is held up.
	promptPause             = 2 * time.Millisecond
	promptStreak, maxStreak = 2, 32
	// largeRequest is a size beside which an fsync adds little.
	largeRequest = 64 << 10

	// The first probe comes after so many requests that were hurried for their
	// host's sake. The time to each next one grows fourfold.
	probeAfter                     = 16
	firstProbeGap, largestProbeGap = time.Second, 16 * time.Second
)

// Sender is a connection whose requests each wait for their answer. Only
// Senders changes it.
type Sender struct {
	address  netip.Addr
	answered time.Duration
	streak   int
}

// NewSender describes a new connection from this address and port. All whose
// address is no IP address count as one host.
func NewSender(remote string) Sender {
	from, _ := netip.ParseAddrPort(remote)
	return Sender{address: from.Addr(), streak: promptStreak - 1}
}

// Senders decides which requests to one stream are held up by a wait for the
// fsync: those whose sender would have sent more meanwhile. It is not safe for
// concurrent use. Times are above zero and never fall.
//
// A connection that is reused at once shows that by itself. Otherwise the host
// is judged, since a sender may take a new connection each time. A host that is
// back soon after an answer is one busy sender, or a crowd of slow ones, as behind
// a proxy. While answers are withheld a crowd goes on sending and a busy sender
// cannot, so now and then a probe withholds them once.
type Senders struct {
	hosts map[hostKey]*host
	swept time.Duration

	// hurried counts the requests of a run that were hurried for their host's sake.
	hurried          int
	lastHurried      time.Duration
	probed, probeGap time.Duration
}

// hostKey tells a host's new connections from its reused ones, which are
// likely another program's.
type hostKey struct {
	address netip.Addr
	reused  bool
}

type host struct {
	// waiting counts open requests, and away the answers that no request has followed.
	waiting, away        int
	answered, crowdUntil time.Duration
}

// Request is one that has arrived and is not answered.
type Request struct {
	HeldUp bool
	sender *Sender
	host   *host
}

// Arrive judges a request of so many bytes. The caller tells it when it is Answered.
func (s *Senders) Arrive(from *Sender, bytes int, now time.Duration) Request {
	switch {
	case from.answered == 0:
	case now-from.answered < promptPause:
		from.streak = min(from.streak+1, maxStreak)
	default:
		from.streak = max(from.streak-2, 0)
	}
	h := s.host(hostKey{from.address, from.answered != 0}, now)
	busy := h.arrive(from, now)
	heldUp := from.streak >= promptStreak || bytes >= largeRequest || busy && !s.probing(now)
	return Request{heldUp, from, h}
}

// Answered ends a request.
func (r Request) Answered(now time.Duration) {
	r.host.waiting--
	r.host.away++
	r.host.answered, r.sender.answered = now, now
}

func (s *Senders) host(key hostKey, now time.Duration) *host {
	h := s.hosts[key]
	if h != nil {
		return h
	}
	if s.hosts == nil {
		s.hosts = map[hostKey]*host{}
	}
	if now-s.swept > time.Second {
		s.swept = now
		maps.DeleteFunc(s.hosts, func(_ hostKey, h *host) bool { return h.waiting == 0 && now-h.answered > crowdFor })
	}
	h = new(host)
	s.hosts[key] = h
	return h
}

// arrive reports whether the host seems to send back to back.
func (h *host) arrive(from *Sender, now time.Duration) bool {
	if now-h.answered > returnWithin {
		h.away = 0
	}
	if h.away > 0 {
		h.away--
	} else if h.waiting > 0 { // no answer set this one off
		h.crowdUntil = now + crowdFor
	}
	h.waiting++
	answered := max(h.answered, from.answered)
	return answered != 0 && now-answered < AnswerWithin && now >= h.crowdUntil
}

// probing reports whether a request that would be hurried waits instead. All
// hosts are probed together, as the fsyncs of one would answer the others.
func (s *Senders) probing(now time.Duration) bool {
	if now-s.lastHurried > firstProbeGap {
		s.hurried, s.probeGap = 0, 0
	}
	s.hurried, s.lastHurried = min(s.hurried, probeAfter)+1, now
	if s.hurried > probeAfter && now-s.probed >= s.probeGap {
		s.probed, s.probeGap = now, min(max(4*s.probeGap, firstProbeGap), largestProbeGap)
	}
	return s.probeGap > 0 && now-s.probed < returnWithin
}
