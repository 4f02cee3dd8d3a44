package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/outfall/outfall/tests/rig"
)

// A resource is something that the node could leak.
type resource struct {
	name string
	// allowed is how much its level may rise over the calm stretch.
	allowed int64
	read    func(*site, rig.Metrics) int64
}

func metric(name string, unit int64) func(*site, rig.Metrics) int64 {
	return func(_ *site, m rig.Metrics) int64 { return m.Sum(name) / unit }
}

var resources = [...]resource{
	{"resident KiB", 10 << 10, metric("process_resident_memory_bytes", 1<<10)},
	{"heap KiB", 4 << 10, metric("go_memstats_heap_alloc_bytes", 1<<10)},
	{"goroutines", 8, metric("go_goroutines", 1)},
	{"open files", 5, metric("process_open_fds", 1)},
	// The logs keep history up to their limits by design, and are held to those instead.
	{"disk KiB besides logs", 1 << 10, func(s *site, m rig.Metrics) int64 {
		return (rig.DiskBytes(s.t, s.node.DataDir) + rig.DiskBytes(s.t, s.spool()) - m.Sum("outfall_stream_disk_bytes")) >> 10
	}},
}

// usage is what the node has used, sample by sample.
type usage struct {
	last, peak [len(resources)]int64
	calm       [len(resources)][]int64
	largestLog int64
}

func (u *usage) sample(s *site, calm bool) {
	m := s.node.Metrics()
	for i, r := range resources {
		u.last[i] = r.read(s, m)
		if u.peak[i] = max(u.peak[i], u.last[i]); calm {
			u.calm[i] = append(u.calm[i], u.last[i])
		}
	}
	for _, stream := range []string{"raw", "clean", "windows"} {
		u.largestLog = max(u.largestLog, m.Sum("outfall_stream_disk_bytes", "stream="+stream))
	}
}

func (u *usage) String() string {
	var parts []string
	for i, r := range resources {
		parts = append(parts, fmt.Sprint(u.last[i], " ", r.name))
	}
	return strings.Join(parts, ", ")
}

// level is the lower quartile. Outages and garbage raise a resource for a
// while, but only a leak raises its floor.
func level(samples []int64) int64 { return slices.Sorted(slices.Values(samples))[len(samples)/4] }

// report compares the second quarter of the calm stretch with the last; in the
// first the process warms up.
func (u *usage) report(s *site) (problems []string) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nRESOURCE\tEARLY\tLATE\tMAY RISE BY\tPEAK")
	for i, r := range resources {
		quarter := len(u.calm[i]) / 4
		if quarter < 4 {
			return []string{"the run was too short or too slow to sample"}
		}
		early, late := level(u.calm[i][quarter:2*quarter]), level(u.calm[i][3*quarter:])
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\n", r.name, early, late, r.allowed, u.peak[i])
		if early <= 0 || late > early+r.allowed {
			problems = append(problems, fmt.Sprintf("%s went from %d to %d", r.name, early, late))
		}
	}
	rig.Must(s.t, table.Flush())
	kills := s.cgroup.oomKills()
	fmt.Printf("The largest log had %d KiB of %d. Kills for lack of memory: %d.\n", u.largestLog>>10, logBytes>>10, kills)
	if kills > 0 || u.largestLog > logBytes+logBytes/8 {
		problems = append(problems, "the node passed the limit of its memory, or that of a log by more than a segment")
	}
	return problems
}
