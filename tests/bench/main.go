// Command bench measures the built daemon from outside. It prints Markdown, and
// writes a file of results and a chart.
//
// A path is one way through the daemon, run with several shapes of events beside
// a baseline; paths.go lists them. A scenario is a table of its own, for what is
// no rate. The daemon has one core to itself, and senders and servers share
// another. A run that loses or alters an event fails, and the others go on.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/outfall/outfall/tests/rig"
)

// usualEvents is the default of -events, for which the paths' sizes are given.
const usualEvents = 5_000_000

// bench holds what all runs share.
type bench struct {
	events, runs, headlineRuns, cores int
	seed                              uint64
	limit                             time.Duration
	tenfold, profile, update          bool
	dir, out, corpusPath              string
	binary, slim, vlagent             string
	chosen, chosenShapes              *regexp.Regexp

	corpus *rig.Corpus
	launch rig.Launch
	cpus   cpus
	// setting describes the machine and the programs.
	setting []string
	// scratch lasts for the whole run, and holds the backlogs.
	scratch   string
	corpora   map[*shape]*rig.Corpus
	backlogs  map[load]backlog
	baselines map[baselineKey]outcome
}

func main() {
	playNATSClient()
	b := bench{corpora: map[*shape]*rig.Corpus{}, backlogs: map[load]backlog{}, baselines: map[baselineKey]outcome{}}
	picked := flag.String("scenarios", "", "`patterns`, with commas between, for the starts of the names to run, such as headline,sink kafka,idle")
	shapes := flag.String("shapes", "", "the same `patterns` for shapes of events, such as tiny,ordinary")
	list := flag.Bool("list", false, "print the names, and run nothing")
	flag.BoolVar(&b.tenfold, "tenfold", false, "run each path on one core at its size and at ten times that, two at a time, and report how time and memory grew")
	flag.BoolVar(&b.update, "update", false, "keep those results of the last run that this one does not replace; with -scenarios none, only print and draw them")
	flag.BoolVar(&b.profile, "profile", false, "print where each run's time went; it needs perf, and a -binary with symbols")
	flag.IntVar(&b.runs, "runs", 1, "runs of each row; the median counts")
	flag.IntVar(&b.headlineRuns, "headline-runs", 3, "the least runs of each row of the headline")
	flag.IntVar(&b.cores, "cores", 1, "the daemon's cores, 1 or 2, where a row does not say")
	flag.IntVar(&b.events, "events", usualEvents, "events in the bulk load; every other size is in proportion")
	flag.DurationVar(&b.limit, "limit", 45*time.Second, "the time after which a run has failed; a tenfold one gets three times as long")
	flag.Uint64Var(&b.seed, "seed", 1, "the seed of the made-up events")
	flag.StringVar(&b.corpusPath, "corpus", "", "a `file` of JSON objects, one a line, in place of the made-up readings")
	flag.StringVar(&b.dir, "dir", filepath.Join("bin", "bench"), "a `directory` on the disk to measure")
	flag.StringVar(&b.out, "out", filepath.Join("bin", "bench"), "the `directory` for results.json or tenfold.json, and headline.svg")
	flag.StringVar(&b.binary, "binary", "", "an outfall `binary` to measure in place of a new build")
	flag.StringVar(&b.slim, "slim", "", "with -binary: its slim `binary`")
	flag.Func("env", "`NAME=VALUE` to add to the environment that the daemons inherit; may be repeated", func(pair string) error {
		b.launch.Env = append(b.launch.Env, pair)
		return nil
	})
	flag.Parse()
	if *list {
		listNames()
		return
	}
	rig.Run("", func(t rig.T) {
		if flag.NArg() > 0 || min(b.runs, b.headlineRuns, b.events, b.cores) < 1 || b.cores > 2 {
			t.Fatalf("the benchmark takes only flags, counts above zero, and one core or two")
		}
		b.chosen, b.chosenShapes = starts(t, *picked), starts(t, *shapes)
		b.prepare(t)
		b.run(t)
	})
}

func starts(t rig.T, patterns string) *regexp.Regexp {
	compiled, err := regexp.Compile("^(" + strings.ReplaceAll(patterns, ",", "|") + ")")
	rig.Must(t, err)
	return compiled
}

