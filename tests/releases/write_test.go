package releases

import (
	"archive/zip"
	"bytes"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/outfall/outfall/tests/lake"
	"github.com/outfall/outfall/tests/rig"
)

var (
	release = flag.String("write", "", "first write testdata/`VERSION`.zip")
	binary  = flag.String("binary", "", "the daemon that writes it; by default this tree's")
)

// pinnedFile holds the key of the object that the node was trying to store.
const pinnedFile = "pinned.txt"

// nodeFile goes into the archive, so that a release's file has to keep working too.
const nodeFile = `node: { id: gw-17, data_dir: data, clock_wait: 0s, uplink: { bytes_per_day: 1GB } }
admin: { listen: "${env:ADMIN}" }
streams:
  - { id: default, wal: { sync_interval: 10ms } }
sources:
  - { id: in, kind: file, config: { paths: [/proc/self/cwd/in.jsonl], decoder: { time: { field: time } } } }
tasks:
  - id: hourly
    sink_streams: [hours]
    steps:
      - window: { size: 1h, idle_close: 1h, key: [device], fields: [seq], aggregates: [count, sum] }
sinks:
  - { id: cloud, kind: http_push, config: { url: "${env:CLOUD}", max_buffer_age: none } }
  - { id: held, kind: http_push, config: { url: "${env:HELD}", max_buffer_age: none } }
  - { id: hours, kind: file, stream: hours, config: { path: /proc/self/cwd/hours.jsonl } }
  - { id: files, kind: parquet, config: { dir: /proc/self/cwd/lake, max_buffer_age: 20ms } }
  - id: shipped
    kind: object_store
    config:
      <<: &store { bucket: ` + lake.Bucket + `, endpoint: "${env:STORE}", force_path_style: true, access_key_id: any, secret_access_key: any }
      from: files
      prefix: shipped
  - id: bucket
    kind: object_store
    config: { <<: *store, prefix: bucket, format: json_lines, compression: none, max_buffer_age: 20ms }
`

func writeArchive(t rig.T) {
	s := newSite(t)
	s.Binary = *binary
	s.Write(rig.NodeFile, []byte(nodeFile))
	s.held.Up()
	s.cloud.Serve(func(_ *http.Request, body []byte) int {
		if bytes.Contains(body, s.deadLetter()) {
			return http.StatusBadRequest
		}
		return http.StatusNoContent
	})
	s.feed()
	s.Start()
	s.awaitRead()
	for _, sink := range []string{"cloud", "held", "bucket", "files", "shipped"} {
		s.AwaitDrained(sink)
	}
	fillRegistry(s)

	s.Command("pause", "held").Expect(0)
	s.cloud.Down()
	var pinned atomic.Pointer[string]
	s.store.Set(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		if key := strings.TrimPrefix(r.URL.Path, "/"+lake.Bucket+"/"); strings.HasPrefix(key, "bucket/") {
			key, _, _ = strings.Cut(key, ".jsonl") // the sink also looks for compressed forms
			pinned.CompareAndSwap(nil, &key)
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	s.feed()
	rig.Await(t, "a range to be pinned", func() bool { return pinned.Load() != nil })
	s.feed()
	s.awaitRead()
	s.AwaitDrained("files")
	s.Stop()

	s.Write(pinnedFile, []byte(*pinned.Load()+".jsonl"))
	// The next start draws a new one.
	rig.Must(t, os.Remove(filepath.Join(s.DataDir, "admin.token")))
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	rig.Must(t, archive.AddFS(os.DirFS(s.Dir)))
	rig.Must(t, archive.Close())
	rig.Must(t, os.WriteFile(filepath.Join("testdata", *release+".zip"), packed.Bytes(), 0o644))
}
