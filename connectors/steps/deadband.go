package steps

import (
	"encoding/binary"
	"math"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/connectors/internal/exact"
	"github.com/outfall/outfall/connectors/internal/record"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

type deadbandConfig struct {
	Deadband deadbandKeys `key:"deadband" required:"true" doc:"A number has moved if it is further from the last one passed than both absolute and percent; any other value if it differs."`
}

type deadbandKeys struct {
	Fields    []field.Path    `key:"fields" required:"true" doc:"The fields to watch. An event passes if any has moved, or if it has none of them."`
	Absolute  float64         `key:"absolute" min:"0" doc:"The change that is too small to report."`
	Percent   float64         `key:"percent" min:"0" doc:"The same, as a share of the last value passed."`
	Heartbeat policy.Duration `key:"heartbeat" doc:"Pass a key's next event anyway once this long has gone by, in event time or in arrival, since the last. The default is never."`
	Keyed
}

func (c *deadbandConfig) Traits() connectors.StepTraits {
	return connectors.StepTraits{Remembers: true, Reads: append(texts(c.Deadband.paths(), c.Deadband.Fields), record.Time)}
}

func (c *deadbandConfig) NewStep(out connectors.StepOutput) connectors.Step {
	return &deadband{deadbandKeys: &c.Deadband, out: out, keys: newKeyReader(c.Deadband.paths(), c.Deadband.Fields)}
}

// reported is what a key last passed.
type reported struct {
	time    int64
	arrived event.Arrival
	values  []watched
}

// watched is one field's value. The zero value stands for one not seen yet.
type watched struct {
	isNumber bool
	number   exact.Number
	// other is any other value, shortened.
	other string
}

type deadband struct {
	*deadbandKeys
	table[reported]
	out            connectors.StepOutput
	keys           keyReader
	scratch, other []byte
}

func (d *deadband) Apply(e *event.Event, now event.Arrival) error {
	key, values := d.keys.read(e)
	present := false
	for _, v := range values {
		present = present || v.Type() != field.Missing
	}
	if !present {
		d.out.Pass(e)
		return nil
	}
	key = shorten(key)
	known := d.find(key)
	if known == nil {
		known = d.addInPlaceOfOldest(key, now, d.MaxKeys, d.out)
		known.state.values = make([]watched, len(values))
	}
	d.touch(known, now)
	last := &known.state
	passes := d.Heartbeat > 0 && (apart(last.time, e.Time) >= uint64(d.Heartbeat) || now-last.arrived >= event.Arrival(d.Heartbeat))
	for i := 0; i < len(values) && !passes; i++ {
		passes = values[i].Type() != field.Missing && d.moved(&last.values[i], values[i])
	}
	if passes {
		last.time, last.arrived = e.Time, now
		for i, v := range values {
			if n, isNumber := exact.Of(v); isNumber {
				last.values[i] = watched{isNumber: true, number: n}
			} else if v.Type() != field.Missing {
				last.values[i] = watched{other: string(d.spell(v))}
			}
		}
	}
	passIf(d.out, e, passes)
	return nil
}

func (d *deadband) spell(v field.Value) []byte {
	d.other = shorten(append(d.other[:0], canonical(v, &d.scratch)...))
	return d.other
}

func (d *deadband) moved(last *watched, v field.Value) bool {
	n, isNumber := exact.Of(v)
	switch order, ordered := exact.Compare(n, last.number); {
	case !isNumber:
		return last.other != string(d.spell(v))
	case !last.isNumber:
		return true
	case !ordered:
		return n.IsNaN() != last.number.IsNaN()
	case order == 0:
		return false
	}
	distance := exact.Distance(n, last.number)
	return math.IsInf(distance, 0) || distance > d.Absolute && distance > math.Abs(last.number.Float())*d.Percent/100 || d.Absolute+d.Percent == 0
}

func (d *deadband) Save(write func([]byte)) {
	d.save(write, func(dst []byte, r *reported) []byte {
		dst = binary.AppendVarint(binary.AppendVarint(dst, r.time), int64(r.arrived))
		for _, v := range r.values {
			if dst = event.AppendField(appendFlag(dst, v.isNumber), v.other); v.isNumber {
				dst = v.number.Store(dst)
			}
		}
		return dst
	})
}

func (d *deadband) Restore(stored []byte) error {
	return d.restore(stored, func(from *event.Reader, e *entry[reported]) {
		r := &e.state
		*r = reported{from.Varint(), event.Arrival(from.Varint()), make([]watched, len(d.Fields))}
		for i := range r.values {
			v := &r.values[i]
			if v.isNumber, v.other = from.Uvarint() != 0, string(from.Field()); v.isNumber {
				v.number = exact.Load(from)
			}
		}
	})
}

func appendFlag(dst []byte, set bool) []byte {
	if set {
		return append(dst, 1)
	}
	return append(dst, 0)
}
