package main

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/outfall/outfall/tests/rig"
)

const module = "github.com/outfall/outfall/"

// build makes the daemon as for a release, and the bare clients. They stay in
// the directory, so that the next run links only what has changed.
func (b *bench) build(t rig.T) {
	compile := func(output, tags, packages string) string {
		rig.Output(t, "env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-ldflags=-s -w", "-tags="+tags, "-o", output, module+packages)
		return output
	}
	if b.binary == "" {
		b.binary = compile(b.program("outfall"), "", "cmd/outfall")
		b.slim = compile(b.program("outfall-slim"), "slim", "cmd/outfall")
	}
	compile(b.program("")+"/", "", "tests/bench/bare...")
	b.vlagent = findVlagent()
	for _, program := range []string{b.binary, b.slim, b.vlagent} {
		if program != "" {
			uncache(t, program)
			rig.Output(t, program, "--help") // so that no run waits for the disk
		}
	}
}

func (b *bench) program(name string) string { return filepath.Join(b.dir, "programs", name) }

func (b *bench) slimBinary(t rig.T) string {
	if b.slim == "" {
		t.Fatalf("with -binary, name its slim build with -slim")
	}
	return b.slim
}

// uncache leaves a program on disk and not in the page cache, as after a boot.
// How a file came into the cache decides how much of it a fault maps.
func uncache(t rig.T, program string) {
	file, err := os.Open(program)
	rig.Must(t, err)
	defer file.Close()
	rig.Must(t, file.Sync())
	rig.Must(t, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}
