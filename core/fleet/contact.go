package fleet

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/status"
)

const (
	// firstPause follows a lost contact, and doubles up to the heartbeat.
	firstPause = 250 * time.Millisecond
	// beatsPerRead is how often the plan is read without a wake-up.
	beatsPerRead = 10
	// farewellWait is all that a stopping node waits for NATS.
	farewellWait = time.Second
)

// rival is what a node says of itself when another has its id.
type rival struct {
	versioned
	Host   string `json:"host"`
	BeatMS int64  `json:"beat_ms"`
}

// contact is an agent's dealings with NATS under one set of settings.
type contact struct {
	*Agent
	Settings
	bucket *bucket
	// claimed is set once this process has held its id.
	claimed bool
	// sequence is that of the last report, and sent what it said.
	sequence uint64
	sent     standing
}

// keep stays in contact until ctx ends.
func (c *contact) keep(ctx context.Context) {
	for pause := firstPause; ; pause = min(2*pause, c.Heartbeat) {
		began := time.Now()
		err := c.converse(ctx)
		c.mu.Lock()
		if c.connected = false; ctx.Err() == nil {
			err = connectors.Scrub(err, c.Fleet)
			c.lastError = status.NewError(err)
		}
		c.mu.Unlock()
		if ctx.Err() != nil {
			return
		}
		c.Log.Warn("no contact with the fleet; the node runs what it has", "error", err)
		if time.Since(began) > c.Heartbeat {
			pause = firstPause
		}
		if !sleep(ctx, pause/2+rand.N(pause/2)) {
			return
		}
	}
}

// converse lasts for one connection.
func (c *contact) converse(ctx context.Context) (err error) {
	if c.bucket, err = open(ctx, c.Fleet, c.ID, c.Dial); err != nil {
		return err
	}
	defer c.bucket.Drop()
	if _, err := c.bucket.Subscribe(c.bucket.wakeSubject(c.ID), func(*nats.Msg) { c.stir() }); err != nil {
		return err
	}
	if err := c.claim(ctx); err != nil {
		return err
	}
	if err = c.follow(ctx); ctx.Err() != nil {
		c.sayFarewell(context.WithoutCancel(ctx))
	}
	return err
}

// sayFarewell may fail: the node is then missed a few heartbeats later.
func (c *contact) sayFarewell(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, farewellWait)
	defer cancel()
	// The stop may have come between a report and its answer.
	var last report
	if e, err := c.bucket.get(ctx, nodeKeys+token(c.ID)); err == nil && decode("", e.value, &last) == nil && last.Session == c.session {
		c.sequence = e.sequence
		_ = c.report(ctx, true)
	}
}

// claim sends the first report, unless a node that is still there has the id.
func (c *contact) claim(ctx context.Context) error {
	e, err := c.bucket.get(ctx, nodeKeys+token(c.ID))
	if err != nil {
		return err
	}
	var holder report
	// A process that has held the id and finds another there has a clone, and is no restart.
	if decode("", e.value, &holder) == nil && holder.Session != c.session && (holder.Home != c.home || c.claimed) {
		now, err := c.bucket.now(ctx)
		if err != nil {
			return err
		}
		if now.Sub(e.written) <= silentAfter(holder.BeatMS) {
			host, _ := os.Hostname()
			_, err := put(ctx, c.bucket, rivalKeys+token(c.ID), rival{current(), host, c.Heartbeat.Milliseconds()})
			return errors.Join(fmt.Errorf("the fleet refuses this node, since another has the id %q: change node.id, "+
				"or wait until the other has been silent for %s", c.ID, silentAfter(holder.BeatMS)), err)
		}
	}
	c.sequence = e.sequence
	if err := c.report(ctx, false); err != nil {
		return err
	}
	c.claimed = true
	return nil
}

// report fails if anyone else has written the node's key.
func (c *contact) report(ctx context.Context, stopped bool) error {
	r := report{
		versioned: current(), ID: c.ID, Home: c.home, Session: c.session, Build: c.Build, Labels: c.Labels,
		BeatMS: c.Heartbeat.Milliseconds(), Stopped: stopped, standing: c.standing(), Load: c.Host.Load(),
	}
	sequence, err := put(ctx, c.bucket, nodeKeys+token(c.ID), r, ifAt(c.sequence))
	if err != nil {
		return err
	}
	c.sequence, c.sent = sequence, r.standing
	c.mu.Lock()
	defer c.mu.Unlock()
	c.connected, c.lastContact, c.lastError = true, time.Now(), nil
	return nil
}

// follow reports and reads the plan until either fails.
func (c *contact) follow(ctx context.Context) error {
	beat := time.NewTicker(c.Heartbeat)
	defer beat.Stop()
	read := time.NewTimer(0)
	defer read.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-c.bucket.Alive.Done():
			return context.Cause(c.bucket.Alive)
		case <-beat.C:
			err = c.report(ctx, false)
		case <-c.news:
			if read.Reset(0); c.standing() != c.sent {
				err = c.report(ctx, false)
			}
		case <-read.C:
			var next time.Duration
			next, err = c.consult(ctx)
			read.Reset(next)
		}
		if err != nil {
			return err
		}
	}
}

// consult reads the plan and acts on it. It says when to do so again.
func (c *contact) consult(ctx context.Context) (next time.Duration, err error) {
	next, began := beatsPerRead*c.Heartbeat, time.Now()
	p, err := c.bucket.livePlan(ctx)
	if errors.Is(err, errUnreadable) { // reports go on, so that an operator sees the node
		c.Log.Error("the node runs what it has", "error", err)
		p, err = new(plan), nil
	} else if err != nil {
		return next, err
	}
	if p.admits(c.ID, c.Labels) {
		next = min(next, p.Rollout.Lease/2) // to notice an operator that has gone
	}
	wanted := p.wanted(c.ID, c.Labels)
	c.mu.Lock()
	due := c.attempt == nil && wanted != nil && wanted.ID != c.record.Good.ID && (c.record.Failed == nil || c.record.Failed.About.ID != wanted.ID)
	c.consulted = began
	if t := c.attempt; t != nil && t.halted == "" {
		if t.released = t.released || p.wasReleased(t.ID); !t.released && !p.rolls(t.ID) {
			t.halted = "the rollout was halted"
		}
	}
	c.mu.Unlock()
	if due {
		err = c.take(ctx, wanted)
	}
	return next, err
}

// take begins the trial of a revision.
func (c *contact) take(ctx context.Context, r *Revision) (err error) {
	t := &attempt{Revision: *r, state: Trying}
	// The operator hears first, so that a node which the revision silences halts the rollout.
	c.update(func() { c.attempt = t })
	handedOver := false
	defer func() {
		if !handedOver {
			c.update(func() { c.attempt = nil })
		}
	}()
	if err := c.report(ctx, false); err != nil {
		return err
	}
	if t.bundle, t.unfit = c.bucket.bundle(ctx, r); t.unfit != nil && !errors.Is(t.unfit, errUnreadable) {
		return t.unfit
	}
	// The bundle may have been long on its way.
	p, err := c.bucket.livePlan(ctx)
	if wanted := p.wanted(c.ID, c.Labels); err != nil || wanted == nil || wanted.ID != r.ID {
		return err
	}
	select {
	case c.attempts <- t:
		handedOver = true
	case <-ctx.Done():
	}
	return nil
}
