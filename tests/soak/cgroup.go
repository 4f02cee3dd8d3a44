package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/outfall/outfall/tests/rig"
)

// cgroup caps the memory of the processes in it, page cache included.
type cgroup struct {
	t rig.T
	// events is the file that counts the kernel's kills.
	dir, events string
}

// newCgroup makes a group that lasts until t ends. In version 1 it lies within
// the caller's own; in version 2, where a group with processes has no children
// with limits, beside it.
func newCgroup(t rig.T, bytes int) *cgroup {
	own, err := os.ReadFile("/proc/self/cgroup")
	rig.Must(t, err)
	var parent, limit, swap, events string
	if v1 := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindSubmatch(own); v1 != nil {
		parent, limit, swap, events = "memory"+string(v1[1]), "memory.limit_in_bytes", "memory.swappiness", "memory.oom_control"
	} else if v2 := regexp.MustCompile(`(?m)^0::(.*)$`).FindSubmatch(own); v2 != nil {
		parent, limit, swap, events = filepath.Dir(string(v2[1])), "memory.max", "memory.swap.max", "memory.events"
	} else {
		t.Fatalf("the kernel has no memory cgroup")
	}
	dir, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup", parent), "outfall-soak-")
	rig.Must(t, err)
	t.Cleanup(func() {
		if err := os.Remove(dir); err != nil {
			t.Logf("%v", err)
		}
	})
	rig.Must(t, os.WriteFile(filepath.Join(dir, limit), []byte(strconv.Itoa(bytes)), 0))
	_ = os.WriteFile(filepath.Join(dir, swap), []byte("0"), 0) // a kernel without swap has no such file
	return &cgroup{t, dir, filepath.Join(dir, events)}
}

// wrapper starts a program within the group.
func (c *cgroup) wrapper() []string {
	return []string{"sh", "-c", `echo $$ > "$0/cgroup.procs" && exec "$@"`, c.dir}
}

func (c *cgroup) oomKills() int {
	text, err := os.ReadFile(c.events)
	rig.Must(c.t, err)
	count := regexp.MustCompile(`(?m)^oom_kill (\d+)$`).FindSubmatch(text)
	if count == nil {
		c.t.Fatalf("%s does not count kills", c.events)
	}
	kills, err := strconv.Atoi(string(count[1]))
	rig.Must(c.t, err)
	return kills
}
