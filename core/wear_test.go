package core

import (
	"testing"
	"time"
)

func TestTheDaysWritesFollowTheLastHours(t *testing.T) {
	var w wear
	now, total := time.Now(), uint64(1<<30)
	written := func() uint64 { return total }
	w.note(now, written)
	if flash := w.describe(now.Add(time.Second), written); flash.BytesPerDay != nil || flash.WrittenBytes != total {
		t.Fatalf("just after the start it is %+v", flash)
	}
	for _, perMinute := range []uint64{1000, 0, 50} {
		for range 120 {
			now, total = now.Add(time.Minute), total+perMinute
			w.note(now, written)
		}
		if got := *w.describe(now, written).BytesPerDay; got != float64(perMinute*24*60) {
			t.Errorf("after two hours at %d bytes a minute it is %.0f a day", perMinute, got)
		}
	}
}
