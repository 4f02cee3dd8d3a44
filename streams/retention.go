package streams

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/wal"
)

var (
	errLogFull   = fmt.Errorf("%w: undelivered events fill its max_bytes", event.ErrFull)
	errCursorDue = errors.New("a new sink's cursor is not on disk yet")
	errDiskFull  = fmt.Errorf("%w: the disk is down to node.min_free", event.ErrFull)
)

// diskFull says why the log lacks the room, or nil. The lock is held.
func (s *Stream) diskFull(wanted need) error {
	switch {
	case !s.settings.WAL.Enabled:
		return nil
	case s.awaitsCursor():
		return errCursorDue
	case !wanted.overfill && s.overCap(wanted.disk):
		return errLogFull
	case s.store.short(s.queued.disk+wanted.disk, wanted.drains):
		return errDiskFull
	}
	return nil
}

func (s *Stream) awaitsCursor() bool {
	return slices.ContainsFunc(s.subs, func(sub *Subscription) bool { return sub.awaited })
}

// overCap reports whether so many more bytes would pass wal.max_bytes. The
// last segment cannot be removed, so what does not fit beside it alone is let
// in, or it could never be published. The lock is held.
func (s *Stream) overCap(bytes int64) bool {
	size, segments := s.log.Size()
	bytes += s.queued.disk
	heads := (2 + bytes/s.settings.WAL.SegmentBytes()) * (s.headBytes.Load() + frameOverhead)
	return size+bytes+heads > int64(s.settings.WAL.MaxBytes) && (segments > 1 || s.queued.disk > 0)
}

// sealed is a stream's oldest segment, when it is not the last.
type sealed struct {
	stream  *Stream
	segment wal.Segment
	// next is the frame after it: its offset ends the segment, and its clock
	// is no earlier than any of the segment's.
	next spot
}

func (s *Stream) oldestSealed() (sealed, bool) {
	segment, ok := s.log.Oldest()
	if !ok {
		return sealed{}, false
	}
	s.mu.Lock()
	end, endAddr := s.history.End, s.endAddr
	s.mu.Unlock()
	// The log shows a segment a moment before the stream counts its events.
	// Until then no sink lags by them, and they would pass for delivered.
	if segment.End() > endAddr {
		return sealed{}, false
	}
	next, err := s.firstFrom(segment.End())
	if errors.Is(err, io.EOF) { // all that follows is damaged
		next, err = spot{first: event.ID{Offset: end}, Clocks: Clocks{Running: s.store.clock.running()}}, nil
	} else if err != nil {
		s.logger.Error("cannot read the log", "error", err)
	}
	return sealed{s, segment, next}, err == nil
}

// claim is the strongest claim on the segment, and whether that holds by the
// cursors on disk too.
func (old sealed) claim() (claim policy.Claim, durable bool) {
	old.stream.mu.Lock()
	defer old.stream.mu.Unlock()
	return old.claimLocked()
}

func (old sealed) claimLocked() (claim policy.Claim, durable bool) {
	s, end := old.stream, old.next.first.Offset
	durable = true
	for _, sub := range s.subs {
		r := &sub.record
		if !r.Required {
			continue
		}
		switch {
		case r.Hold != nil && *r.Hold < end && r.Removed == nil:
			claim = policy.Held
		case r.countPending(span{0, min(end, sub.backlog().To)}) == 0:
			durable = durable && (sub.durable >= end || r.Removed != nil)
		case r.Removed == nil:
			claim = policy.Held
		default:
			claim = max(claim, policy.Orphaned)
		}
	}
	return claim, durable
}

// remove unlinks the segment, if no claim on it is stronger than limit. It
// first moves every cursor past it. spaceMu is held.
func (old sealed) remove(limit policy.Claim) bool {
	s := old.stream
	claim, durable := old.claim()
	if claim > limit {
		return false
	}
	// On a disk that is full despite the reserve, cursors cannot be written
	// until this frees some. The events are delivered all the same.
	if !durable {
		if err := s.store.FlushFirmly(); err != nil && !errors.Is(err, syscall.ENOSPC) {
			return false
		}
	}
	lost := span{0, old.next.first.Offset}
	s.mu.Lock()
	// A sink may have been added or brought back meanwhile.
	if claim, _ = old.claimLocked(); claim > limit {
		s.mu.Unlock()
		return false
	}
	for _, sub := range s.subs {
		sub.evict(lost)
	}
	s.floor = max(s.floor, lost.To)
	s.mu.Unlock()
	if claim != policy.History {
		s.logger.Warn("dropping the oldest undelivered events to make room")
		_ = s.store.Flush() // a failure is logged, and the next start counts them again
	}
	if err := s.log.RemoveOldest(); err != nil {
		s.logger.Error("cannot remove a segment", "error", err)
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.heads, old.segment.Addr)
	s.trims++
	// Not before: publishers that cannot remove it would wake each other for ever.
	s.trimRing()
	return true
}

// makeRoom frees what it may, so that the stream has the room.
func (st *Store) makeRoom(s *Stream, wanted need) {
	s.enforceMaxLag()
	st.spaceMu.Lock()
	defer st.spaceMu.Unlock()
	s.trimToCap(wanted.disk)
	s.mu.Lock()
	wanted.disk += s.queued.disk
	awaited := s.awaitsCursor()
	s.mu.Unlock()
	st.freeDisk(s.name, wanted)
	if awaited {
		_ = st.Flush() // a failure is logged, and the publisher goes on waiting
	}
}

