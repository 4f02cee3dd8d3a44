//go:build interop

package console

import (
	"context"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/outfall/outfall/tests/rig"
)

// daemonVariable holds the daemon's path, once the tests are in their own network.
const daemonVariable = "OUTFALL_CONSOLE_DAEMON"

// chromium is the browser that all tests share, since it is slow to start.
var chromium context.Context

func TestMain(m *testing.M) {
	rig.Run("", func(t rig.T) {
		if os.Getenv(daemonVariable) == "" {
			isolate(t)
		}
		ctx, end := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
			chromedp.ExecPath("chromium"), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.WindowSize(1360, 900),
			chromedp.WSURLReadTimeout(2*rig.Patience), chromedp.Flag("no-proxy-server", true), chromedp.Flag("hide-scrollbars", true),
			chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("disable-component-update", true),
			// A window's own address bar is a web page too, and costs more than a test.
			chromedp.Flag("disable-features", "Translate,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,PreloadTopChromeWebUI"),
		)...)
		t.Cleanup(end)
		chromium, end = chromedp.NewContext(ctx)
		t.Cleanup(end)
		_, err := chromedp.Run(chromium, chromedp.Steps())
		rig.Must(t, err)
		m.Run()
		_ = chromedp.Cancel(chromium) // the cleanups end a browser that does not close
	})
}

// isolate builds the daemon, and starts the tests again in a network that has only
// loopback. There Chromium can reach nothing, whatever its version tries, and does
// not drop its requests when another program changes the host's interfaces.
func isolate(t rig.T) {
	self, err := os.Executable()
	rig.Must(t, err)
	unshare, err := exec.LookPath("unshare")
	rig.Must(t, err)
	// The rig builds the module that it finds itself in.
	rig.Must(t, os.Chdir("../.."))
	command := append([]string{"unshare", "--net", "sh", "-ec", `ip link set lo up; exec "$@"`, "sh", self}, os.Args[1:]...)
	rig.Must(t, syscall.Exec(unshare, command, append(os.Environ(), daemonVariable+"="+rig.Binary(t))))
}
