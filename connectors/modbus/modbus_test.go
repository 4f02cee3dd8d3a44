package modbus

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/sourcetest"
	"github.com/outfall/outfall/tests/field"
)

// poll runs the source against a device at the other end of a pipe, and restarts it as the engine would.
func poll(t *testing.T, keys string, d field.ScriptedModbus) *sourcetest.Run {
	if d.RTU {
		keys += ", framing: rtu"
	}
	config, problems := sourcetest.Configure(t, SourceKind, "{address: plc, timeout: 100ms, "+keys+"}")
	if problems != "[]" {
		t.Fatal(problems)
	}
	return sourcetest.Drive(t, nil, func(ctx context.Context, env connectors.Env, out connectors.Publisher) error {
		defer time.Sleep(time.Minute) // for the device's last sleep
		env.Dial = func(context.Context, string, string) (net.Conn, error) {
			ours, theirs := net.Pipe()
			go d.Converse(theirs)
			return ours, nil
		}
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			source, _ := config.NewSource(env)
			if err := source.Run(ctx, out); err != nil {
				env.Degraded(fmt.Errorf("failed: %w", err))
			}
		}
		return nil
	})
}

func overBothFramings(t *testing.T, test func(t *testing.T, rtu bool)) {
	for name, rtu := range map[string]bool{"tcp": false, "rtu": true} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, rtu) }) })
	}
}

func TestNeighboursShareARequest(t *testing.T) {
	config, _ := sourcetest.Configure(t, SourceKind, `{address: plc, reads: [
  {name: d, start: 4}, {name: a, start: 0, data_type: float32}, {name: b, start: 1}, {name: c, start: 2},
  {name: wide, kind: input, start: 0, count: 128, data_type: uint64}, {name: bit, kind: coil, start: 0, count: 2001}]}`)
	var got []string
	for _, r := range newDevice(config.(*Config).units()[0], maxRegisters).merged {
		got = append(got, r.span().String())
	}
	if !slices.Equal(got, []string{
		"coils 0 to 1999", "coil 2000", "holding registers 0 to 2", "holding register 4", "input registers 0 to 123", "input registers 124 to 127",
	}) {
		t.Errorf("the requests are %q", got)
	}
}

func TestValues(t *testing.T) {
	for _, c := range []struct {
		read       Read
		data, want string
	}{
		{Read{DataType: "float32"}, "\x41\xAA\xF5\xC3", "21.37"},
		{Read{DataType: "float32", WordOrder: "little"}, "\xF5\xC3\x41\xAA", "21.37"},
		{Read{DataType: "float32"}, "\x7F\xC0\x00\x00", `"NaN"`},
		{Read{DataType: "int32", WordOrder: "BADC"}, "\xFF\xFF\xFE\xFF", "-2"},
		{Read{DataType: "uint64", WordOrder: "DCBA"}, "\x01\x00\x00\x00\x00\x00\x20\x00", "9007199254740993"},
		{Read{DataType: "string", WordOrder: "BADC", Count: 3}, "\"a  x\x00", `"a\""`},
		{Read{DataType: "bool"}, "\x01\x00", "true"},
	} {
		c.read.Scale = 1
		v := value{span: span{c.read.function(), 1, c.read.width()}, format: c.read.format()}
		if got := string(v.append(nil, []byte(".."+c.data+".."), 0)); got != c.want {
			t.Errorf("%+v gives %s; want %s", c.read, got, c.want)
		}
	}
}

// rightValues reports whether an event has nothing but registers 0, 10 and 20 of unit 1, as a, b and c.
func rightValues(payload []byte) bool {
	return !slices.ContainsFunc(strings.Split(strings.Trim(string(payload), "{}"), ","), func(member string) bool {
		return member != `"a":1000` && member != `"b":1010` && member != `"c":1020`
	})
}

