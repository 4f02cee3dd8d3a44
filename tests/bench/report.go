package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/outfall/outfall/tests/rig"
)

// results is the file that a run leaves. The tables and the chart are made from it alone.
type results struct {
	Version int      `json:"version"`
	Setting []string `json:"setting"`
	Rows    []result `json:"rows"`
	// Scenarios holds the Markdown of each.
	Scenarios []printedScenario `json:"scenarios"`
}

type printedScenario struct {
	Name     string `json:"name"`
	Markdown string `json:"markdown"`
}

// result is a path with one shape of event, and its baseline. A run that failed has no events.
type result struct {
	Group    string `json:"group"`
	Path     string `json:"path"`
	Shape    string `json:"shape"`
	Paced    bool   `json:"paced,omitempty"`
	Own      sample `json:"outfall"`
	Baseline string `json:"baseline"`
	Other    sample `json:"of_baseline"`
	Failure  string `json:"failure,omitempty"`
}

func (r result) name() string { return r.Group + " " + r.Path + ", " + r.Shape }

// In both ratios, above 1 is better than the baseline.
func (r result) rateRatio() float64 { return r.Own.rate() / r.Other.rate() }
func (r result) cpuRatio() float64  { return r.Other.cpuNanos() / r.Own.cpuNanos() }

func (r result) String() string {
	if r.Failure != "" {
		return r.name() + ": FAILED: " + r.Failure
	}
	return fmt.Sprintf("%s: %s events/s, %s ns of CPU each, %.0f MiB; by CPU %s %s",
		r.name(), rounded(r.Own.rate()), rounded(r.Own.cpuNanos()), r.Own.PeakMiB, times(r.cpuRatio()), r.Baseline)
}

func loadResults(t rig.T, file string) (r results) {
	text, err := os.ReadFile(file)
	rig.Must(t, err)
	rig.Must(t, json.Unmarshal(text, &r))
	return r
}

func (r *results) save(t rig.T, file string) {
	r.Version = 1
	text, err := json.MarshalIndent(r, "", " ")
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(file, append(text, '\n'), 0o644))
}

// replace puts an item in the place of the one with its name, or else at the end.
func replace[T any](items []T, item T, name func(T) string) []T {
	if i := slices.IndexFunc(items, func(other T) bool { return name(other) == name(item) }); i >= 0 {
		return slices.Replace(items, i, i+1, item)
	}
	return append(items, item)
}

func (r *results) put(row result) { r.Rows = replace(r.Rows, row, result.name) }

func (r *results) putScenario(name, markdown string) {
	r.Scenarios = replace(r.Scenarios, printedScenario{name, markdown}, func(s printedScenario) string { return s.Name })
}

func (r *results) find(group, path, shape string) (result, bool) {
	i := slices.IndexFunc(r.Rows, func(row result) bool { return row.Group == group && row.Path == path && row.Shape == shape })
	if i < 0 {
		return result{}, false
	}
	return r.Rows[i], true
}

// rounded keeps three digits, which is more than two runs agree on.
func rounded(figure float64) string {
	if figure < 10 {
		return format(figure, 1)
	}
	unit := max(1, math.Pow(10, math.Floor(math.Log10(figure))-2))
	return format(math.Round(figure/unit)*unit, 0)
}

func times(ratio float64) string {
	if ratio >= 10 {
		return rounded(ratio) + "×"
	}
	return format(ratio, 2) + "×"
}

