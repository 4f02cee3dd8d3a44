package deliver

import (
	"testing"
	"time"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/core/uplink"
	"github.com/outfall/outfall/policy"
)

// onLink puts the sink under its settings' rules, and gives a function that changes node.uplink.
func (b *bench) onLink() (configure func(policy.Uplink)) {
	link := new(uplink.Link)
	b.Cleanup(link.Close)
	configure = func(settings policy.Uplink) {
		link.Configure(uplink.Options{Dir: b.dir, Now: b.store.Moment, Log: b.options.Log}, settings, []uplink.Sink{{ID: "k", LinkUse: b.options.Settings.LinkUse}})
	}
	configure(policy.Uplink{})
	b.options.Port = link.Port("k")
	return configure
}

func TestEventsPerSecondDelaysWithoutATimeOut(t *testing.T) {
	run(t, func(b *bench) {
		b.options.Settings.RateLimit.EventsPerSecond, b.options.Settings.Timeout = 10, policy.Duration(50*time.Millisecond)
		b.onLink()
		b.publish(95, 10)
		b.start(nil)
		time.Sleep(time.Minute)
		b.expectAllBut()
		if took := b.sends[len(b.sends)-1].at.Sub(b.sends[0].at); len(b.sends) != 10 || took < 8*time.Second || took > 9*time.Second {
			b.Errorf("%d sends took %s", len(b.sends), took)
		}
	})
}

func TestAPinnedRangeIsCutToTheBudgetBeforeItIsPinned(t *testing.T) {
	run(t, func(b *bench) {
		b.options.Traits.Pinned = true
		b.onLink()(policy.Uplink{BytesPerDay: 50_000})
		b.publish(100, 1000)
		b.start(func(send) error {
			if len(b.sends) == 1 {
				return errDown
			}
			return nil
		})
		time.Sleep(time.Minute)
		b.expectAllBut()
		if first := b.sends[0]; first.Bytes() > 50_000 || b.sends[1].Token != first.Token {
			b.Errorf("%d bytes went as %s, and again as %s", first.Bytes(), first.Token, b.sends[1].Token)
		}
	})
}

func TestBestEffortGivesUpNothingWhileItWaits(t *testing.T) {
	run(t, func(b *bench) {
		b.options.Settings.Delivery.Mode, b.options.Settings.Interface = policy.BestEffort, "outfall-none"
		configure := b.onLink()
		b.publish(10, 10)
		b.start(nil)
		time.Sleep(time.Minute)
		b.expectState(status.Waiting)

		b.options.Settings.Interface = ""
		configure(policy.Uplink{BytesPerDay: 100})
		time.Sleep(time.Minute)
		b.expectState(status.Blocked)

		configure(policy.Uplink{})
		time.Sleep(time.Second)
		b.expectState(status.Running)
		b.expectAllBut()
	})
}

func TestNewEventsDoNotKeepAHungSendAlive(t *testing.T) {
	run(t, func(b *bench) {
		b.options.Settings.CatchUp, b.options.Settings.MaxInFlight = policy.LiveFirst, 2
		began := time.Now()
		b.options.Acknowledged = func() uint64 { return uint64(time.Since(began)) }
		b.backlog(100)
		b.start(func(s send) error {
			if s.numbers[0] == 0 && b.options.Meter.Stats().Retries == 0 {
				return hang(s)
			}
			return nil
		})
		for range 60 {
			b.publish(1, 10)
			time.Sleep(time.Second)
		}
		if lag := b.cursor().LagEvents; lag > 0 {
			b.Errorf("%d events are behind a send that hangs", lag)
		}
	})
}

func TestAPauseEndsWithItsCause(t *testing.T) {
	for name, mend := range map[string]func(*bench, func(policy.Uplink)){
		"the interface returns": func(b *bench, configure func(policy.Uplink)) {
			for _, name := range []string{"outfall-none", ""} {
				b.options.Settings.Interface = name
				configure(policy.Uplink{})
				time.Sleep(time.Second)
			}
		},
		"the clock is set": func(b *bench, _ func(policy.Uplink)) { b.clockStep.Store(int64(time.Hour)) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(b *bench) {
				b.options.Settings.Retry.InitialBackoff, b.options.Settings.Retry.MaxBackoff = policy.Duration(time.Hour), policy.Duration(time.Hour)
				configure := b.onLink()
				b.publish(10, 10)
				b.start(always(errDown))
				time.Sleep(time.Second)
				b.answers(nil)
				mend(b, configure)
				time.Sleep(2 * time.Second)
				b.expectAllBut()
			})
		})
	}
}
