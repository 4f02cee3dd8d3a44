package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/outfall/outfall/tests/lake"
	"github.com/outfall/outfall/tests/rig"
)

// A row is an event as a destination holds it. Prometheus has no ID.
type row struct {
	ID, Origin string
	N          int64
}

// drain waits until all that the sources took is through, and gives the last scrape.
func drain(s *site) (m rig.Metrics) {
	// The source may be waiting to connect again, with the broker holding the rest.
	patiently(s, "the last MQTT message to reach Prometheus", func() bool {
		return len(s.prometheus.Query(fmt.Sprintf(`max_over_time(n{origin="mqtt"}[30d]) == %d`, firstSeq+s.mqtt.Issued()-1))) > 0
	})
	patiently(s, "every window to close, and every sink to drain", func() bool {
		m = s.node.Metrics()
		return m.Sum("outfall_sink_lag_events")+m.Sum("outfall_task_lag_events") == 0 &&
			windowed(s)+m.Sum("outfall_task_dead_letters") >= m.Sum("outfall_task_in_events_total")
	})
	s.node.AwaitDrained("shipped")
	m = s.node.Metrics()
	s.node.Stop()
	return m
}

// patiently allows for a request that hangs until the sink's timeout, and the backoff after it.
func patiently(s *site, what string, done func() bool) {
	for range 1200 {
		if s.wantAlive(); done() {
			return
		}
		time.Sleep(2 * tick)
	}
	s.t.Fatalf("waited in vain for %s:\n%s", what, s.node.Command("status").Expect(0).Stdout())
}

// windowed is how many events the closed windows have counted.
func windowed(s *site) (events int64) {
	for line := range bytes.Lines(s.node.Read("windows.jsonl")) {
		var window struct {
			Count int64 `json:"n_count"`
		}
		if json.Unmarshal(line, &window) == nil { // the last may be half written
			events += window.Count
		}
	}
	return events
}

func parquetRows(s *site, dir string) (rows []row) {
	sql := "SELECT _id AS id, coalesce(origin, 'modbus') AS origin, coalesce(seq, _time_ns // 1000000) AS n FROM " + lake.Folder(dir)
	for line := range bytes.Lines(lake.DuckDB(s.t, sql)) {
		var r row
		rig.Must(s.t, json.Unmarshal(line, &r))
		rows = append(rows, r)
	}
	return rows
}

func kafkaRows(s *site) (rows []row) {
	for _, record := range s.kafka.Records(kafkaTopic) {
		event := struct {
			Origin string
			Seq    int64
		}{"modbus", record.Timestamp.UnixMilli()}
		rig.Must(s.t, json.Unmarshal(record.Value, &event))
		if ledger := s.ledgers()[event.Origin]; ledger != nil && string(ledger.Corpus.Append(nil, int(event.Seq-firstSeq), 1)) != string(record.Value)+"\n" {
			s.t.Fatalf("Kafka holds an event that was not sent: %s", record.Value)
		}
		r := row{Origin: event.Origin, N: event.Seq}
		for _, header := range record.Headers {
			if header.Key == "Outfall-Id" {
				r.ID = string(header.Value)
			}
		}
		rows = append(rows, r)
	}
	return rows
}

func prometheusRows(s *site) (rows []row) {
	for _, series := range s.prometheus.Query("n[30d]") {
		for _, sample := range series.Values {
			n, err := strconv.ParseFloat(strings.Trim(string(sample[1]), `"`), 64)
			rig.Must(s.t, err)
			rows = append(rows, row{Origin: series.Metric["origin"], N: int64(n)})
		}
	}
	return rows
}

func (s *site) ledgers() map[string]*rig.Ledger {
	return map[string]*rig.Ledger{"http": s.http, "mqtt": s.mqtt}
}

// missing counts the acknowledged events that rows lack, and the rows that nobody sent.
func missing(s *site, rows []row) (lost, strange int) {
	for origin, ledger := range s.ledgers() {
		tally := rig.Tally{Ledger: ledger, Rewritten: true}
		for _, r := range rows {
			if r.Origin == origin {
				tally.Add(fmt.Appendf(nil, `{"seq":%d}`+"\n", r.N))
			}
		}
		counts := tally.Counts()
		lost, strange = lost+counts.Lost, strange+counts.Altered
	}
	return lost, strange
}

// readBack compares what each destination holds with what was acknowledged, with
// what its sink has counted, and with the others, which alone can show a lost poll.
func readBack(s *site) (problems []string) {
	want := func(holds bool, format string, args ...any) {
		if !holds {
			problems = append(problems, fmt.Sprintf(format, args...))
		}
	}
	m := drain(s)
	stored := m.Sum("outfall_task_in_events_total")
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\nAcknowledged: %d events over HTTP, %d over MQTT. Stored, with polls and the broker's repeats: %d.\n", s.http.Acknowledged(), s.mqtt.Acknowledged(), stored)
	fmt.Fprintln(table, "SINK\tDELIVERED\tREAD BACK\tREPEATS\tPOLLS\tMISSING")
	var first map[row]bool
	for _, d := range []struct {
		sink      string
		rows      []row
		mayRepeat bool
	}{
		{"kafka", kafkaRows(s), true},
		{"bucket", parquetRows(s, s.store.Download("bucket/")), false},
		{"lake", parquetRows(s, filepath.Join(s.node.Dir, "lake")), false},
		{"spool", parquetRows(s, s.store.Download("shipped/")), false},
		{"prometheus", prometheusRows(s), true},
	} {
		distinct, events, polls := map[row]bool{}, map[row]bool{}, 0
		for _, r := range d.rows {
			if distinct[r], r.ID = true, ""; !events[r] && r.Origin == "modbus" {
				polls++
			}
			events[r] = true
		}
		if first == nil {
			first = events
		}
		delivered, repeats := m.Sum("outfall_sink_delivered_events_total", "sink="+d.sink), len(d.rows)-len(distinct)
		lost, strange := missing(s, d.rows)
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\n", d.sink, delivered, len(distinct), repeats, polls, lost)
		want(lost+strange == 0, "%s lacks %d acknowledged events, and has %d that were not sent", d.sink, lost, strange)
		want(delivered == stored, "%s counts %d events as delivered, of %d", d.sink, delivered, stored)
		// Prometheus merges a message that the broker sent twice.
		want(d.sink == "prometheus" || int64(len(distinct)) == stored, "%s holds %d events, of %d", d.sink, len(distinct), stored)
		want(d.mayRepeat || repeats == 0, "%s is exactly once, but has %d repeats", d.sink, repeats)
		want(polls > 0 && maps.Equal(events, first), "%s has no polls, or other events than Kafka", d.sink)
	}
	rig.Must(s.t, table.Flush())

	counted, late := windowed(s), m.Sum("outfall_task_dead_letters")
	fmt.Printf("The task's windows count %d events, and %d came too late.\n", counted, late)
	want(counted+late == stored && late <= stored/1000, "the windows count %d events and %d came too late, of %d", counted, late, stored)
	for _, name := range []string{"outfall_sink_dead_letter_events_total", "outfall_sink_dropped_events_total", "outfall_task_dropped_events_total", "outfall_source_dropped_events_total"} {
		want(m.Sum(name) == 0, "%s is %d", name, m.Sum(name))
	}
	want(!slices.ContainsFunc(slices.Collect(maps.Keys(rig.Files(s.t, s.spool()))), func(name string) bool { return strings.HasSuffix(name, ".parquet") }),
		"files that were shipped are still in the spool")
	return problems
}