// Each of the three requests in turn has its reply delayed, by up to several polls.
func TestALateReplyLandsOnNoOtherRegister(t *testing.T) {
	for late := 4; late <= 6; late++ {
		for _, milliseconds := range []int{101, 150, 205, 350, 1010, 1150, 3120} {
			overBothFramings(t, func(t *testing.T, rtu bool) {
				var requests atomic.Int32
				stored := poll(t, "reads: [{name: a, start: 0}, {name: b, start: 10}, {name: c, start: 20}]", field.ScriptedModbus{
					RTU: rtu, Answer: func(r field.ModbusRequest) []byte {
						if int(requests.Add(1)) == late {
							time.Sleep(time.Duration(milliseconds) * time.Millisecond)
						}
						return r.Reply()
					},
				}).AwaitEvents(5)
				for _, e := range stored.Events {
					if !rightValues(e.Payload) {
						t.Fatalf("with reply %d late by %dms, an event is %s", late, milliseconds, e.Payload)
					}
				}
				if last := string(stored.Events[len(stored.Events)-1].Payload); strings.Count(last, ":") != 3 {
					t.Errorf("with reply %d late by %dms, the last event is %s", late, milliseconds, last)
				}
			})
		}
	}
}

// Such a unit has several requests waiting, and its replies come further apart than the timeout.
func TestAUnitThatIsAlwaysLateGivesNoWrongValue(t *testing.T) {
	for _, interval := range []string{"10ms", "700ms", "2s"} {
		for delay := 107 * time.Millisecond; delay < 780*time.Millisecond; delay += 43 * time.Millisecond {
			synctest.Test(t, func(t *testing.T) {
				recovers := time.Now().Add(20 * time.Second)
				run := poll(t, "interval: "+interval+", reads: [{name: a, start: 0}, {name: b, start: 10}, {name: c, start: 20}]", field.ScriptedModbus{
					RTU: true, Answer: func(r field.ModbusRequest) []byte {
						if time.Now().Before(recovers) {
							time.Sleep(delay)
						}
						return r.Reply()
					},
				})
				time.Sleep(time.Until(recovers))
				for _, e := range run.AwaitEvents(5).Events {
					if !rightValues(e.Payload) {
						t.Errorf("polled each %s, with replies that take %v, an event is %s", interval, delay, e.Payload)
						break
					}
				}
			})
		}
	}
}

func TestHolesSpareTheRestAndAreAskedForAgain(t *testing.T) {
	overBothFramings(t, func(t *testing.T, rtu bool) {
		began := time.Now()
		run := poll(t, "reads: [{name: r, start: 0, count: 5}, {name: mute1, kind: coil, start: 1}, {name: mute2, kind: coil, start: 5}]", field.ScriptedModbus{
			RTU: rtu, Answer: func(r field.ModbusRequest) []byte {
				switch {
				case time.Since(began) > 30*time.Second:
				case r.Function == 1:
					return nil
				case r.Start <= 2 && 2 < r.Start+r.Count:
					return r.Refuse(2)
				}
				return r.Reply()
			},
		})
		if got := run.AwaitEvents(3).Lines()[2]; got != `in/1 {"r_0":1000,"r_1":1001,"r_3":1003,"r_4":1004}` {
			t.Error(got)
		}
		time.Sleep(40 * time.Second)
		if got := fmt.Sprint(run.AwaitEvents(1).Degraded); got != "unit 1, holding register 2 (r_2): exception 2, illegal data address" {
			t.Error(got)
		}
		time.Sleep(replanAfter)
		if stored := run.AwaitEvents(1); stored.Degraded != nil || !strings.Contains(stored.Lines()[len(stored.Events)-1], `"r_2":1002`) {
			t.Errorf("the hole has closed, and the source says %v", stored.Degraded)
		}
	})
}

func TestAUnitThatIsGoneSparesTheOthers(t *testing.T) {
	overBothFramings(t, func(t *testing.T, rtu bool) {
		stored := poll(t, "units: [1, {unit_id: 2, name: pump, reads: [{name: on, kind: discrete, start: 3}]}, 3], reads: [{name: a, start: 7, scale: 0.1}]", field.ScriptedModbus{
			RTU: rtu, Answer: func(r field.ModbusRequest) []byte {
				if r.Unit == 1 {
					return nil
				}
				return r.Reply()
			},
		}).AwaitEvents(3)
		if got := stored.Lines()[:2]; !slices.Equal(got, []string{`in/pump {"on":true}`, `in/3 {"a":300.7}`}) || !errors.Is(stored.Degraded, errNoReply) {
			t.Errorf("the events are %s, and the trouble %v", got, stored.Degraded)
		}
	})
}

