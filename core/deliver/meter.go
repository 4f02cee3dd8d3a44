package deliver

import (
	"sync"
	"time"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams"
)

// Meter records how a sink's sends go. The zero Meter is ready for use.
type Meter struct {
	mu    sync.Mutex
	stats Stats
}

// Stats is a Meter's reading.
type Stats struct {
	State status.State
	// WaitsFor says why the state is Waiting.
	WaitsFor string
	// LastError stays after the sink has recovered.
	LastError *status.Error
	Retries   uint64
	// ExactlyOnce is what the running sink has learnt of its destination.
	ExactlyOnce bool
	// Sends times those that worked.
	Sends streams.Histogram
}

// Stats gives the current reading.
func (m *Meter) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	stats := m.stats
	if stats.WaitsFor != "" {
		stats.State = status.Waiting
	}
	return stats
}

// Waiting records what the sink waits for by design, or, for the empty text, that it no longer does.
func (m *Meter) Waiting(what string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.WaitsFor = what
}

// Reset records that the sink runs.
func (m *Meter) Reset() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.State = status.Running
}

// SetExactlyOnce is connectors.Env.ExactlyOnce.
func (m *Meter) SetExactlyOnce(holds bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.ExactlyOnce = holds
}

// succeeded reports whether the send ends a run of failures.
func (m *Meter) succeeded(took time.Duration) (recovered bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	recovered, m.stats.State = m.stats.State != status.Running, status.Running
	m.stats.Sends.Observe(took)
	return recovered
}

func (m *Meter) failed(f *policy.Failure, pastMaxAttempts bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.Retries++
	m.stats.LastError = status.NewError(f)
	switch {
	case f.Class == policy.Blocked:
		m.stats.State = status.Blocked
	case f.Class == policy.Passing && pastMaxAttempts:
		m.stats.State = status.Degraded
	case f.Class == policy.Passing:
		m.stats.State = status.Retrying
	}
}

// Refused records why a send that worked left events out.
func (m *Meter) Refused(cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.LastError = status.NewError(cause)
}

// Stalled records that the sink waits for the node's own disk.
func (m *Meter) Stalled(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.State, m.stats.LastError = status.Blocked, status.NewError(err)
}
