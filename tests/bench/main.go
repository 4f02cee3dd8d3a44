// Command bench measures the built daemon from outside, beside vlagent where
// that is installed, and prints Markdown.
//
// The daemon under test has one core to itself and runs with its default
// settings. The senders and the receiver share another. A rate is distinct
// events delivered over the time from the first send to the last arrival, and
// memory is VmHWM. A run that loses or alters an event fails.
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/outfall/outfall/tests/rig"
)

// bench holds what all scenarios share.
type bench struct {
	events, requests, runs int
	backlogBytes           float64
	seed                   uint64
	dir, binary, vlagent   string
	corpusPath             string

	corpus *rig.Corpus
	launch rig.Launch
}

func main() {
	playNATSClient()
	scenarios = append(scenarios, registered...)
	var b bench
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	picked := flag.String("scenarios", strings.Join(names, ","), "the `scenarios` to run")
	peers := flag.Bool("peers", true, "run vlagent too, if it is installed")
	flag.IntVar(&b.runs, "runs", 1, "runs of each row; each figure is their median")
	flag.IntVar(&b.events, "events", 5_000_000, "events in a bulk load")
	flag.IntVar(&b.requests, "requests", 300_000, "requests in a load of single events")
	flag.Float64Var(&b.backlogBytes, "backlog", 2e9, "payload `bytes` of the large backlog; the small one is a hundredth")
	flag.Uint64Var(&b.seed, "seed", 1, "the seed of the made-up events")
	flag.StringVar(&b.corpusPath, "corpus", "", "a `file` of JSON objects, one a line, in place of the made-up telemetry")
	flag.StringVar(&b.dir, "dir", filepath.Join("bin", "bench"), "a `directory` on the disk to measure")
	flag.StringVar(&b.binary, "binary", "", "an outfall `binary` to measure in place of a new build")
	flag.Func("env", "`NAME=VALUE` to add to the environment that the daemons inherit; may be repeated", func(pair string) error {
		b.launch.Env = append(b.launch.Env, pair)
		return nil
	})
	flag.Parse()

	rig.Run("", func(t rig.T) {
		if flag.NArg() > 0 || min(b.runs, b.events, b.requests, int(b.backlogBytes)) < 1 {
			t.Fatalf("the benchmark takes only flags, and its counts must be above zero")
		}
		var chosen []scenario
		for name := range strings.SplitSeq(*picked, ",") {
			i := slices.Index(names, name)
			if i < 0 {
				t.Fatalf("no scenario %q; there are %s", name, strings.Join(names, ", "))
			}
			chosen = append(chosen, scenarios[i])
		}
		if *peers {
			b.vlagent = findVlagent()
		}
		b.prepare(t)
		b.describe(t, *peers)
		for _, s := range chosen {
			s.table(&b).print(&b, s.name)
		}
	})
}

func (b *bench) prepare(t rig.T) {
	if b.binary == "" {
		b.binary = rig.Binary(t)
	}
	for _, program := range []string{b.binary, b.vlagent} {
		if program != "" {
			uncache(t, program)
			rig.Output(t, program, "--help") // so that no run waits for the disk
		}
	}
	var err error
	b.dir, err = filepath.Abs(b.dir)
	rig.Must(t, err)
	rig.Must(t, os.MkdirAll(b.dir, 0o755))
	if kind := fileSystem(t, b.dir); kind == "tmpfs" || kind == "ramfs" {
		t.Fatalf("%s is in memory, where an fsync costs nothing; name a disk with -dir", b.dir)
	}
	if b.corpusPath == "" {
		b.corpus = rig.Telemetry(b.seed, 70_000)
	} else {
		lines, err := os.ReadFile(b.corpusPath)
		rig.Must(t, err)
		if b.corpus, err = rig.NewCorpus(lines); err != nil {
			t.Fatalf("%s: %v", b.corpusPath, err)
		}
	}
	b.launch.CPUs = new(unix.CPUSet)
	b.launch.CPUs.Set(takeOneCPU(t))
}

func (b *bench) describe(t rig.T, peers bool) {
	events := fmt.Sprintf("made-up telemetry, seed %d", b.seed)
	if b.corpusPath != "" {
		events = filepath.Base(b.corpusPath)
	}
	peer := "left out by -peers=false, so no row compares with it"
	switch {
	case b.vlagent != "":
		peer = vlagentVersion(b.vlagent) + "; it acknowledges from memory and compresses what it sends. " +
			"Its last batch waits up to a second, so in a short run compare the acknowledged rates too"
	case peers:
		peer = "**not installed**, so no row compares with it: `go install " + vlagentPackage + "`"
	}
	fmt.Printf("- Machine: %s\n", machine(t, b.dir))
	fmt.Printf("- Outfall: default settings, so it acknowledges after the fsync\n- vlagent: %s\n", peer)
	fmt.Printf("- Events: %s, %.0f bytes each\n- Runs: %d a row; each figure is their median\n", events, b.corpus.MeanBytes(), b.runs)
	if len(b.launch.Env) > 0 {
		fmt.Printf("- Environment: `%s`\n", strings.Join(b.launch.Env, " "))
	}
}