// trimToCap keeps the log under wal.max_bytes. spaceMu is held.
func (s *Stream) trimToCap(bytes int64) {
	for {
		s.mu.Lock()
		over, limit := s.defined && s.overCap(bytes), s.settings.WAL.OnFull.Takes()
		s.mu.Unlock()
		if !over {
			return
		}
		if old, ok := s.oldestSealed(); !ok || !old.remove(limit) {
			return
		}
	}
}

// freeDisk keeps the disk above node.min_free, taking from all streams what
// has the weakest claim and, among that, what is oldest. spaceMu is held.
func (st *Store) freeDisk(forStream Name, wanted need) {
	for st.measureDisk(); st.short(wanted.disk, wanted.drains); st.measureDisk() {
		var victim sealed
		weakest := policy.Held + 1
		for _, s := range st.Streams() {
			old, ok := s.oldestSealed()
			if !ok {
				continue
			}
			claim, _ := old.claim()
			s.mu.Lock()
			limit := s.settings.WAL.OnFull.Takes()
			s.mu.Unlock()
			// Dead letters give way only to newer ones of the same sink.
			if claim > limit || claim == policy.Held && s.name.Dead && s.name != forStream {
				continue
			}
			if claim < weakest || claim == weakest && old.next.Running < victim.next.Running {
				victim, weakest = old, claim
			}
		}
		if victim.stream == nil || !victim.remove(weakest) {
			return
		}
	}
}

// expire removes delivered history that is older than wal.retain. spaceMu is held.
func (s *Stream) expire() {
	for {
		old, ok := s.oldestSealed()
		if !ok {
			return
		}
		s.mu.Lock()
		retain := s.settings.WAL.Retain.Std()
		s.mu.Unlock()
		// Nothing is short, so it waits for a write of the cursors that is due anyway.
		_, durable := old.claim()
		if !durable && s.store.dirty.Load() || s.store.clock.running()-old.next.Running < retain || !old.remove(policy.History) {
			return
		}
	}
}

// enforceMaxLag moves forward each subscription that is past its max_lag.
func (s *Stream) enforceMaxLag() {
	s.mu.Lock()
	bounded := slices.DeleteFunc(slices.Clone(s.subs), func(sub *Subscription) bool { return sub.maxLag == nil })
	s.mu.Unlock()
	for _, sub := range bounded {
		oldest, ok := sub.oldestPending()
		s.mu.Lock()
		maxLag, endAddr, end, now := sub.maxLag, s.endAddr, s.history.End, s.store.clock.running()
		s.mu.Unlock()
		allowed := func(f spot) bool { return maxLag.Allows(endAddr-f.addr, now-f.Running) }
		if !ok || allowed(oldest) {
			continue
		}
		offset, err := s.seek(allowed)
		if err != nil {
			s.logger.Error("cannot read the log", "error", err)
			continue
		}
		s.mu.Lock()
		count := sub.drop(span{0, min(offset, end)}, DropMaxLag)
		s.trimRing()
		s.mu.Unlock()
		if count > 0 {
			s.logger.Warn("a sink is past its max_lag; dropping its oldest events", "sink", sub.record.Name, "events", count)
		}
	}
}

// oldestPending gives the frame of the oldest event in the backlog, if there is one.
func (sub *Subscription) oldestPending() (spot, bool) {
	s := sub.stream
	s.mu.Lock()
	backlog, oldest, from := sub.backlog(), sub.oldest, sub.oldestFrom
	s.mu.Unlock()
	if backlog.len() == 0 || from <= backlog.From && backlog.From < oldest.end() {
		return oldest, backlog.len() > 0
	}
	from = backlog.From
	w := walker{sub: sub, addr: unknownAddr}
	defer w.close()
	for backlog.len() > 0 {
		missing, err := w.find(backlog.From)
		if err != nil {
			break
		}
		if missing.len() == 0 {
			s.mu.Lock()
			sub.oldest, sub.oldestFrom = w.spot, from
			s.mu.Unlock()
			return w.spot, true
		}
		backlog.From = missing.To
	}
	return spot{}, false
}

// Tidy applies every stream's retention now. The store does so by itself
// every second, and whenever a segment is sealed.
func (st *Store) Tidy() {
	st.firmView()
	streams := st.Streams()
	for _, s := range streams {
		s.enforceMaxLag()
	}
	st.spaceMu.Lock()
	defer st.spaceMu.Unlock()
	for _, s := range streams {
		s.expire()
		s.trimToCap(s.lastRefused().disk)
	}
	st.freeDisk(Name{}, need{})
	for _, s := range streams {
		if wanted := s.lastRefused(); wanted.disk > 0 {
			st.freeDisk(s.name, wanted)
			s.mu.Lock()
			if s.diskFull(wanted) == nil {
				s.refused = nil
				s.wakePublishers()
			}
			s.mu.Unlock()
		}
	}
}

func (s *Stream) lastRefused() need {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refused == nil {
		return need{}
	}
	return *s.refused
}
