//go:build interop

package manual

import (
	"flag"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/outfall/outfall/tests/rig"
)

func TestMain(m *testing.M) {
	if flag.Parse(); rig.Scale(true, false) {
		fmt.Println("The tests called TestFull… run only in make interop-full.")
		if err := flag.Set("test.skip", "^TestFull"); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// TestFullFirstExampleRunsAsWritten gets Outfall in each of the README's ways,
// from what is committed, and then types its first example.
func TestFullFirstExampleRunsAsWritten(t *testing.T) {
	readme := readPage(t, "README.md")
	build, example := readme.blocks[0], readme.blocks[2]
	clone, dist := t.TempDir(), t.TempDir()
	rig.Output(t, "git", "clone", "--quiet", top, clone)
	// The gateway has no network, so its modules are fetched here.
	rig.Output(t, "make", "-C", clone, "dist", "ARCHES="+runtime.GOARCH, "DIST="+dist)
	checkout, err := filepath.Abs(top)
	rig.Must(t, err)
	outside := fmt.Sprintf("mount -t tmpfs none %q; mount -t tmpfs none %q\n", checkout, clone)

	for _, way := range []struct{ name, dir, install string }{
		{"clone", clone, build.script()},
		{"deb", t.TempDir(), outside + fmt.Sprintf("apt-get install -y --no-install-recommends %q/outfall_*.deb\n", dist)},
		{"tarball", t.TempDir(), outside + fmt.Sprintf("tar -xf %q/outfall-[0-9]*.tar.gz; sudo outfall-*/install.sh\n", dist)},
	} {
		t.Run(way.name, func(t *testing.T) {
			writeNamedFiles(t, readme, way.dir)
			output := onGateway(t, way.dir, way.install+example.script()+
				`typed 'grep -q celsius events.jsonl'; typed 'outfall status -c node.yaml | grep -E "^cloud .* (retrying|degraded) "'`)
			if !strings.Contains(output, "archive") {
				t.Errorf("status showed no sink:\n%s", output)
			}
		})
	}
}
