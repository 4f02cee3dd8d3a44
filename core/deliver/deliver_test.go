package deliver

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams"
	"github.com/outfall/outfall/streams/event"
)

var (
	errDown     = errors.New("503")
	errRefused  = policy.Fail(policy.Refused, errors.New("400"))
	errTooLarge = policy.Fail(policy.TooLarge, errors.New("413"))
	errBlocked  = policy.Fail(policy.Blocked, errors.New("401"))
)

// send is one attempt as the destination sees it.
type send struct {
	*connectors.Delivery
	ctx     context.Context //nolint:containedctx // that of this attempt
	numbers []int
	at      time.Time
}

// bench is a real store and consumer, and a destination that a test scripts.
type bench struct {
	*testing.T
	options Options
	letters policy.DeadLetters
	dir     string
	store   *streams.Store
	stream  *streams.Stream
	*Consumer
	published   int
	cursorsFail atomic.Bool
	// clockStep is by how much the wall clock has been set.
	clockStep atomic.Int64

	mu            sync.Mutex
	answer        func(send) error
	sends         []send
	taken         []int
	built, closed int
}

func (b *bench) Send(ctx context.Context, d *connectors.Delivery) error {
	s := send{Delivery: d, ctx: ctx, at: time.Now()}
	err := d.Each(func(slice event.Slice) error {
		for e := range slice.Events() {
			n, _ := strconv.Atoi(strings.TrimSpace(string(e.Payload)))
			if value, _ := e.Attrs.Get("k"); e.ID.Offset != uint64(n) || string(e.Topic) != "t" || len(e.Attrs) != 4 || string(value) != "v" {
				b.Errorf("event %d arrives as %+v", n, e)
			}
			s.numbers = append(s.numbers, n)
		}
		return nil
	})
	if err != nil {
		return err
	}
	b.mu.Lock()
	answer := b.answer
	b.sends = append(b.sends, s)
	b.mu.Unlock()
	if answer != nil {
		if err := answer(s); err != nil {
			return err
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.taken = append(b.taken, s.numbers...)
	return nil
}

func (b *bench) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed++
	return nil
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func run(t *testing.T, test func(*bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{T: t, dir: t.TempDir()}
		b.options = Options{Node: "n", Sink: "k", Log: slog.New(slog.DiscardHandler), Meter: new(Meter), NewSink: func() (connectors.Sink, error) {
			b.built++
			return b, nil
		}}
		b.options.Settings.SetDefaults()
		b.letters.SetDefaults()
		b.open()
		defer b.shut()
		test(b)
	})
}

func (b *bench) open() {
	var err error
	booted := time.Now()
	clock := func() streams.Clocks {
		return streams.Clocks{Wall: time.Now().UnixNano() + b.clockStep.Load(), Boot: uint64(booted.UnixNano()), Uptime: time.Since(booted)}
	}
	b.store, err = streams.Open(b.dir, streams.Options{Log: b.options.Log, Clock: clock, Faults: func(op, _ string) error {
		if op == "commit" && b.cursorsFail.Load() {
			return errors.New("the disk fails")
		}
		return nil
	}})
	b.must(err)
	b.store.SetMinFree(new(policy.Size))
	b.stream, err = b.store.Stream(streams.Name{ID: "s"})
	b.must(err)
	b.options.Subscription = b.stream.Subscribe("k", policy.Consumer{Required: true}, false)
	b.store.Start()
}

func (b *bench) start(answer func(send) error) {
	dead, err := b.store.Stream(streams.Name{ID: "k", Dead: true})
	b.must(err)
	dead.Configure(b.letters.Stream())
	b.options.DeadLetters = OpenDeadLetters(dead)
	b.answers(answer)
	b.Consumer = Start(b.options)
	synctest.Wait()
}

func (b *bench) answers(answer func(send) error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answer = answer
}

// seen gives the sends and the events taken so far, while the consumer may be at work.
func (b *bench) seen() (sends []send, taken []int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.sends, b.taken
}

func (b *bench) shut() {
	if b.Consumer != nil {
		b.Stop()
		b.Consumer = nil
	}
	b.must(b.store.Close())
}

// publish adds numbered events, each padded to a size.
func (b *bench) publish(count, size int) {
	batch := event.NewBatch(0)
	defer batch.Release()
	for range count {
		payload := strconv.Itoa(b.published) + strings.Repeat(" ", size)
		batch.Add(&event.Event{Kind: event.Text, Topic: []byte("t"), Attrs: event.Attrs{}.With("k", "v"), Payload: []byte(payload)})
		b.published++
	}
	b.must(b.stream.Producer("p").Publish(b.Context(), event.Publication{Batches: []*event.Batch{batch}, HeldUp: true}))
	synctest.Wait()
}

func (b *bench) cursor() streams.CursorStats { return b.stream.Stats().Cursors[0] }

// expectAllBut checks that every other event arrived once, in order.
func (b *bench) expectAllBut(missing ...int) {
	b.Helper()
	synctest.Wait()
	var want []int
	for n := range b.published {
		if !slices.Contains(missing, n) {
			want = append(want, n)
		}
	}
	if c := b.cursor(); !slices.Equal(b.taken, want) || c.LagEvents != 0 || int(c.Delivered) != len(want) {
		b.Fatalf("the destination has %d events, want %d in order; the cursor is %+v", len(b.taken), len(want), c)
	}
}

func (b *bench) deadLetters() (numbers []int, classes map[string]int) {
	classes = map[string]int{}
	b.must(b.options.DeadLetters.Each(func(l *Letter) error {
		numbers = append(numbers, int(l.ID.Offset))
		classes[l.Class+" "+l.Reason]++
		return nil
	}))
	return numbers, classes
}

func (b *bench) expectState(want status.State) {
	b.Helper()
	synctest.Wait()
	if got := b.options.Meter.Stats().State; got != want {
		b.Fatalf("the sink is %s, want %s", got, want)
	}
}

func always(err error) func(send) error { return func(send) error { return err } }

func refusing(err error, numbers ...int) func(send) error {
	return func(s send) error {
		if slices.ContainsFunc(numbers, func(n int) bool { return slices.Contains(s.numbers, n) }) {
			return err
		}
		return nil
	}
}

func hang(s send) error {
	<-s.ctx.Done()
	return s.ctx.Err()
}

func TestNothingExpiresInALongOutage(t *testing.T) {
	for _, c := range []struct {
		err    error
		state  status.State
		halves bool
	}{{errDown, status.Degraded, true}, {errBlocked, status.Blocked, false}, {&net.OpError{Op: "dial", Err: errDown}, status.Degraded, false}} {
		run(t, func(b *bench) {
			b.publish(100, 0)
			b.start(always(c.err))
			time.Sleep(time.Hour)
			b.expectState(c.state)
			// Pauses are uniform below the 30 s cap.
			if n, last := len(b.sends), b.sends[len(b.sends)-1]; n < 180 || n > 320 || (len(last.numbers) == 1) != c.halves {
				b.Errorf("%v: %d attempts, the last of %d events", c.err, n, len(last.numbers))
			}
			b.answers(nil)
			time.Sleep(30 * time.Second)
			b.expectAllBut()
			b.expectState(status.Running)
		})
	}
}

func TestRetryAfterIsHonouredUpToACap(t *testing.T) {
	for asked, want := range map[time.Duration]time.Duration{time.Minute: time.Minute, 24 * time.Hour: policy.MaxRetryAfter} {
		run(t, func(b *bench) {
			b.publish(1, 0)
			b.start(always(&policy.Failure{RetryAfter: asked, Err: errDown}))
			b.answers(nil)
			time.Sleep(want + time.Second)
			b.expectAllBut()
			if paused := b.sends[1].at.Sub(b.sends[0].at); paused < want {
				b.Errorf("paused for %s, want %s", paused, want)
			}
		})
	}
}

func TestBestEffortGivesUpAndCounts(t *testing.T) {
	for err, attempts := range map[error]int{errDown: 6, errBlocked: 6, errRefused: 1, errTooLarge: 7} {
		run(t, func(b *bench) {
			b.options.Settings.Delivery.Mode = policy.BestEffort
			b.publish(4, 0)
			b.start(always(err))
			time.Sleep(5 * time.Minute)
			synctest.Wait()
			if c := b.cursor(); len(b.sends) != attempts || c.Dropped[streams.DropGaveUp] != 4 || c.DeadLetters != 0 {
				b.Errorf("%v: %d attempts, want %d; %+v", err, len(b.sends), attempts, c)
			}
		})
	}
}

func TestOneRefusedEventIsTheOnlyDeadLetterAndCanBeReplayed(t *testing.T) {
	run(t, func(b *bench) {
		b.publish(5000, 0)
		b.publish(5000, 0)
		b.start(refusing(errRefused, 7321))
		b.expectAllBut(7321)
		if len(b.sends) > 30 {
			b.Errorf("isolation took %d requests", len(b.sends))
		}
		b.shut()
		b.open()
		b.start(refusing(errRefused, 7321))
		delivered, refused, err := b.Replay(b.Context())
		if numbers, classes := b.deadLetters(); err != nil || delivered != 0 || refused != 1 || !slices.Equal(numbers, []int{7321}) || classes["refused 400"] != 1 {
			b.Fatalf("a replay gives %d, %d, %v, and leaves %v %v", delivered, refused, err, numbers, classes)
		}
		b.answers(nil)
		delivered, _, err = b.Replay(b.Context())
		if numbers, _ := b.deadLetters(); err != nil || delivered != 1 || len(numbers) > 0 || b.taken[len(b.taken)-1] != 7321 {
			b.Fatalf("a replay gives %d, %v, and leaves %v", delivered, err, numbers)
		}
		if again, before := b.sends[len(b.sends)-1].Token, b.sends[len(b.sends)-2].Token; again == before {
			b.Errorf("two replays share the token %s", again)
		}
	})
}

func TestWhatASinkConfirmsIsNotSentAgain(t *testing.T) {
	run(t, func(b *bench) {
		b.publish(100, 0)
		b.start(func(s send) error {
			if at := slices.Index(s.numbers, 40); at >= 0 {
				s.Confirm(0, at)
				s.Confirm(at+1, min(at+11, s.Len()))
				return errTooLarge
			}
			return nil
		})
		numbers, _ := b.deadLetters()
		if c := b.cursor(); len(b.sends) != 3 || b.taken[0] != 51 || c.Delivered != 99 || !slices.Equal(numbers, []int{40}) {
			b.Errorf("%d sends left %v and %+v", len(b.sends), numbers, c)
		}
	})
}

func TestTheCursorAdvancesWithinASend(t *testing.T) {
	run(t, func(b *bench) {
		b.publish(100, 0)
		b.start(func(s send) error {
			s.Advance(40)
			if c := b.cursor(); c.Cursor != 40 || c.Delivered != 40 {
				b.Errorf("within the send the cursor is %+v", c)
			}
			return nil
		})
		if c := b.cursor(); len(b.sends) != 1 || c.Cursor != 100 || c.Delivered != 100 {
			b.Errorf("%d sends left %+v", len(b.sends), c)
		}
	})
}

func TestAForwardedRangeWaitsOnlyWhileItIsSmall(t *testing.T) {
	run(t, func(b *bench) {
		b.options.Traits.Forwards = true
		b.options.Settings.BatchSize, b.options.Settings.MaxBufferAge = policy.BatchSize{Bytes: 128 * policy.MiB}, policy.BufferAge(time.Hour)
		b.publish(10, 0)
		b.start(nil)
		early := len(b.sends)
		b.publish(1100, 1000)
		if synctest.Wait(); early != 0 || len(b.sends) != 1 {
			b.Errorf("%d sends went out for a few events, and %d for many", early, len(b.sends))
		}
	})
}

func TestIsolationHasABudget(t *testing.T) {
	run(t, func(b *bench) {
		b.publish(5000, 0)
		b.start(always(errRefused))
		numbers, classes := b.deadLetters()
		if len(b.sends) != 1+2*policy.IsolationSplits(5000) || len(numbers) != 5000 || !slices.IsSorted(numbers) || classes["unisolated 400"] == 0 {
			b.Errorf("%d requests left %d dead letters: %v", len(b.sends), len(numbers), classes)
		}
	})
}

func TestALimitOnSizeIsLearnt(t *testing.T) {
	run(t, func(b *bench) {
		b.publish(100, 1000)
		b.publish(1, 40_000)
		for range 20 {
			b.publish(200, 1000)
		}
		var refusals int
		b.start(func(s send) error {
			size := 0
			_ = s.Each(func(slice event.Slice) error { size += slice.Bytes(); return nil })
			if size > 32_000 {
				refusals++
				return errTooLarge
			}
			return nil
		})
		b.expectAllBut(100)
		if _, classes := b.deadLetters(); classes["too_large 413"] != 1 || refusals > 80 || len(b.sends) > 400 {
			b.Errorf("%d refusals in %d requests left %v", refusals, len(b.sends), classes)
		}
	})
}

func TestOneEventThatIsTooLargeDoesNotShrinkLaterRanges(t *testing.T) {
	run(t, func(b *bench) {
		b.publish(100, 100)
		b.start(refusing(errTooLarge, 7))
		before := len(b.sends)
		b.publish(1000, 100)
		if b.expectAllBut(7); len(b.sends) != before+1 {
			b.Errorf("100 kB took %d sends", len(b.sends)-before)
		}
	})
}

func TestFullDeadLettersHoldTheSinkUntilTheyArePurged(t *testing.T) {
	run(t, func(b *bench) {
		b.letters.MaxBytes = 64 * policy.KiB
		b.options.Settings.BatchSize = policy.BatchSize{Events: 1}
		b.publish(600, 0)
		b.start(always(errRefused))
		time.Sleep(time.Minute)
		b.expectState(status.Blocked)
		held := b.cursor()
		b.answers(nil)
		purged, err := b.options.DeadLetters.Purge()
		b.must(err)
		time.Sleep(time.Minute)
		synctest.Wait()
		if c := b.cursor(); held.LagEvents == 0 || purged != held.DeadLetters || c.DeadLetters != purged+1 || c.Delivered+c.DeadLetters != 600 {
			b.Errorf("held at %+v, purged %d, and ended at %+v", held, purged, c)
		}
	})
}

func TestAnAttemptTimesOutOnlyWithoutProgress(t *testing.T) {
	var wire atomic.Uint64
	for name, progress := range map[string]func(send){"sink": func(s send) { s.Progress() }, "wire": func(send) { wire.Add(1) }} {
		run(t, func(b *bench) {
			b.options.Acknowledged = wire.Load
			b.publish(1, 0)
			b.start(func(s send) error {
				for range 30 {
					time.Sleep(20 * time.Second)
					progress(s)
				}
				return hang(s)
			})
			b.answers(nil)
			time.Sleep(11 * time.Minute)
			b.expectAllBut()
			if took := b.sends[1].at.Sub(b.sends[0].at); took < 630*time.Second || b.options.Meter.Stats().LastError.Message != "no progress for 30s" {
				b.Errorf("%s: the attempt ended after %s with %v", name, took, b.options.Meter.Stats().LastError)
			}
		})
	}
}

func TestAPanicCostsOnlyANewSink(t *testing.T) {
	run(t, func(b *bench) {
		b.publish(3, 0)
		b.start(func(send) error { panic("a bug") })
		b.answers(nil)
		time.Sleep(time.Second)
		b.expectAllBut()
		if b.built != 2 || b.closed != 1 {
			b.Errorf("built %d sinks and closed %d", b.built, b.closed)
		}
	})
}

func TestACleanRestartRepeatsOnlyWhatWasNotConfirmed(t *testing.T) {
	run(t, func(b *bench) {
		b.options.Settings.MaxInFlight, b.options.Settings.BatchSize = 4, policy.BatchSize{Events: 10}
		b.publish(100, 0)
		b.start(func(s send) error {
			if s.numbers[0] == 10 {
				return hang(s)
			}
			time.Sleep(time.Second)
			return nil
		})
		time.Sleep(10 * time.Second)
		synctest.Wait()
		if c := b.cursor(); len(b.sends) != 5 || c.Cursor != 10 || c.Delivered != 40 {
			b.Fatalf("%d sends went out, and the cursor is %+v", len(b.sends), c)
		}
		start := time.Now()
		b.shut()
		if took := time.Since(start); took != finishGrace {
			b.Errorf("stopping took %s", took)
		}
		b.open()
		b.start(nil)
		slices.Sort(b.taken)
		b.expectAllBut()
	})
}

func TestStopLeavesBehindASinkThatIgnoresIt(t *testing.T) {
	run(t, func(b *bench) {
		release := make(chan struct{})
		b.publish(1, 0)
		b.start(func(send) error { <-release; return errDown })
		start := time.Now()
		b.Stop()
		if b.Consumer = nil; time.Since(start) != finishGrace+abandonAfter {
			b.Errorf("stopping took %s", time.Since(start))
		}
		close(release)
		synctest.Wait()
	})
}

func TestASinkThatWasLeftBehindChangesNothing(t *testing.T) {
	run(t, func(b *bench) {
		release := make(chan struct{})
		b.publish(2, 0)
		b.start(func(s send) error {
			<-release
			s.Confirm(0, 1)
			s.Position.Keep([]byte("stale"))
			if s.Position.Save([]byte("stale")) == nil {
				b.Error("a position was saved")
			}
			return nil
		})
		b.Stop()
		b.Consumer = nil
		b.options.Subscription.SetPosition([]byte("the successor's"))
		close(release)
		synctest.Wait()
		if c, place := b.cursor(), b.options.Subscription.Position(); c.LagEvents != 2 || string(place) != "the successor's" {
			b.Errorf("the position is %q, and the cursor %+v", place, c)
		}
	})
}

func TestAPinThatNeverReachedTheDiskIsNotTrusted(t *testing.T) {
	run(t, func(b *bench) {
		b.options.Traits.Pinned = true
		b.publish(2, 0)
		b.cursorsFail.Store(true)
		b.start(nil)
		b.Stop()
		if b.start(nil); len(b.sends) > 0 {
			b.Error("a range went out before its bounds were on disk")
		}
		b.cursorsFail.Store(false)
		time.Sleep(2 * diskPause)
		b.expectAllBut()
	})
}

func TestAPinnedRangeKeepsItsTokenAndSplitsOnlyWhenCertain(t *testing.T) {
	run(t, func(b *bench) {
		b.options.Traits.Pinned = true
		b.publish(8, 0)
		b.start(refusing(errRefused, 2))
		b.expectAllBut(2)

		b.answers(always(errDown))
		b.publish(8, 0)
		time.Sleep(10 * time.Minute)
		b.publish(8, 0)
		b.shut()
		first := slices.IndexFunc(b.sends, func(s send) bool { return s.numbers[0] == 8 })
		b.open()
		b.start(refusing(errRefused, 9))
		b.expectAllBut(2, 8, 9, 10, 11, 12, 13, 14, 15)
		for _, s := range b.sends[first : len(b.sends)-1] {
			if s.Token != b.sends[first].Token {
				b.Fatalf("the range went out as %s and as %s", b.sends[first].Token, s.Token)
			}
		}

		token := b.sends[len(b.sends)-1].Token
		b.Stop()
		b.options.Subscription.MoveTo(16, false)
		b.start(nil)
		if again := b.sends[len(b.sends)-1].Token; again != strings.TrimSuffix(token, "0")+"1" {
			b.Errorf("after a rewind %s is %s", token, again)
		}
	})
}
