package fleet

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
)

// ErrStopping is a Host's word that it takes no more changes.
var ErrStopping = errors.New("the node is stopping")

// Host is the node that an Agent steers.
type Host interface {
	// Revision is the number of what is deployed, in the node's own registry, and whether the fleet put it there.
	Revision() (number uint64, byFleet bool)
	// Try begins a trial: it applies a bundle, or changes nothing. Until Settle,
	// the node keeps whatever the revision before it would still need.
	Try(bundle []byte, note string) error
	// Vitals describes the parts that Try changed.
	Vitals() []Vital
	// GoBack deploys an earlier revision, whose sinks are given all that again.
	GoBack(to uint64, note string) error
	// Spare lets go of what the trial keeps, wherever publishers need the room.
	Spare()
	// Settle ends a trial.
	Settle()
	Load() Load
}

// Settings is what a reload can change.
type Settings struct {
	// Fleet is nil if the node belongs to none.
	Fleet     *registry.Fleet
	ID        string
	Labels    map[string]string
	Heartbeat time.Duration
}

func (s *Settings) equal(o *Settings) bool {
	return (s.Fleet == nil) == (o.Fleet == nil) && (s.Fleet == nil || s.Fleet.Fingerprint == o.Fleet.Fingerprint) &&
		s.ID == o.ID && maps.Equal(s.Labels, o.Labels) && s.Heartbeat == o.Heartbeat
}

// Options is what an Agent takes from its node.
type Options struct {
	Host    Host
	DataDir string
	// Machine is the same after a restart, and differs on other hardware.
	Machine string
	Build   string
	Dial    registry.Dial
	Log     *slog.Logger
}

// Agent is a node's side of a fleet. One goroutine keeps contact, and another
// conducts trials, so that going back never waits for NATS.
type Agent struct {
	Options
	home, session string
	// news holds a wake-up when the plan should be read, and a report sent if it would differ.
	news     chan struct{}
	attempts chan *attempt

	mu       sync.Mutex
	settings Settings
	// hangUp ends the contact that goes by those settings.
	hangUp context.CancelFunc
	// record is changed only by the goroutine that conducts trials.
	record record
	// attempt is nil between trials.
	attempt     *attempt
	connected   bool
	lastContact time.Time
	lastError   *status.Error
	// consulted is when the last reading of the plan that was answered began.
	consulted time.Time
}

// NewAgent reads what the node remembers, and starts nothing.
func NewAgent(o Options) *Agent {
	a := &Agent{
		Options: o, home: digest([]byte(o.Machine + "\x00" + o.DataDir))[:12], session: newID(),
		news: make(chan struct{}, 1), attempts: make(chan *attempt), hangUp: func() {},
	}
	var err error
	if a.record, err = loadRecord(o.DataDir); err != nil {
		o.Log.Warn("the node goes on with what it has deployed, and takes the fleet's revision anew", "error", err)
	}
	if local, _ := o.Host.Revision(); local < a.record.Local { // the node has lost what it had deployed
		a.record.Good, a.record.Local = Ref{}, 0
	}
	if t := a.record.Trial; t != nil {
		a.attempt = &attempt{Revision: Revision{Ref: t.Ref}, state: Trying}
	}
	return a
}

// Configure connects anew if the settings differ. It does not wait.
func (a *Agent) Configure(s Settings) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.settings.equal(&s) {
		return
	}
	a.settings = s
	a.hangUp()
	if s.Fleet == nil && a.attempt != nil {
		a.attempt.halted = "the node has left the fleet"
	}
}

// Run returns soon after ctx ends. A trial that is on then ends at the next start.
func (a *Agent) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { a.conductTrials(ctx) })
	for claimed := false; ctx.Err() == nil; {
		limited, hangUp := context.WithCancel(ctx)
		a.mu.Lock()
		c := contact{Agent: a, Settings: a.settings, claimed: claimed}
		a.hangUp = hangUp
		a.mu.Unlock()
		if c.Fleet != nil {
			c.keep(limited)
		}
		<-limited.Done()
		hangUp()
		claimed = c.claimed
	}
}

func (a *Agent) stir() {
	select {
	case a.news <- struct{}{}:
	default:
	}
}

func (a *Agent) standing() standing {
	local, _ := a.Host.Revision()
	a.mu.Lock()
	defer a.mu.Unlock()
	s := standing{Runs: a.record.Good, State: Running}
	switch t := a.attempt; {
	case t != nil:
		if s.State, s.About, s.Reason = t.state, t.Ref, t.reason; t.applied {
			s.Runs = t.Ref
		}
	case a.record.Failed != nil:
		s.State, s.About, s.Reason = a.record.Failed.State, a.record.Failed.About, a.record.Failed.Reason
	case s.Runs.ID != "" && local > a.record.Local:
		s.State = Modified
	}
	return s
}

// Status is nil unless the node belongs to a fleet.
func (a *Agent) Status() *status.Fleet {
	s := a.standing()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.settings.Fleet == nil {
		return nil
	}
	return &status.Fleet{
		Bucket: a.settings.Fleet.Bucket, Connected: a.connected, LastContact: a.lastContact, LastError: a.lastError,
		Revision: s.Runs.Number, State: string(s.State), About: s.About.Number, Reason: s.Reason,
	}
}
