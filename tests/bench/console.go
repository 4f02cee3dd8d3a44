package main

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outfall/outfall/tests/rig"
)

var _ = register("console", (*bench).console)

// consoleRequests is what core/console/static/js asks while its live tail is
// open, which is its busiest screen, and how often.
var consoleRequests = map[string]time.Duration{
	"status": 2 * time.Second,
	"streams/default/events?follow=true&last=50&count=100": time.Second,
}

func (b *bench) console() table {
	watched := func(label string, consoles time.Duration) row {
		setUp := func(t rig.T, receivers ...*rig.Receiver) *daemon {
			node := b.node(t).Configure(rig.Config{Sinks: []string{rig.PushSink("out", receivers[0].URL)}})
			d := &daemon{url: node.URL()}
			d.start = func() {
				if d.Process = node.Start().Process; consoles > 0 {
					playConsole(t, node, consoles)
				}
			}
			return d
		}
		return row{label, func(t rig.T) []float64 { return flow(t, setUp, b.corpus, bulk(b.events), 1, 0) }}
	}
	return table{
		"The bulk load, beside the requests of a console whose live tail is open. One console costs less than runs differ, so the last row makes them 20 times as often.",
		flowColumns, []row{watched("no console", 0), watched("one console", 1), watched("20 consoles", 20)},
	}
}

// playConsole makes the console's requests, so many times as often, until t ends.
func playConsole(t rig.T, node *rig.Node, times time.Duration) {
	token, err := os.ReadFile(filepath.Join(node.DataDir, "admin.token"))
	rig.Must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var playing sync.WaitGroup
	var refused atomic.Value
	t.Cleanup(func() {
		cancel()
		if playing.Wait(); refused.Load() != nil {
			t.Fatalf("the node answered the console with %s", refused.Load())
		}
	})
	for path, every := range consoleRequests {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+node.Admin+"/api/v1/"+path, nil)
		rig.Must(t, err)
		request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
		playing.Go(func() {
			for tick := time.Tick(every / times); ctx.Err() == nil; {
				if response, err := http.DefaultClient.Do(request); err == nil {
					_, _ = io.Copy(io.Discard, response.Body) // it fails when the run ends
					_ = response.Body.Close()
					if response.StatusCode != http.StatusOK {
						refused.Store(response.Status)
					}
				}
				select {
				case <-tick:
				case <-ctx.Done():
				}
			}
		})
	}
}
