package main

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams"
)

// problem is something that an operator should know. It has a short sentence,
// and then its cause and what to do.
type problem struct {
	urgency urgency
	what    string
	details []string
}

type urgency uint8

const (
	refusingEvents urgency = iota
	filling
	stuck
	lost
	notable
)

// findings collects the problems of a node.
type findings struct {
	node     *status.Node
	problems []problem
}

func (f *findings) add(u urgency, what string, details ...string) {
	f.problems = append(f.problems, problem{u, what, slices.DeleteFunc(details, func(d string) bool { return d == "" })})
}

// problemsOf lists a node's problems, the most urgent first.
func problemsOf(n *status.Node) []problem {
	f := findings{node: n}
	f.ofNode()
	for i := range n.Streams {
		f.ofStream(&n.Streams[i])
	}
	for i := range n.Sources {
		f.ofSource(&n.Sources[i])
	}
	for role, s := range consumers(n) {
		f.ofConsumer(role, s)
	}
	for _, t := range n.Tasks {
		if t.AtLimit > 0 {
			f.add(notable, "task "+t.ID+" has met "+counted(t.AtLimit, "key")+" past a step's max_keys", "raise max_keys, or choose a key with fewer values")
		}
	}
	slices.SortStableFunc(f.problems, func(a, b problem) int { return cmp.Compare(a.urgency, b.urgency) })
	return f.problems
}

// consumers visits each task and sink, with that word for it.
func consumers(n *status.Node) iter.Seq2[string, *status.Sink] {
	return func(yield func(string, *status.Sink) bool) {
		for i := range n.Tasks {
			if !yield("task", &n.Tasks[i].Sink) {
				return
			}
		}
		for i := range n.Sinks {
			if !yield("sink", &n.Sinks[i]) {
				return
			}
		}
	}
}

// headline sums a node up in one line.
func headline(n *status.Node) string {
	var sentences []string
	for _, p := range problemsOf(n) {
		sentences = append(sentences, p.what)
	}
	return oneLine(cmp.Or(strings.Join(sentences, "; "), "no problems"), 200)
}

func (f *findings) ofNode() {
	n := f.node
	if n.DiskFullSeconds != nil {
		f.add(filling, "the disk is down to node.min_free "+inTime(*n.DiskFullSeconds),
			fmt.Sprintf("%s is free, and sources stop at %s", bytesText(n.DiskFreeBytes), bytesText(n.MinFreeBytes)))
	}
	if err := n.Reloads.Error; err != nil {
		first, _, _ := strings.Cut(err.Message, "\n")
		f.add(stuck, "the last reload failed, so the node does not run what its file says",
			f.dated(&status.Error{Message: first, Time: err.Time}), "see 'outfall validate', then 'outfall reload'")
	}
	if c := n.Clock; c.State == streams.ClockWrong {
		next := "events whose times cannot be corrected go out with time_uncertain"
		if c.WaitSeconds > 0 {
			next = "sinks wait " + spanText(c.WaitSeconds) + " more for it to be set"
		}
		f.add(stuck, "the clock is plainly wrong: it says "+n.Time.UTC().Format(time.DateTime), next)
	}
	if r := n.Revision; r != nil && len(r.Held) > 0 {
		f.add(stuck, fmt.Sprintf("parts of revision %d no longer validate, and do not run", r.Number), slices.Clone(r.Held)...)
	}
	if n.Fleet != nil && !n.Fleet.Connected {
		f.add(notable, "the fleet cannot be reached, so the node runs what it has", f.dated(n.Fleet.LastError))
	}
	if n.Fleet != nil && n.Fleet.Reason != "" {
		f.add(stuck, fmt.Sprintf("the fleet's revision %d does not run here: %s", n.Fleet.About, n.Fleet.State), n.Fleet.Reason)
	}
	if n.RepeatsPossible != "" {
		f.add(notable, "repeats are possible: the cursors were lost, and every sink began at the earliest event", n.RepeatsPossible)
	}
}

