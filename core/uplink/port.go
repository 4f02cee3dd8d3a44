package uplink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outfall/outfall/core/sockets"
	"github.com/outfall/outfall/policy"
)

// thriftyKeepAlive is within what carriers' NATs allow an idle connection. At
// Go's 15 s the probes of one connection would cost 600 kB a day.
const thriftyKeepAlive = 2 * time.Minute

// Renewal is what a sink waits for once it has spent its allowance.
const Renewal = "the day's budget to renew"

// ErrHeld is in the error of a dial or a write that the link's rules did not allow.
var ErrHeld = errors.New("the sink waits")

func held(op, network, waitsFor string) error {
	return &net.OpError{Op: op, Net: network, Err: fmt.Errorf("%w for %s", ErrHeld, waitsFor)}
}

// Port is one sink's way onto the link. It lasts as long as the sink's id does.
type Port struct {
	rules atomic.Pointer[rules]
	// wire counts the bytes that have crossed under its rules, and refused those that the budget would not pay.
	wire, refused atomic.Int64
	// stranded counts the connections that were dropped or refused for want of their interface.
	stranded atomic.Int64
	// delayed counts the writes that wait for the rate limit now.
	delayed atomic.Int32
	// wrote is when it last did, if it is watched.
	wrote atomic.Int64

	mu            sync.Mutex
	open          []*conn
	began         time.Time
	bytes, events policy.Pace
	tariff        policy.Tariff
	// learnt is the part of wire that the tariff has seen, or is not to see. out counts the passes.
	learnt int64
	out    int
}

// Dialer gives the Dial of the sink's Env, whose bytes counted counts. A nil Port adds nothing to that.
func (p *Port) Dialer(counted *sockets.Dialer) func(ctx context.Context, network, address string) (net.Conn, error) {
	if p == nil {
		return counted.Dial
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		var how net.Dialer
		c := &conn{port: p, closed: make(chan struct{})}
		if r := p.rules.Load(); r != nil {
			// Some libraries connect again by themselves, with no send under way.
			if least := policy.Overhead(true); r.budget != nil && r.budget.today().Spent > r.allowance-least {
				p.refused.Add(least)
				return nil, held("dial", network, Renewal)
			}
			if r.Thrifty {
				how.KeepAliveConfig = net.KeepAliveConfig{Enable: true, Idle: thriftyKeepAlive}
			}
			sockets.Bind(&how, r.Interface)
			state := r.device.look(deviceFreshFor)
			if c.deviceIndex = state.index; state.lacks != "" {
				p.stranded.Add(1)
				return nil, held("dial", network, state.lacks)
			}
		}
		var err error
		if c.Conn, err = counted.DialWith(ctx, &how, network, address); err != nil {
			return nil, err
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.open = append(p.open, c)
		return c, nil
	}
}

// dropStranded closes the connections whose interface or address has gone. They
// would hang until their time-out, and use up attempts.
func (p *Port) dropStranded() {
	p.mu.Lock()
	open := slices.Clone(p.open)
	p.mu.Unlock()
	if len(open) == 0 {
		return
	}
	state := p.rules.Load().device.look(0)
	for _, c := range open {
		if state.lacks != "" || state.index != c.deviceIndex || !slices.Contains(state.addresses, c.localAddress()) {
			p.stranded.Add(1)
			c.abort()
		}
	}
}

// book takes units from one of the port's paces, and gives how long they must wait.
func (p *Port) book(pace *policy.Pace, amount, perSecond int64) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.began.IsZero() {
		p.began = time.Now()
	}
	return pace.Take(time.Since(p.began), amount, perSecond)
}

// Delaying reports whether a write waits for the rate limit. A nil Port delays nothing.
func (p *Port) Delaying() bool { return p != nil && p.delayed.Load() > 0 }

// WaitsFor names the interface that the sink lacks, if any.
func (p *Port) WaitsFor() string {
	if r := p.currentRules(); r != nil {
		return r.device.look(deviceFreshFor).lacks
	}
	return ""
}

func (p *Port) currentRules() *rules {
	if p == nil {
		return nil
	}
	return p.rules.Load()
}

// Account is how a sink stands with the budget.
type Account struct {
	Priority  int
	Allowance int64
	// PerEvent is what its events have lately cost, or zero.
	PerEvent float64
}

// Account gives false if the sink spends no budget.
func (p *Port) Account() (Account, bool) {
	r := p.currentRules()
	if r == nil || r.budget == nil {
		return Account{}, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return Account{r.Priority, r.allowance, p.tariff.PerEvent()}, true
}
