package uplink

import (
	"log/slog"
	"math"
	"path/filepath"
	"sync"
	"time"

	"github.com/outfall/outfall/policy"
)

const (
	unlimited = math.MaxInt64
	// saveEvery bounds the part of a day that a power cut makes a node without a clock wait again.
	saveEvery = 15 * time.Minute
)

// budget is the day's spending. Its file is kept a lease ahead, so that a crash
// refills nothing and most writes to a socket need no write to the disk.
type budget struct {
	now func() policy.Moment
	log *slog.Logger

	mu          sync.Mutex
	file        *budgetFile // nil once closed
	day, stored policy.Day
	lease       int64
	// passes are the sends that have been promised a part of what is left.
	passes map[*Pass]struct{}
}

func openBudget(o Options) *budget {
	b := &budget{now: o.Now, log: o.Log, file: &budgetFile{path: filepath.Join(o.Dir, FileName)}, passes: map[*Pass]struct{}{}}
	stored, found, err := b.file.read()
	if err != nil {
		o.Log.Warn("cannot read what the uplink has spent today, so a new day begins", "error", err)
	}
	if b.stored = stored; found {
		b.day = stored.At(o.Now())
	} else {
		b.day = policy.NewDay(o.Now())
		b.save(0) // now, while the disk has room for the file
	}
	return b
}

func (b *budget) setLease(bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lease = bytes
}

// save stores the day as if so many bytes had been spent. A failing disk must not
// keep the backlog from leaving it, so the budget then holds only in memory.
func (b *budget) save(spent int64) {
	if b.stored = b.day; b.file == nil {
		return
	}
	b.stored.Spent = spent
	if err := b.file.write(b.stored); err != nil {
		b.log.Error("cannot store what the uplink has spent today; a restart may forget some", "error", err)
	}
}

func (b *budget) today() policy.Day {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.day
}

// advance moves the day on, and stores it if a later boot could not work it out.
func (b *budget) advance() {
	b.mu.Lock()
	defer b.mu.Unlock()
	before, now := b.day, b.now()
	b.day = before.At(now)
	adrift := !now.Synchronised && b.stored.Left-b.day.Left >= saveEvery
	switch {
	case b.day.Left > before.Left || b.day.Spent < before.Spent:
		b.save(b.day.Spent)
	case b.day.Spent > 0 && (adrift || time.Duration(b.day.Ends-b.stored.Ends).Abs() > policy.ClockSlack):
		b.save(b.stored.Spent)
	}
}

// spend counts bytes, unless they would take the spending past an allowance.
// A negative number gives back what was not written after all.
func (b *budget) spend(bytes, allowance int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if bytes > 0 && b.day.Spent > allowance-bytes {
		return false
	}
	if b.day.Spent = max(0, b.day.Spent+bytes); b.day.Spent > b.stored.Spent {
		b.save(b.day.Spent + b.lease)
	}
	return true
}

// admit asks fit what a send costs, given the room that there is, and holds that much for the pass.
// A send gives way to the promises of its equals and betters only.
func (b *budget) admit(p *Pass, fit func(room int64) (promised int64)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	room := p.rules.allowance - b.day.Spent
	for other := range b.passes {
		if other.rules.Priority >= p.rules.Priority {
			room -= max(0, other.promised-other.cost())
		}
	}
	if p.promised = fit(room); p.promised > 0 {
		b.passes[p] = struct{}{}
	}
}

func (b *budget) release(p *Pass) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.passes, p)
}

func (b *budget) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.day = b.day.At(b.now()); b.day.Spent > 0 || b.stored.Spent > 0 {
		b.save(b.day.Spent)
	}
	b.file = nil
}
