//go:build interop

package system

import (
	"testing"

	"github.com/outfall/outfall/tests/rig"
)

const clockConfig = `
sources: [{id: in, kind: http, config: {listen: "127.0.0.1:8080"}}]
tasks: [{id: count, sink_streams: [counts], steps: [{window: {size: 2s, grace: 0s, idle_close: 3s, fields: [n], aggregates: [count]}}]}]
sinks:
  - {id: local, kind: file, config: {path: ` + localPath + `, encoder: {metadata: [time, attributes]}}}
  - {id: counts, kind: file, stream: counts, config: {path: ` + localPath + `.counts}}
  - {id: table, kind: parquet, config: {dir: /var/lib/outfall/table, max_buffer_age: 1s}}`

// TestFullClock steps a real clock under the service: from 1970, where it is killed
// once, to a later day, and back an hour.
func TestFullClock(t *testing.T) {
	files := t.TempDir()
	run(t, `cp "$1" "$2/outfall" && cp -r configs/systemd "$2"`, rig.Binary(t), files)
	g := newGuest(t, files)
	g.write(configPath, clockConfig)
	const post = `curl -fsS -d '{"n":1}' http://127.0.0.1:8080/ingest`
	g.run(`install /opt/outfall /usr/bin; systemd-sysusers /opt/systemd/sysusers.conf; cp /opt/systemd/*.service /etc/systemd/system
		date -u -s '1970-01-01 01:00'; systemctl daemon-reload; systemctl start outfall; ` + post + `
		kill -9 $(systemctl show outfall --value -p MainPID); systemctl restart outfall; ` + post)
	wantText(t, g.run(`outfall status || true`), "the clock is plainly wrong", "waiting")
	g.refuse(`[ -s ` + localPath + ` ]`)

	g.run(`date -u -s '2031-05-06 12:00'; ` + post)
	g.await(`[ $(wc -l <` + localPath + `) = 3 ]`)
	g.want(`grep -c '^{"_time":"2031-05-06T\(11:5\|12:0\)[^"]*","n":1}$' `+localPath, "3")
	counted := func(events string) {
		g.await(`[ $(( $(grep -o '"n_count":[0-9]*' ` + localPath + `.counts | cut -d : -f 2 | paste -sd +) )) -ge ` + events + ` ]`)
	}
	counted("3")
	g.want(`ls /var/lib/outfall/table`, "date=2031-05-06")

	g.run(`date -u -s '1 hour ago'; for i in $(seq 15); do ` + post + `; sleep 1; done`)
	g.await(`[ $(wc -l <` + localPath + `) = 18 ]`)
	g.await(`grep -q '"time":"2031-05-06T11:0' ` + localPath + `.counts`)
	g.await(`curl -fsS http://127.0.0.1:9464/metrics | grep -x 'outfall_sink_delivered_events_total{sink="table",stream="default"} 18'`)
	g.want(`curl -fsS http://127.0.0.1:9464/metrics | grep -c '^outfall_\(sink_dropped_events\|stream_segment_trims\)_total.* [1-9]' || true`, "0")
	wantText(t, g.run(`outfall status || true`), "clock: unsynchronised, set forward by")

	// This is adjtimex, clearing the error and the status as a time daemon does. The unit must let the node see it.
	g.run(`perl -e 'my $timex = pack "L x204", 0x14; exit(syscall(159, $timex) < 0)'`)
	g.await(`curl -fsS http://127.0.0.1:9464/metrics | grep -x 'outfall_clock_state{state="synchronised"} 1'`)
}
