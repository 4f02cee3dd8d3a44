package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/tests/rig"
)

// group is paths that share a table.
type group struct {
	name, title, method string
	paths               []path
}

func groups() []group { return append(fed(), drained()...) }

// fed holds the paths that are given their events, and drained those that mostly start from a backlog.
func fed() []group     { return []group{headline(), relays(), sources(), decoders()} }
func drained() []group { return []group{sinks(), encoders(), steps(), commands(), largeNode()} }

// path is one way through the daemon, and what it is compared with.
type path struct {
	// name starts with that of the kind, decoder, encoder or step that it covers.
	name     string
	run      way
	baseline baseline
	// events and mebibytes each bound a run, so that it takes well under a second.
	events, mebibytes int
	// most, if set, bounds the tenfold run, which then starts from less.
	most int
	// shapes defaults to usualShapes. The first is the one that is run tenfold.
	shapes   []*shape
	twoCores bool
	// paced is set if a device or a timer sets the rate, so that only CPU time compares.
	paced bool
}

// way makes one run, from nothing, and fails unless its events arrive.
type way func(*job) sample

// baseline runs once for all paths that give it the same name and load.
type baseline struct {
	name string
	run  way
}

type load struct {
	shape  *shape
	events int
}

type baselineKey struct {
	name string
	load
	twoCores bool
}

type outcome struct {
	sample sample
	err    error
}

func (b *bench) shapesOf(g group, p path) []*shape {
	if !b.chosen.MatchString(g.name+" "+p.name) || b.tenfold && p.twoCores {
		return nil
	}
	if p.shapes == nil {
		p.shapes = usualShapes
	}
	shapes := slices.DeleteFunc(slices.Clone(p.shapes), func(s *shape) bool { return !b.chosenShapes.MatchString(s.name) })
	if b.tenfold {
		return shapes[:min(1, len(shapes))]
	}
	return shapes
}

func (b *bench) loadOf(p path, s *shape) load {
	events := min(float64(cmp.Or(p.events, 400_000)), float64(cmp.Or(p.mebibytes, 64)<<20)/b.corpusOf(s).MeanBytes())
	return load{s, max(2, int(events*float64(b.events)/usualEvents))}
}

func (b *bench) measureAll(groups []group, record func(result)) {
	for _, g := range groups {
		for _, p := range g.paths {
			for _, s := range b.shapesOf(g, p) {
				record(b.measure(g, p, s))
			}
		}
	}
}

// measureInTwoLanes has the daemon of one run work while the harness prepares or
// checks another. Only CPU time and memory then mean much.
func (b *bench) measureInTwoLanes() <-chan result {
	rows := make(chan result)
	var lanes sync.WaitGroup
	for _, groups := range [][]group{fed(), drained()} {
		lane := *b
		lane.corpora, lane.backlogs = maps.Clone(b.corpora), maps.Clone(b.backlogs)
		lanes.Go(func() { lane.measureAll(groups, func(row result) { rows <- row }) })
	}
	go func() {
		lanes.Wait()
		close(rows)
	}()
	return rows
}

func (b *bench) measure(g group, p path, s *shape) result {
	l, runs := b.loadOf(p, s), b.runs
	r := result{Group: g.name, Path: p.name, Shape: s.name, Baseline: p.baseline.name, Paced: p.paced}
	if g.name == headlineGroup {
		runs = max(runs, b.headlineRuns)
	}
	var own, other outcome
	if b.tenfold {
		if p.most > 0 {
			l.events = min(l.events, p.most/10)
		}
		r.Baseline = "a tenth of it"
		other = b.once(p, p.run, l)
		own = b.once(p, p.run, load{s, 10 * l.events})
	} else {
		// The two take turns, so that a change in the machine's speed affects both alike.
		key := baselineKey{p.baseline.name, l, p.twoCores}
		var owns, others []outcome
		known, cached := b.baselines[key]
		for range runs {
			if owns = append(owns, b.once(p, p.run, l)); !cached {
				others = append(others, b.once(p, p.baseline.run, l))
			}
		}
		if !cached {
			known = median(others)
		}
		own, other, b.baselines[key] = median(owns), known, known
	}
	r.Own, r.Other = own.sample, other.sample
	if own.err != nil {
		r.Failure = own.err.Error()
	} else if other.err != nil {
		r.Failure = r.Baseline + ": " + other.err.Error()
	}
	return r
}

func (b *bench) once(p path, run way, l load) outcome {
	limit, own, samples := b.limit, *b, make(chan sample, 1)
	if b.tenfold {
		limit *= 3
	}
	own.corpus = b.corpusOf(l.shape)
	err := b.try(limit, func(t rig.T) {
		cores := b.cores
		if p.twoCores {
			cores = 2
		}
		own.useCores(t, cores)
		samples <- run(&job{bench: &own, t: t, load: l, events: l.events})
	})
	if err != nil {
		return outcome{err: err}
	}
	return outcome{sample: <-samples}
}

// median is the first failure, or else the median of each figure.
func median(runs []outcome) outcome {
	for _, run := range runs {
		if run.err != nil {
			return run
		}
	}
	of := func(figure func(sample) float64) float64 {
		var figures []float64
		for _, run := range runs {
			figures = append(figures, figure(run.sample))
		}
		return middle(figures)
	}
	return outcome{sample: sample{
		Events:     runs[0].sample.Events,
		Seconds:    of(func(s sample) float64 { return s.Seconds }),
		CPUSeconds: of(func(s sample) float64 { return s.CPUSeconds }),
		PeakMiB:    of(func(s sample) float64 { return s.PeakMiB }),
	}}
}

func middle(figures []float64) float64 {
	slices.Sort(figures)
	return (figures[(len(figures)-1)/2] + figures[len(figures)/2]) / 2
}

// checkCoverage names each kind, step, decoder and encoder of the build that has no path.
func (b *bench) checkCoverage(t rig.T) error {
	var wanted []string
	for line := range strings.Lines(string(rig.Output(t, b.binary, "kinds"))) {
		if words := strings.Fields(line); len(words) > 1 && slices.Contains([]string{"source", "sink", "step"}, words[0]) {
			wanted = append(wanted, words[0]+" "+words[1])
		}
	}
	for role, config := range map[string]reflect.Type{"decoder": reflect.TypeFor[codec.DecoderConfig](), "encoder": reflect.TypeFor[codec.EncoderConfig]()} {
		key, _ := config.FieldByName("Type")
		for name := range strings.SplitSeq(key.Tag.Get("enum"), ",") {
			wanted = append(wanted, role+" "+name)
		}
	}
	covered := map[string]bool{}
	for _, g := range groups() {
		for _, p := range g.paths {
			covered[g.name+" "+strings.TrimSuffix(strings.Fields(p.name)[0], ",")] = true
		}
	}
	var missing []error
	for _, name := range wanted {
		if !covered[name] {
			missing = append(missing, fmt.Errorf("the %s has no path in the benchmark", name))
		}
	}
	return errors.Join(missing...)
}
