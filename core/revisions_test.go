package core_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/outfall/outfall/tests/rig"
)

func BenchmarkDeployOfOneSinkInAThousand(b *testing.B) {
	n, version := start(b, "sources: [{id: in, kind: probe}]\nsinks: [{id: own, kind: probe}]"), 0
	var others strings.Builder
	for i := range 997 {
		fmt.Fprintf(&others, `,{"id":"s%d","kind":"probe","config":{"batch_size":"64KiB"}}`, i)
	}
	deploy := func() (started int) {
		version++
		result, err := n.DeployBundle(fmt.Appendf(nil, `{"sinks":[{"id":"one","kind":"probe","config":{"version":%d}}%s]}`, version, &others), "api", "")
		rig.Must(b, err)
		return len(result.Started)
	}
	deploy()
	b.ReportAllocs()
	for b.Loop() {
		if started := deploy(); started != 1 {
			b.Fatalf("%d sinks restarted", started)
		}
	}
}
