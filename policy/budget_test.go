package policy

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/outfall/outfall/tests/property"
)

var noon = time.Date(2026, time.June, 1, 12, 0, 0, 0, time.UTC).UnixNano()

// at is a moment whose clock shows so long after noon.
func at(boot uint64, uptime, shown time.Duration) Moment {
	return Moment{Boot: boot, Uptime: uptime, Wall: noon + int64(shown)}
}

func in1970(boot uint64, uptime time.Duration) Moment { return Moment{Boot: boot, Uptime: uptime} }

func TestWhatRenewsABudget(t *testing.T) {
	const h = time.Hour
	for name, c := range map[string]struct {
		// Ten bytes are spent after each moment but the last.
		moments []Moment
		spent   int64
		left    time.Duration
	}{
		"24 hours of running":           {[]Moment{at(1, 0, 0), at(1, 24*h, 24*h)}, 0, 24 * h},
		"24 hours with no clock":        {[]Moment{in1970(1, 0), in1970(1, 20*h), in1970(2, 5*h)}, 0, 23 * h},
		"a night switched off":          {[]Moment{at(1, 0, 0), at(2, 0, 25*h)}, 0, 23 * h},
		"a week switched off, once":     {[]Moment{at(1, 0, 0), at(2, 0, 170*h), at(2, h, 171*h)}, 10, 21 * h},
		"not a reboot":                  {[]Moment{at(1, 0, 0), at(2, 0, h)}, 10, 23 * h},
		"not a step back and forth":     {[]Moment{at(1, 0, 0), at(1, 0, -48*h), at(1, 0, 48*h), at(1, 0, 0)}, 30, 24 * h},
		"not a step back and a reboot":  {[]Moment{at(1, 0, 0), at(1, 0, -48*h), at(2, 0, -48*h), at(3, 0, h)}, 30, 23 * h},
		"not 1970 and then the time":    {[]Moment{in1970(1, 0), at(1, h, 0), at(2, 0, h)}, 20, 22 * h},
		"the new day pays for 1970":     {[]Moment{at(1, 0, 0), in1970(2, 0), at(2, h, 30*h)}, 10, 18 * h},
		"a clock that resumes, and NTP": {[]Moment{at(1, 0, 0), at(2, 0, 0), at(2, 0, 30*h)}, 10, 18 * h},
		"NTP mends an end in the future": {
			[]Moment{at(1, 0, 9000*h), {Boot: 1, Wall: noon, Synchronised: true}, at(2, 0, 25*h)}, 0, 23 * h,
		},
	} {
		day := NewDay(c.moments[0])
		for _, now := range c.moments[1:] {
			day.Spent += 10
			day = day.At(now)
		}
		if day.Spent != c.spent || day.Left != c.left {
			t.Errorf("%s: %d is spent with %s left, want %d and %s", name, day.Spent, day.Left, c.spent, c.left)
		}
	}
}

func TestAClockThatIsNeverAheadGivesNoExtraDay(t *testing.T) {
	property.Check(t, 300, func(t *rapid.T) {
		var passed time.Duration
		now := at(1, 0, 0)
		day, renewals := NewDay(now), 0
		for range 40 {
			step := time.Duration(rapid.IntRange(0, 30).Draw(t, "hours")) * time.Hour
			if passed, now.Uptime = passed+step, now.Uptime+step; rapid.Bool().Draw(t, "reboot") {
				now.Boot, now.Uptime = now.Boot+1, 0
			}
			behind := time.Duration(rapid.IntRange(-1, 100).Draw(t, "behind")) * time.Hour
			if now.Wall, now.Synchronised = noon+int64(passed-behind), behind == 0; behind < 0 {
				now.Wall = 0
			}
			day.Spent, day.Inherited = 1, 1
			if day = day.At(now); day.Spent == 0 {
				renewals++
			}
			if renewals > int(passed/DayLength) || day.Left <= 0 || day.Left > DayLength {
				t.Fatalf("%d renewals in %s, and %s left", renewals, passed, day.Left)
			}
		}
	})
}

func TestFit(t *testing.T) {
	var tenth Tariff
	tenth.Learn(Load{Events: 100, Bytes: 10_000}, 1000)
	for name, c := range map[string]struct {
		tariff Tariff
		load   Load
		events int
	}{
		"all fits":                   {tenth, Load{Events: 100, Bytes: 10_000}, 100},
		"a part fits":                {tenth, Load{Events: 1000, Bytes: 100_000}, 400},
		"an unknown cost":            {Tariff{}, Load{Events: 1000, Bytes: 100_000}, 12},
		"cut short before":           {tenth, Load{Events: 100, Bytes: 10_000, Needs: 10_000}, 25},
		"one large event":            {tenth, Load{Events: 1, Bytes: 100_000}, 0},
		"pinned, so worth a try":     {Tariff{}, Load{Events: 9, Bytes: 100_000, Fixed: true}, 9},
		"pinned, and tried":          {Tariff{}, Load{Events: 9, Bytes: 100_000, Fixed: true, Needs: 6000}, 0},
		"files of an unknown weight": {Tariff{}, Load{Events: 9, Bytes: 900, Opaque: true}, 1},
	} {
		if events, cost := c.tariff.Fit(c.load, 5500, 500); events != c.events || (cost > 5500) != (events == 0) {
			t.Errorf("%s: %d events for %d bytes, want %d", name, events, cost, c.events)
		}
	}
}

func TestPaidAfter(t *testing.T) {
	const hour, day = 3600, 24 * 3600
	for _, c := range []struct{ bytes, growthPerDay, want float64 }{
		{10, 0, 0}, {110, 0, hour}, {111, 0, hour + day}, {300, 50, hour + 4*day}, {300, 101, math.Inf(1)},
	} {
		debt := Debt{Bytes: c.bytes, GrowthPerSecond: c.growthPerDay / day, Room: 10, Allowance: 100, Left: time.Hour}
		if got := debt.PaidAfter(); got != c.want {
			t.Errorf("%+v is paid after %v s", c, got)
		}
	}
}