func tableRow(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// tableHead sets all but the first few columns to the right.
func tableHead(left int, titles ...string) string {
	return "\n" + tableRow(titles...) + "|" + strings.Repeat("---|", left) + strings.Repeat("--:|", len(titles)-left) + "\n"
}

func (r *results) printSetting() {
	for _, line := range r.Setting {
		fmt.Println("-", line)
	}
}

func (r *results) print() {
	r.printSetting()
	for _, g := range groups() {
		r.printGroup(g)
	}
	for _, s := range r.Scenarios {
		fmt.Printf("\n## %s\n\n%s", s.Name, s.Markdown)
	}
	if ranked := r.ranked(); len(ranked) > 0 {
		fmt.Print("\n## Ranking\n\nBy CPU time for an event against the baseline's, the worst first.\n",
			tableHead(2, "Path", "Baseline", "By CPU", "By rate", "CPU ns/event", "Baseline's", "Peak MiB"))
		for _, row := range ranked {
			fmt.Print(tableRow(row.name(), row.Baseline, times(row.cpuRatio()), row.byRate(), rounded(row.Own.cpuNanos()), rounded(row.Other.cpuNanos()), format(row.Own.PeakMiB, 0)))
		}
	}
	r.printFailures()
}

func (r result) byRate() string {
	if r.Paced {
		return "paced"
	}
	return times(r.rateRatio())
}

// printGroup gives each path a line: its first shape in full, and the ratios of the others.
func (r *results) printGroup(g group) {
	var rows []result
	var shapes []string
	for _, row := range r.Rows {
		if row.Group != g.name {
			continue
		}
		if !slices.ContainsFunc(rows, func(first result) bool { return first.Path == row.Path }) {
			rows = append(rows, row)
		} else if !slices.Contains(shapes, row.Shape) {
			shapes = append(shapes, row.Shape)
		}
	}
	if len(rows) == 0 {
		return
	}
	titles := []string{"Path", "Baseline", "Events/s", "Baseline's", "Ratio", "CPU ns/event", "By CPU", "Peak MiB", "Baseline's"}
	if len(shapes) > 0 {
		g.method += " The last columns give the ratio by CPU time for other events."
	}
	fmt.Print("\n## ", g.title, "\n\n", g.method, "\n", tableHead(2, append(titles, shapes...)...))
	for _, row := range rows {
		cells := []string{row.Path, row.Baseline, "failed", "", "", "", "", "", ""}
		if row.Shape != ordinary.name {
			cells[0] += " (" + row.Shape + ")"
		}
		if row.Own.Events > 0 {
			cells[2], cells[3], cells[5], cells[7] = rounded(row.Own.rate()), "failed", rounded(row.Own.cpuNanos()), format(row.Own.PeakMiB, 0)
		}
		if row.Failure == "" {
			cells[3], cells[4], cells[6], cells[8] = rounded(row.Other.rate()), row.byRate(), times(row.cpuRatio()), format(row.Other.PeakMiB, 0)
		}
		for _, shape := range shapes {
			switch other, ok := r.find(g.name, row.Path, shape); {
			case !ok || shape == row.Shape:
				cells = append(cells, "")
			case other.Failure != "":
				cells = append(cells, "failed")
			default:
				cells = append(cells, times(other.cpuRatio()))
			}
		}
		fmt.Print(tableRow(cells...))
	}
}

// ranked gives the rows that did not fail, the worst by CPU time first.
func (r *results) ranked() []result {
	rows := slices.DeleteFunc(slices.Clone(r.Rows), func(row result) bool { return row.Failure != "" })
	slices.SortStableFunc(rows, func(a, b result) int { return cmp.Compare(a.cpuRatio(), b.cpuRatio()) })
	return rows
}

func (r *results) printGrowth() {
	r.printSetting()
	fmt.Print("\n## At ten times the size\n\nHow much each figure grew, with the most CPU time for an event first. Bold is CPU time that grew half as fast again as the job, or memory that doubled. Two runs share the machine, so the clock says less than CPU time.\n",
		tableHead(1, "Path", "Events", "Job", "CPU time", "Time", "Memory", "Peak MiB"))
	marked := func(growth, limit float64) string {
		if growth > limit {
			return "**" + format(growth, 1) + "×**"
		}
		return format(growth, 1) + "×"
	}
	for _, row := range r.ranked() {
		job := float64(row.Own.Events) / float64(row.Other.Events)
		fmt.Print(tableRow(row.name(), format(float64(row.Own.Events), 0), format(job, 1)+"×", marked(row.Own.CPUSeconds/row.Other.CPUSeconds, 1.5*job),
			format(row.Own.Seconds/row.Other.Seconds, 1)+"×", marked(row.Own.PeakMiB/row.Other.PeakMiB, 2), format(row.Own.PeakMiB, 0)))
	}
	r.printFailures()
}

func (r *results) printFailures() {
	heading := "\n## Failed\n\n"
	for _, row := range r.Rows {
		if row.Failure != "" {
			cause, _, _ := strings.Cut(row.Failure, "\n")
			fmt.Printf("%s- %s: %s\n", heading, row.name(), cause)
			heading = ""
		}
	}
}