func (f *findings) ofStream(s *status.Stream) {
	var holder string
	if s.HeldBy != "" {
		who := "sink " + s.HeldBy
		if id, isTask := strings.CutPrefix(s.HeldBy, status.TaskPrefix); isTask {
			who = "task " + id
		}
		holder = fmt.Sprintf("%s of %s is held for %s", bytesText(s.HeldBytes), bytesText(s.MaxBytes), who)
	}
	switch {
	case s.Trouble != "":
		f.add(refusingEvents, "stream "+s.ID+" takes no events", s.Trouble, holder)
	case s.FullBy != status.ByMaxBytes:
	case s.OnFull == policy.FullDropOldest:
		f.add(filling, "stream "+s.ID+" drops its oldest events "+inTime(*s.FullSeconds), holder)
	default:
		f.add(filling, "stream "+s.ID+" is full "+inTime(*s.FullSeconds)+", and then takes no events", holder)
	}
}

func (f *findings) ofSource(s *status.Source) {
	if s.State == status.Blocked && !s.ByStream {
		f.add(refusingEvents, "source "+s.ID+" is blocked until someone fixes this", f.dated(s.LastError))
	} else if s.State == status.Retrying {
		f.add(refusingEvents, "source "+s.ID+" fails, and is being tried again", f.dated(s.LastError))
	}
	if total(s.Dropped) > 0 {
		f.add(lost, "source "+s.ID+" dropped "+byReason(s.Dropped))
	}
}

func (f *findings) ofConsumer(role string, s *status.Sink) {
	name, backlog := role+" "+s.ID, ""
	if s.LagEvents > 0 {
		backlog = fmt.Sprintf("backlog: %s, %s, the oldest %s old", counted(s.LagEvents, "event"), bytesText(s.LagBytes), spanText(s.LagSeconds))
	}
	switch {
	case s.State == status.Blocked:
		f.add(stuck, name+" is blocked until someone fixes this", f.dated(s.LastError), backlog)
	case s.State.Failing():
		f.add(stuck, name+" is "+string(s.State), f.dated(s.LastError), backlog)
	case s.State == status.Paused:
		f.add(stuck, name+" is paused; 'outfall resume "+s.ID+"' lets it go on", backlog)
	case !s.Behind:
	case s.State == status.Waiting:
		f.add(notable, name+" waits for "+s.WaitsFor, backlog)
	case s.State == status.Disabled:
		f.add(stuck, name+" is disabled, and its backlog is kept", backlog)
	case s.State == status.Removed:
		f.add(notable, name+" was removed from stream "+s.Stream+" with a backlog", backlog,
			"it is kept until the log needs the room; define the "+role+" again to deliver it")
	case s.DrainSeconds == nil:
		f.add(stuck, name+" is behind, and not catching up", backlog)
	default:
		f.add(notable, name+" is behind, and catches up "+inTime(*s.DrainSeconds), backlog)
	}
	// What an operator skipped on purpose is in the table, and is no problem.
	dropped := maps.Clone(s.SinceStart.Dropped)
	if delete(dropped, streams.DropSkipped); len(dropped) > 0 {
		f.add(lost, name+" dropped "+byReason(dropped)+" since the node started")
	}
	if s.Letters.Pending > 0 {
		f.add(lost, name+" has "+counted(s.Letters.Pending, "dead letter")+"; see 'outfall dead list "+s.ID+"'")
	}
}

func (f *findings) dated(err *status.Error) string {
	if err == nil {
		return ""
	}
	return spanText(f.node.Time.Sub(err.Time).Seconds()) + " ago: " + err.Message
}

func inTime(seconds float64) string {
	if seconds < time.Second.Seconds() {
		return "now"
	}
	return "in " + spanText(seconds)
}

func total[R ~string](counts map[R]uint64) (sum uint64) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

// byReason gives "7 events (evicted 5, gave_up 2)".
func byReason[R ~string](counts map[R]uint64) string {
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s %d", reason, counts[reason]))
	}
	return counted(total(counts), "event") + " (" + strings.Join(parts, ", ") + ")"
}
