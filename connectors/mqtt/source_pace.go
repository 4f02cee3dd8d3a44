package mqtt

import "time"

const (
	// leastWindow is the smallest window that brokers have by default.
	leastWindow = 10
	// A probe lets messages gather for probeTime, at most once in probeEvery, and
	// only if they come no closer than probeGap: then a broker whose window is
	// small has a few hundred to queue meanwhile.
	probeTime, probeEvery, probeGap = 250 * time.Millisecond, time.Minute, time.Millisecond
)

// pace decides when the broker is held up by the acknowledgements it awaits.
// No broker says how many it will leave open (Receive Maximum is only a cap),
// so the window is taken to be the most that have been seen. Hurrying keeps
// that number from growing, hence the probe.
type pace struct {
	window  int
	probing time.Time
	// arrived counts the messages since began, for their rate.
	arrived int
	began   time.Time
	// waiting is the last count of waiting messages. asked is set from a slow
	// sender's hurry until some are acknowledged, as one fsync makes it room enough.
	waiting int
	asked   bool
}

func newPace(now time.Time) pace { return pace{window: leastWindow, probing: now.Add(-probeEvery)} }

// arrive notes a message, which makes so many that are waiting.
func (p *pace) arrive(waiting int, now time.Time) {
	if waiting == 1 || p.arrived == 0 {
		p.arrived, p.began = 0, now
	}
	p.arrived++
	p.asked, p.waiting = p.asked && waiting > p.waiting, waiting
}

// look calls hurry, now or later, if so many waiting messages hold up the broker.
func (p *pace) look(waiting int, now time.Time, hurry func()) {
	p.window = max(p.window, waiting)
	if waiting < p.window*3/4 || p.asked {
		return
	}
	slow := p.arrived >= leastWindow/2 && now.Sub(p.began) >= time.Duration(p.arrived)*probeGap
	switch since := now.Sub(p.probing); {
	case slow && since < probeTime:
	case slow && since >= probeEvery:
		p.probing = now
		time.AfterFunc(probeTime, hurry)
	default:
		p.arrived, p.asked = 0, slow
		hurry()
	}
}