func listNames() {
	for _, g := range groups() {
		for _, p := range g.paths {
			fmt.Println(g.name, p.name)
		}
	}
	for _, s := range registered {
		if s.long {
			s.name += " (long, so only if it is named)"
		}
		fmt.Println(s.name)
	}
}

// run saves the results after every row, so that an interrupted run leaves them.
func (b *bench) run(t rig.T) {
	began, file := time.Now(), filepath.Join(b.out, "results.json")
	if b.tenfold {
		file = filepath.Join(b.out, "tenfold.json")
	}
	var r results
	if b.update {
		r = loadResults(t, file)
	}
	var failures []error
	record := func(row result) {
		fmt.Fprintf(os.Stderr, "%4.0f s  %s\n", time.Since(began).Seconds(), row)
		if row.Failure != "" {
			failures = append(failures, fmt.Errorf("%s: %s", row.name(), row.Failure))
		}
		r.Setting = b.setting
		r.put(row)
		r.save(t, file)
	}
	if b.tenfold {
		for row := range b.measureInTwoLanes() {
			record(row)
		}
	} else {
		b.measureAll(groups(), record)
	}
	for _, s := range registered {
		if !b.tenfold && b.chosen.MatchString(s.name) && (!s.long || !b.chosen.MatchString("")) {
			text, err := s.markdown(b)
			fmt.Fprintf(os.Stderr, "%4.0f s  %s\n", time.Since(began).Seconds(), s.name)
			failures = append(failures, err)
			r.putScenario(s.name, text)
			r.save(t, file)
		}
	}
	if len(r.Rows)+len(r.Scenarios) == 0 {
		t.Fatalf("nothing has such a name; -list prints them")
	}
	if b.tenfold {
		r.printGrowth()
	} else {
		r.print()
		if chart := r.chart(); chart != nil {
			rig.Must(t, os.WriteFile(filepath.Join(b.out, "headline.svg"), chart, 0o644))
		}
	}
	rig.Must(t, errors.Join(append(failures, b.checkCoverage(t))...))
}

// try makes one run, and gives up the goroutine if the benchmark was interrupted.
func (b *bench) try(limit time.Duration, body func(rig.T)) error {
	err := rig.Try(b.scratch, limit, body)
	if errors.Is(err, rig.ErrInterrupted) {
		select {}
	}
	return err
}

func (b *bench) prepare(t rig.T) {
	var err error
	b.dir, err = filepath.Abs(b.dir)
	rig.Must(t, errors.Join(err, os.MkdirAll(b.dir, 0o755), os.MkdirAll(b.out, 0o755)))
	if kind := fileSystem(t, b.dir); kind == "tmpfs" || kind == "ramfs" {
		t.Fatalf("%s is in memory, where an fsync costs nothing; name a disk with -dir", b.dir)
	}
	b.scratch, err = os.MkdirTemp(b.dir, "run-")
	rig.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(b.scratch) })

	b.build(t)
	if b.corpusPath == "" {
		b.corpus = b.corpusOf(madeUp)
	} else {
		lines, err := os.ReadFile(b.corpusPath)
		rig.Must(t, err)
		if b.corpus, err = rig.NewCorpus(lines); err != nil {
			t.Fatalf("%s: %v", b.corpusPath, err)
		}
	}
	b.cpus = findCPUs(t)
	b.useCores(t, b.cores)
	b.setting = b.describe(t)
}

func (b *bench) describe(t rig.T) []string {
	events := fmt.Sprintf("made up, from the seed %d", b.seed)
	if b.corpusPath != "" {
		events = filepath.Base(b.corpusPath)
	}
	lines := []string{
		"Machine: " + machine(t, b.dir),
		"Outfall: " + strings.Fields(string(rig.Output(t, b.binary, "version")))[1] + ", with default settings, so it acknowledges after the fsync",
		"vlagent: " + vlagentVersion(b.vlagent) + "; it acknowledges from memory and compresses what it sends",
		fmt.Sprintf("Ordinary events: %s, %.0f bytes each", events, b.corpus.MeanBytes()),
		fmt.Sprintf("Runs: %d a row, and %d in the headline; the median counts", b.runs, max(b.runs, b.headlineRuns)),
	}
	if len(b.launch.Env) > 0 {
		lines = append(lines, "Environment: `"+strings.Join(b.launch.Env, " ")+"`")
	}
	return lines
}
