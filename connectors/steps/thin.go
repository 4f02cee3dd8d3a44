package steps

import (
	"encoding/binary"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/record"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// counters is the state of a step that remembers one number for each key.
type counters struct{ table[int64] }

func (c *counters) Save(write func([]byte)) {
	c.save(write, func(dst []byte, n *int64) []byte { return binary.AppendVarint(dst, *n) })
}

func (c *counters) Restore(stored []byte) error {
	return c.restore(stored, func(r *event.Reader, e *entry[int64]) { e.state = r.Varint() })
}

type sampleConfig struct {
	Sample sampleKeys `key:"sample" required:"true" doc:"Takes one of every and interval."`
}

type sampleKeys struct {
	Every    int64           `key:"every" min:"1" doc:"Pass each key's first event, and then one in so many."`
	Interval policy.Duration `key:"interval" min:"1ms" doc:"Pass each key's first event in each interval of event time."`
	Keyed
}

func (k *sampleKeys) Validate(r conf.Report) {
	if (k.Every == 0) == (k.Interval == 0) {
		r.Error("", "sample takes one of every and interval", "write { every: 10 } or { interval: 1s }")
	}
}

func (c *sampleConfig) Traits() connectors.StepTraits {
	return connectors.StepTraits{Remembers: true, Reads: append(texts(c.Sample.paths()), record.Time)}
}

func (c *sampleConfig) NewStep(out connectors.StepOutput) connectors.Step {
	return &sample{sampleKeys: &c.Sample, out: out, keys: newKeyReader(c.Sample.paths(), nil)}
}

// sample remembers how many events a key has had, or its last interval.
type sample struct {
	*sampleKeys
	counters
	out  connectors.StepOutput
	keys keyReader
}

func (s *sample) Apply(e *event.Event, now event.Arrival) error {
	key, _ := s.keys.read(e)
	key = shorten(key)
	known := s.find(key)
	passes := known == nil
	if passes {
		known = s.addInPlaceOfOldest(key, now, s.MaxKeys, s.out)
	}
	s.touch(known, now)
	if s.Every > 0 {
		passes, known.state = known.state == 0, (known.state+1)%s.Every
	} else {
		interval := intervalOf(e.Time, int64(s.Interval))
		passes, known.state = passes || interval != known.state, interval
	}
	passIf(s.out, e, passes)
	return nil
}

type dedupeConfig struct {
	Dedupe dedupeKeys `key:"dedupe" doc:"Without a key, an event repeats another if topic and payload are the same. One that has no field of the key passes."`
}

type dedupeKeys struct {
	Within policy.Duration `key:"within" min:"1ms" doc:"How far apart, both in event time and in arrival, an event and its repeat may be."`
	Keyed
}

func (k *dedupeKeys) SetDefaults() {
	k.Keyed.SetDefaults()
	k.Within = policy.Duration(10 * time.Minute)
}

func (c *dedupeConfig) Traits() connectors.StepTraits {
	reads := append(texts(c.Dedupe.Key), record.Time)
	if len(c.Dedupe.Key) == 0 {
		reads = []string{connectors.AnyField}
	}
	return connectors.StepTraits{Remembers: true, Reads: reads}
}

func (c *dedupeConfig) NewStep(out connectors.StepOutput) connectors.Step {
	return &dedupe{dedupeKeys: &c.Dedupe, out: out, keys: newKeyReader(c.Dedupe.Key, nil)}
}

// dedupe remembers the time of the last event that it passed for each key.
type dedupe struct {
	*dedupeKeys
	counters
	out   connectors.StepOutput
	keys  keyReader
	whole []byte
}

func (d *dedupe) Apply(e *event.Event, now event.Arrival) error {
	d.expire(active, now-event.Arrival(d.Within))
	key, _ := d.keys.read(e)
	if len(d.Key) == 0 {
		d.whole = append(event.AppendField(d.whole[:0], e.Topic), e.Payload...)
		key = d.whole
	} else if d.keys.keyless() {
		d.out.Pass(e)
		return nil
	}
	key = shorten(key)
	known := d.find(key)
	passes := known == nil || apart(known.state, e.Time) >= uint64(d.Within)
	if known == nil {
		known = d.addInPlaceOfOldest(key, now, d.MaxKeys, d.out)
	}
	if passes {
		known.state = e.Time
		d.touch(known, now)
	}
	passIf(d.out, e, passes)
	return nil
}