func TestADamagedReplyStoresNothing(t *testing.T) {
	overBothFramings(t, func(t *testing.T, rtu bool) {
		// TCP guards the data itself, so there the header and the counts are changed.
		for at := range map[bool]int{false: 9, true: 7}[rtu] {
			stored := poll(t, "reads: [{name: a, start: 0}]", field.ScriptedModbus{
				RTU: rtu, Answer: field.ModbusRequest.Reply,
				Wire: func(frame []byte) []byte {
					frame[at] ^= 0x40
					return frame
				},
			}).Await(func(s sourcetest.Stored) bool { return s.Degraded != nil || len(s.Events) > 0 })
			if len(stored.Events) > 0 {
				t.Errorf("with byte %d changed, the event is %s", at, stored.Lines())
			}
		}
	})
}

func TestNoiseBeforeAnRTUReplyIsSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stored := poll(t, "reads: [{name: a, start: 0}]", field.ScriptedModbus{
			RTU: true, Answer: field.ModbusRequest.Reply, Wire: func(frame []byte) []byte { return append([]byte{0, 1, 3, 2}, frame...) },
		}).AwaitEvents(1)
		if stored.Lines()[0] != `in/1 {"a":1000}` {
			t.Error(stored.Lines())
		}
	})
}

func TestValidation(t *testing.T) {
	const read, at = "reads: [{name: a, start: 0}]", "address: plc, reads: [{name: a, "
	for _, c := range [][2]string{
		{read, "exactly one of address and serial"},
		{"address: plc", "nothing to read"},
		{"address: 'plc:x', " + read, "not a host and a port"},
		{"address: 'tcp://plc:502', " + read, "not a host and a port"},
		{"address: plc, unit_id: 1, units: [2], " + read, "both unit_id and units"},
		{"address: plc, units: [2, 2], " + read, "two units are called 2"},
		{"serial: {device: /dev/ttyS0}, unit_id: 0, " + read, "broadcast"},
		{at + "start: 0, count: 3, data_type: int32}]", "one int32 takes 2"},
		{at + "start: 65535, data_type: int32}]", "past address 65535"},
		{at + "start: 0, data_type: string}]", "a string takes 1 to 125"},
		{at + "start: 0, kind: coil, data_type: int16}]", "a coil is one bit"},
		{at + "start: 0, scale: 0}]", "scale is not 0"},
		{at + "start: 0, count: 2}, {name: a_1, start: 5}]", "two values are called a_1"},
	} {
		if _, problems := sourcetest.Configure(t, SourceKind, "{"+c[0]+"}"); !strings.Contains(problems, c[1]) {
			t.Errorf("%s gives %s; want %s", c[0], problems, c[1])
		}
	}
}

func FuzzReply(f *testing.F) {
	f.Add([]byte{1, 3, 2, 0, 7, 0xF9, 0x86}, byte(2), uint8(0))
	f.Fuzz(func(t *testing.T, heard []byte, table byte, count uint8) {
		s := span{function(table%4) + readCoils, 0, int(count%maxRegisters) + 1}
		for _, reply := range [][]byte{heard, findReply(heard, 1, s)} {
			if data, err := s.data(reply); err == nil && len(data) != s.dataBytes() {
				t.Fatalf("%v takes %d bytes from %x", s, len(data), heard)
			}
		}
	})
}

func TestEachStandardExceptionHasAMeaning(t *testing.T) {
	for code, standard := range []bool{1: true, 2: true, 3: true, 4: true, 5: true, 6: true, 7: true, 8: true, 10: true, 11: true} {
		if text := exception(code).Error(); strings.Contains(text, "not a standard") == standard {
			t.Error(text)
		}
	}
}
