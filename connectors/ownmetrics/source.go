// Package ownmetrics is the source of kind internal: the node's own metrics as
// events, one for each series.
//
// A payload holds no time. The event's own stands for it, since only that is
// corrected when the node's clock is set.
package ownmetrics

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/feed"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// SourceKind declares the internal source.
var SourceKind = connectors.SourceKind{
	Name:      "internal",
	Summary:   "Publishes the node's own main metrics as events, for a gateway that cannot be scraped.",
	NewConfig: func() connectors.SourceConfig { return new(Config) },
}

// Config holds the keys of an internal source.
type Config struct {
	Interval policy.Duration `key:"interval" min:"10ms" doc:"The time between readings."`
	Metrics  []string        `key:"metrics" doc:"The names of the metrics to publish, in which * stands for any text. The word main stands for those that show backlog, loss, states and the disk."`
}

const mainWord = "main"

var mainMetrics = [...]string{
	"outfall_disk_free_bytes", "outfall_stream_held_bytes", "outfall_source_events_total", "outfall_sink_delivered_events_total",
	"outfall_*_lag_events", "outfall_*_lag_seconds", "outfall_*_dead_letters", "outfall_*_dropped_events_total", "outfall_*_state",
}

// SetDefaults fills in the default of every key.
func (c *Config) SetDefaults() {
	c.Interval, c.Metrics = policy.Duration(time.Minute), []string{mainWord}
}

// Validate checks the form of the names. Only a running node knows which exist.
func (c *Config) Validate(r conf.Report) {
	const hint = "write names such as [main, outfall_sink_wire_bytes_total, outfall_stream_*]"
	if len(c.Metrics) == 0 {
		r.Error("metrics", "there is no metric to publish", hint)
	}
	for i, pattern := range c.Metrics {
		if pattern == "" || strings.Trim(pattern, "abcdefghijklmnopqrstuvwxyz0123456789_*") != "" {
			r.Error("metrics."+strconv.Itoa(i), fmt.Sprintf("%q is not the name of a metric", pattern), hint)
		}
	}
}

// Traits says that no reading is taken while the stream is full.
func (*Config) Traits() connectors.SourceTraits {
	return connectors.SourceTraits{CannotPushBack: true}
}

// Check has nothing to try.
func (*Config) Check(context.Context, connectors.Env) connectors.Finding {
	return connectors.Pass("it reads only this node")
}

// NewSource makes the source.
func (c *Config) NewSource(env connectors.Env) (connectors.Source, error) {
	s := &source{config: c, env: env, patterns: c.Metrics, stirred: map[string]bool{}}
	s.unmatched = slices.DeleteFunc(slices.Clone(c.Metrics), func(pattern string) bool { return pattern == mainWord })
	if slices.Contains(c.Metrics, mainWord) {
		s.patterns = slices.Concat(c.Metrics, mainMetrics[:])
	}
	return s, nil
}

type source struct {
	config *Config
	env    connectors.Env
	// unmatched is the user's patterns that have named no metric.
	patterns, unmatched []string
	// stirred holds the series of states and reasons that have been other than zero.
	stirred map[string]bool
}

// settleTime lets the other connectors start before the first reading.
const settleTime = time.Second

func (s *source) Run(ctx context.Context, out connectors.Publisher) error {
	f := feed.New(s.env, out)
	defer f.Close()
	interval := s.config.Interval.Std()
	timer := time.NewTimer(min(interval, settleTime))
	defer timer.Stop()
	for warned := false; ; {
		select {
		case <-timer.C:
		case <-ctx.Done():
			return nil
		}
		timer.Reset(interval)
		samples, err := s.env.Metrics(s.wanted)
		if err != nil {
			return fmt.Errorf("reading the node's metrics: %w", err)
		}
		if len(s.unmatched) > 0 && !warned {
			warned = true
			s.env.Degraded(fmt.Errorf("no metric is called %s; the admin port's /metrics lists them", strings.Join(s.unmatched, " or ")))
		}
		if err := s.publish(ctx, f, samples); err != nil {
			if out.Dropped("not_stored", f.Unstored()); ctx.Err() != nil {
				return nil
			}
			return err
		}
	}
}

func (s *source) wanted(name string) bool {
	matches := func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // Validate has ruled out a bad pattern
		return matched
	}
	s.unmatched = slices.DeleteFunc(s.unmatched, matches)
	return slices.ContainsFunc(s.patterns, matches)
}

func (s *source) publish(ctx context.Context, f *feed.Feed, samples []connectors.Sample) error {
	now := time.Now().UnixNano()
	if err := f.Hold(ctx, 0); err != nil {
		return err
	}
	for _, sample := range samples {
		if s.dormant(sample) {
			continue
		}
		payload, err := json.Marshal(reading{sample.Name, number(sample.Value), sample.Labels})
		if err != nil {
			return err
		}
		b, err := f.Open(ctx, len(payload)*len(samples))
		if err != nil {
			return err
		}
		b.Add(&event.Event{Time: now, Kind: event.JSON, Payload: payload})
	}
	return f.Flush(ctx, false)
}

// dormant reports whether a series is of a state or a reason that has never
// come up. Most of a node's series are, and a metered link is spared them.
func (s *source) dormant(sample connectors.Sample) bool {
	if sample.Labels["state"] == "" && sample.Labels["reason"] == "" {
		return false
	}
	series := fmt.Sprint(sample.Name, sample.Labels)
	if sample.Value != 0 {
		s.stirred[series] = true
	}
	return !s.stirred[series]
}

type reading struct {
	Name   string            `json:"name"`
	Value  number            `json:"value"`
	Labels map[string]string `json:"labels,omitempty"`
}

// number is a value that may be infinite, as a time until a disk is full is.
type number float64

func (n number) MarshalJSON() ([]byte, error) {
	if math.IsInf(float64(n), +1) {
		return []byte(`"Infinity"`), nil
	}
	return json.Marshal(float64(n))
}
