package main

import "github.com/outfall/outfall/tests/rig"

// shape is a kind of event. Its corpus is longer than a compressor looks back.
type shape struct {
	name     string
	generate func(seed uint64, count int) *rig.Corpus
	count    int
}

var (
	tiny = &shape{"tiny", rig.Tiny, 70_000}
	// ordinary is the corpus that the user names, or else madeUp.
	ordinary = &shape{name: "ordinary"}
	// madeUp never repeats a time with another value, as real readings may.
	madeUp   = &shape{"ordinary", rig.Telemetry, 70_000}
	large    = &shape{"256 KiB", func(seed uint64, count int) *rig.Corpus { return rig.Traces(seed, count, 256<<10) }, 48}
	noise    = &shape{"incompressible", rig.Noise, 12_000}
	waveform = &shape{"4 KiB", rig.Waveforms, 3000}
	wide     = &shape{"wide", rig.Wide, 6000}
	logLines = &shape{"logs", rig.Logs, 70_000}
	devices  = &shape{"100,000 keys", rig.Devices, 100_000}

	usualShapes = []*shape{ordinary, tiny, large, noise}
	// smallShapes fit a datagram.
	smallShapes  = []*shape{ordinary, tiny, noise}
	metricShapes = []*shape{madeUp, tiny, waveform, large, noise}
	// oneShape is for a path that brings its own events, or handles none.
	oneShape = []*shape{ordinary}
)

func (b *bench) corpusOf(s *shape) *rig.Corpus {
	if s == ordinary {
		return b.corpus
	}
	if b.corpora[s] == nil {
		b.corpora[s] = s.generate(b.seed, s.count)
	}
	return b.corpora[s]
}
