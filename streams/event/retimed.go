package event

import (
	"bytes"
	"slices"
)

// The attributes of an event whose time came from a clock that was plainly wrong.
const (
	AttrTimeUncertain = "time_uncertain"
	// AttrTimeBoot names the boot in which that clock ran.
	AttrTimeBoot = "time_boot"
)

// Without gives a copy that lacks the attributes with these keys.
func (a Attrs) Without(keys ...string) (kept Attrs) {
	for key, value := range a.All() {
		if !slices.Contains(keys, string(key)) {
			kept = AppendField(AppendField(kept, key), value)
		}
	}
	return kept
}

// Retimed gives a copy in which change has had its way with the time and the
// attributes of the events that have no DeviceTime, or nil if it changes none.
// It sees no payloads, and may append to the attributes.
func (b *Batch) Retimed(change func(*Event) (changed bool)) *Batch {
	var e Event
	changes := func(r run) bool {
		b.describe(&r, &e)
		return !r.deviceTime && change(&e)
	}
	if !slices.ContainsFunc(b.runs, changes) {
		return nil
	}
	retimed := NewBatch(b.Bytes())
	for _, r := range b.runs {
		changes(r)
		retimed.startRun(&e, int(r.start))
	}
	retimed.data.B, retimed.ends = append(retimed.data.B, b.data.B...), append(retimed.ends, b.ends...)
	retimed.multiline, retimed.mixed = b.multiline, b.mixed
	return retimed
}

// TimeUncertain reports whether the event has AttrTimeUncertain.
func (e *Event) TimeUncertain() bool {
	if !bytes.Contains(e.Attrs, []byte(AttrTimeUncertain)) {
		return false
	}
	_, has := e.Attrs.Get(AttrTimeUncertain)
	return has
}
