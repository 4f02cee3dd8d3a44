package policy

import (
	"math"
	"time"
)

const (
	// DayLength is how long a budget lasts.
	DayLength = 24 * time.Hour
	// ClockSlack is the most by which two right clocks are taken to differ.
	ClockSlack = time.Minute
)

// Moment is a reading of the machine's clocks.
type Moment struct {
	// Boot tells the machine's boots apart, and Uptime is the time since it.
	Boot   uint64
	Uptime time.Duration
	// Wall is in nanoseconds since 1970, or zero if the clock is plainly wrong.
	Wall         int64
	Synchronised bool
}

// Day is what has been spent of a budget, and when it renews. It runs on the
// machine's uptime, which nobody can set. The wall clock only tells how long the
// machine was off, so however it is stepped it ends at most one day in a boot.
type Day struct {
	Spent int64
	// Left is how long the day had to go at Uptime of Boot.
	Left   time.Duration
	Boot   uint64
	Uptime time.Duration
	// Inherited is the part of Spent from earlier boots.
	Inherited int64
	// Ends is the end by the wall clock, or zero. It comes from the clock of the boot EndsBy.
	Ends   int64
	EndsBy uint64
}

// NewDay begins the first day.
func NewDay(now Moment) Day {
	return Day{Left: DayLength, Boot: now.Boot, Uptime: now.Uptime}.At(now)
}

// At gives the day as it stands at a later moment.
func (d Day) At(now Moment) Day {
	if now.Boot != d.Boot {
		d.Boot, d.Uptime, d.Inherited = now.Boot, 0, d.Spent
	}
	d.Left -= max(0, now.Uptime-d.Uptime)
	d.Uptime = now.Uptime
	d.renew(0)
	if now.Wall == 0 {
		return d
	}
	if d.Ends != 0 && d.EndsBy != now.Boot {
		// What this boot spent before it knew the time was spent in the new day.
		renewed := false
		if left := time.Duration(d.Ends - now.Wall); left < d.Left-ClockSlack {
			d.Left = left
			renewed = d.renew(d.Spent - d.Inherited)
		}
		if !renewed && !now.Synchronised { // the clock may still stand where the last boot left it
			return d
		}
	}
	// An end that followed a clock back would come early in the next boot.
	if ends := now.Wall + int64(d.Left); now.Synchronised || ends > d.Ends {
		d.Ends = ends
	}
	d.EndsBy = now.Boot
	return d
}

// renew begins a new day if this one is over. Days that passed unused are not saved up.
func (d *Day) renew(spent int64) bool {
	if d.Left > 0 {
		return false
	}
	passed := DayLength + (-d.Left).Truncate(DayLength)
	if d.Left += passed; d.Ends != 0 {
		d.Ends += int64(passed)
	}
	d.Spent, d.Inherited = spent, 0
	return true
}

// Lease is how far the stored spending is kept ahead of the real one. It is
// what a crash costs, and it bounds the writes of a day.
func (u Uplink) Lease() int64 { return max(int64(u.BytesPerDay)/128, 512) }

// Load is a range that is about to be sent.
type Load struct {
	Events int
	Bytes  int64
	// Fixed is set if its bounds cannot change, and Bulky if it becomes a file
	// or a part, which should not be small.
	Fixed, Bulky bool
	// Opaque is set if its events stand for files, so that their size says nothing of the cost.
	Opaque bool
	// Needs is what it would have cost, at the least, when the budget cut it short.
	Needs int64
}

// WorthDividing reports whether a part of the load should go, if room is all that is left of an allowance.
func (l Load) WorthDividing(room, allowance int64) bool { return !l.Bulky || room >= allowance/8 }

// Tariff learns what a sink's events cost on the wire. The zero Tariff knows nothing.
type Tariff struct{ wire, payload, events float64 }

// Learn takes in what a send cost. Large and recent sends count most.
func (t *Tariff) Learn(l Load, wire int64) {
	*t = Tariff{t.wire/2 + float64(wire), t.payload/2 + float64(max(l.Bytes, 1)), t.events/2 + float64(l.Events)}
}

// PerEvent is what an event has lately cost, or zero.
func (t Tariff) PerEvent() float64 { return t.wire / max(t.events, 1) }

const (
	// requestBytes allows for a send's framing and its reply, and handshakeBytes for a new connection.
	requestBytes, handshakeBytes = 512, 6 << 10
	// blindRatio allows for an envelope around small events.
	blindRatio, ratioMargin = 4, 1.25
)

// Overhead is what a send may cost besides its events.
func Overhead(connected bool) int64 {
	if connected {
		return requestBytes
	}
	return requestBytes + handshakeBytes
}

// Fit gives how many of a load's events can be paid for out of room, and what
// they are expected to cost. With none, it is the cost of the least that could go.
// A send that the budget cuts short is wasted, so a part is chosen warily. What
// cannot be divided gets the benefit of the doubt, or it might never go.
func (t Tariff) Fit(l Load, room, overhead int64) (events int, cost int64) {
	ratio, hopeful := float64(blindRatio), 1.0
	switch {
	case t.payload > 0:
		ratio, hopeful = t.wire/t.payload*ratioMargin, min(1, t.wire/t.payload)
	case l.Fixed:
		hopeful = 0
	case l.Opaque && l.Events > 1:
		return 1, overhead
	}
	if l.Fixed || l.Events == 1 {
		if cost = overhead + max(l.Needs, int64(hopeful*float64(l.Bytes))); cost > room {
			return 0, cost
		}
		return l.Events, cost
	}
	each := max(ratio*float64(l.Bytes), 2*float64(l.Needs), 1) / float64(l.Events)
	events = int(max(1, min(float64(room-overhead)/each, float64(l.Events))))
	return events, overhead + int64(each*float64(events))
}

// sendTime is how long a send should take under rate_limit.bytes_per_second,
// since servers and client libraries have time limits of their own.
const sendTime = 5

// Share gives how many of a load's events go in one send under a rate limit.
func (r RateLimit) Share(l Load, t Tariff) int {
	if l.Fixed || l.Bulky {
		return l.Events
	}
	events := int64(l.Events)
	if r.EventsPerSecond > 0 {
		events = min(events, r.EventsPerSecond)
	}
	if r.BytesPerSecond > 0 {
		wire := float64(l.Bytes)
		if t.payload > 0 {
			wire *= min(1, t.wire/t.payload)
		}
		events = int64(min(float64(events), float64(l.Events)*sendTime*float64(r.BytesPerSecond)/max(wire, 1)))
	}
	return int(max(events, 1))
}

// Debt is a backlog under a budget, in bytes on the wire.
type Debt struct {
	Bytes, GrowthPerSecond float64
	// Room is what is left of today's Allowance, which renews after Left.
	Room, Allowance int64
	Left            time.Duration
}

// PaidAfter is how many seconds pass before the budget allows for all of the
// backlog. It is infinite if each day brings more than its budget pays for.
func (d Debt) PaidAfter() float64 {
	if d.Bytes <= float64(d.Room) {
		return 0
	}
	owed := d.Bytes + d.GrowthPerSecond*d.Left.Seconds() - float64(d.Room+d.Allowance)
	if owed <= 0 {
		return d.Left.Seconds()
	}
	gain := float64(d.Allowance) - d.GrowthPerSecond*DayLength.Seconds()
	if gain <= 0 {
		return math.Inf(1)
	}
	return d.Left.Seconds() + math.Ceil(owed/gain)*DayLength.Seconds()
}
