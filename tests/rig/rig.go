// Package rig drives the built binary from outside, for the end-to-end tests,
// the crash runs, the benchmark and the demo.
//
// Every event carries a number, and its bytes follow from that number, so a
// Tally can tell loss, repeats and damage apart without storing events. A
// Ledger holds what was acknowledged: the promise is kept when every number in
// it is in the tally.
//
// The rig imports nothing of the product, talks only to loopback, and leaves no
// process behind. Its functions fail through T and return no errors.
package rig

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"
	"time"
)

// T is the part of testing.TB that the rig needs. Run makes one for a program.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	TempDir() string
}

// Patience is how long the rig waits for what should already be under way.
const Patience = 60 * time.Second

// Must fails t if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Await waits until done reports true, and fails t after Patience.
func Await(t T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); {
		waited := time.Since(start)
		if waited > Patience {
			t.Fatalf("waited %v for %s", Patience, what)
		}
		// Short waits are timed closely, and long ones take little CPU.
		time.Sleep(min(time.Millisecond+waited/50, 20*time.Millisecond))
	}
}

// Run calls body with a T whose temporary directories lie under dir, and then
// cleans up. If body fails or is interrupted, the program exits.
func Run(dir string, body func(T)) {
	if err := Try(dir, math.MaxInt64, body); err != nil {
		fmt.Fprintln(os.Stderr, "FAILED:", err)
		os.Exit(1)
	}
}

// ErrInterrupted is the error of a Try that a signal ended.
var ErrInterrupted = errors.New("interrupted")

// Try is Run for a program that goes on after a failure. A body that outlasts
// limit is left behind, without its processes and servers.
func Try(dir string, limit time.Duration, body func(T)) error {
	p := &program{dir: dir}
	interrupt := make(chan os.Signal, 1)
	signal.Notify(interrupt, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(interrupt)
	await := func(limit time.Duration, work func()) {
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			defer p.cleanUp()
			work()
		}()
		select {
		case <-ended:
		case <-interrupt:
			p.fail(ErrInterrupted)
		case <-time.After(limit):
			p.fail(fmt.Errorf("not done after %v", limit))
		}
	}
	await(limit, func() {
		defer func() {
			if cause := recover(); cause != nil {
				p.fail(fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
			}
		}()
		body(p)
	})
	await(Patience, func() {}) // cleans up after a body that was left behind
	return p.err()
}

type program struct {
	dir string

	mu       sync.Mutex
	cleanups []func()
	failure  error
}

func (p *program) Helper() {}

func (p *program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}

// cleanUp runs each function once, whichever goroutines call it.
func (p *program) cleanUp() {
	p.mu.Lock()
	last := len(p.cleanups) - 1
	if last < 0 {
		p.mu.Unlock()
		return
	}
	f := p.cleanups[last]
	p.cleanups = p.cleanups[:last]
	p.mu.Unlock()
	defer p.cleanUp() // even if f fails
	f()
}

func (p *program) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failure = cmp.Or(p.failure, err)
}

func (p *program) err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failure
}

func (p *program) Failed() bool { return p.err() != nil }

func (p *program) Fatalf(format string, args ...any) {
	p.fail(fmt.Errorf(format, args...))
	runtime.Goexit()
}

func (p *program) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (p *program) TempDir() string {
	dir, err := os.MkdirTemp(p.dir, "outfall-")
	Must(p, err)
	p.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
