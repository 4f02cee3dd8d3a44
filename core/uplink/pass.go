package uplink

import (
	"fmt"
	"time"

	"github.com/outfall/outfall/policy"
)

// Verdict is the answer to a sink that wants to send. The zero Verdict lets it go at once.
type Verdict struct {
	// WaitsFor or Trouble, if set, says why nothing may go yet. Trouble needs an operator.
	WaitsFor string
	Trouble  error
	// Part, if above zero, is how many of the events may ask again, without the rest.
	Part int
	// Otherwise the load goes after Delay, and the sink then ends Pass.
	Delay time.Duration
	Pass  *Pass
}

// Pass is one send that has been let onto the link. Its methods take nil for a sink without rules.
type Pass struct {
	port     *Port
	rules    *rules
	load     policy.Load
	promised int64
	// These are the port's counts when the send began.
	wire, refused, stranded int64
}

// Admit says whether a load may go now. It does not wait. A nil Port admits everything.
func (p *Port) Admit(load policy.Load) Verdict {
	r := p.currentRules()
	if r == nil {
		return Verdict{}
	}
	if lacks := r.device.look(deviceFreshFor).lacks; lacks != "" {
		return Verdict{WaitsFor: lacks}
	}
	p.mu.Lock()
	tariff, overhead := p.tariff, policy.Overhead(len(p.open) > 0)
	p.mu.Unlock()
	if part := r.RateLimit.Share(load, tariff); part < load.Events {
		return Verdict{Part: part}
	}
	pass := &Pass{port: p, rules: r, load: load, wire: p.wire.Load(), refused: p.refused.Load(), stranded: p.stranded.Load()}
	if r.budget != nil {
		var events int
		var cost int64
		r.budget.admit(pass, func(room int64) int64 {
			if events, cost = tariff.Fit(load, room, overhead); events == load.Events {
				return cost
			}
			if !load.WorthDividing(room, r.allowance) {
				events, cost = 0, 0
			}
			return 0
		})
		switch {
		case events == 0 && cost > r.allowance:
			return Verdict{Trouble: fmt.Errorf("node.uplink.bytes_per_day leaves this sink %d bytes a day, and its next send needs about %d; raise it, or lower reserve",
				r.allowance, cost)}
		case events == 0:
			return Verdict{WaitsFor: Renewal}
		case events < load.Events:
			return Verdict{Part: events}
		}
	}
	p.mu.Lock()
	if p.out++; p.out == 1 { // what an idle connection costs says nothing of events
		p.learnt = pass.wire
	}
	p.mu.Unlock()
	delay := pass.bookEvents(1)
	if rate := int64(r.RateLimit.BytesPerSecond); rate > 0 { // what earlier sends still owe
		delay = max(delay, p.book(&p.bytes, 0, rate))
	}
	return Verdict{Pass: pass, Delay: delay}
}

func (p *Pass) bookEvents(sign int64) time.Duration {
	if rate := p.rules.RateLimit.EventsPerSecond; rate > 0 {
		return p.port.book(&p.port.events, sign*int64(p.load.Events), rate)
	}
	return 0
}

// cost is what the port has spent since the send began.
func (p *Pass) cost() int64 { return p.port.wire.Load() - p.wire }

// Delivered ends a send that worked.
func (p *Pass) Delivered() {
	if p != nil {
		p.end(true)
	}
}

// Unused ends a send that was not made.
func (p *Pass) Unused() {
	if p != nil {
		p.bookEvents(-1)
		p.end(false)
	}
}

// Failed ends a send that did not work. byRules is set if the link's rules were the
// cause and not the destination. If that was the budget, the load costs at least needs.
func (p *Pass) Failed() (byRules bool, needs int64) {
	if p == nil {
		return false, 0
	}
	if p.cost() == 0 {
		p.bookEvents(-1)
	}
	p.end(false)
	if refused := p.port.refused.Load() - p.refused; refused > 0 {
		return true, p.cost() + refused
	}
	return p.port.stranded.Load() != p.stranded || p.rules.device.look(0).lacks != "", 0
}

func (p *Pass) end(delivered bool) {
	if p.rules.budget != nil {
		p.rules.budget.release(p)
	}
	port := p.port
	port.mu.Lock()
	defer port.mu.Unlock()
	if port.out--; delivered {
		wire := port.wire.Load()
		port.tariff.Learn(p.load, wire-port.learnt)
		port.learnt = wire
	}
}
