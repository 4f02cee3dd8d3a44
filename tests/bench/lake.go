package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/tests/lake"
	"github.com/outfall/outfall/tests/lake/chserver"
	"github.com/outfall/outfall/tests/rig"
)

// wantParquet has DuckDB count the rows in a folder.
func (j *job) wantParquet(dir string) {
	var rows struct{ Total, Different int }
	rig.Must(j.t, json.Unmarshal(lake.DuckDB(j.t, "SELECT count(*) AS total, count(DISTINCT seq) AS different FROM "+lake.Folder(dir)), &rows))
	j.wantCount(rows.Total, j.events)
	j.wantCount(rows.Different, j.events)
}

func (j *job) writeParquet(dir string) sample {
	node, _ := j.filledNode()
	s := j.deliver(node, "parquet", "dir: %q", dir)
	j.wantParquet(dir)
	return s
}

func (j *job) copyByDuckDB(dir string) sample {
	in, _ := j.input()
	command, err := lake.DuckDBCommand(fmt.Sprintf("SET threads = %d; COPY (FROM read_json('%s')) TO '%s/out.parquet' (COMPRESSION zstd)", j.launch.CPUs.Count(), in, dir))
	rig.Must(j.t, err)
	s := j.toExit(j.launch.Start(j.t, command...))
	j.wantParquet(dir)
	return s
}

func parquetSink(j *job) sample { return j.writeParquet(j.t.TempDir()) }

func duckDB(j *job) sample { return j.copyByDuckDB(j.t.TempDir()) }

var _ = register("parquet-size", func(b *bench) table {
	size := func(write func(*job, string) sample) func(rig.T) []float64 {
		return func(t rig.T) (sizes []float64) {
			for _, s := range []*shape{ordinary, wide} {
				own, dir := *b, t.TempDir()
				own.corpus = b.corpusOf(s)
				write(&job{&own, t, load{s, own.corpus.Len()}, own.corpus.Len()}, dir)
				var column struct{ Bytes float64 }
				rig.Must(t, json.Unmarshal(lake.DuckDB(t, fmt.Sprintf(`SELECT sum(total_compressed_size)::BIGINT AS bytes FROM parquet_metadata('%s/**/*.parquet')
					WHERE path_in_schema != 'seq' AND NOT starts_with(path_in_schema, '_')`, dir)), &column))
				sizes = append(sizes, column.Bytes)
			}
			return sizes
		}
	}
	return table{
		"The bytes of the payload's columns in Parquet with zstd, with no event repeated.",
		[]column{{"Ordinary", 0, true}, {"Wide", 0, true}},
		[]row{{"Outfall", size((*job).writeParquet)}, {"DuckDB", size((*job).copyByDuckDB)}},
	}
})

func (j *job) bucket(format string) (node *rig.Node, store *lake.MockStore, sink string, check func()) {
	node, ledger := j.filledNode()
	node.Launch.Env = append([]string{lake.NoMetadataService}, node.Launch.Env...)
	store = lake.NewMockStore(j.t)
	sink = kind("out", "object_store", "max_buffer_age: 1ms, bucket: %s, prefix: data, format: %s, %s", lake.Bucket, format, lake.StoreKeys(store.URL))
	return node, store, sink, func() {
		dir, tally := j.t.TempDir(), rig.Tally{Ledger: ledger}
		for key, content := range store.Objects() {
			if format == "json_lines" {
				tally.Add(content)
			} else if strings.HasSuffix(key, ".parquet") {
				rig.Must(j.t, os.WriteFile(filepath.Join(dir, filepath.Base(key)), content, 0o600))
			}
		}
		if format == "json_lines" {
			tally.WantEachOnce(j.t)
		} else {
			j.wantParquet(dir)
		}
	}
}

func storeSink(format string) way {
	return func(j *job) sample {
		node, _, sink, check := j.bucket(format)
		s := j.engage(node, rig.Config{Sinks: []string{sink}}, nil, deliveredMetric, "sink=out")
		check()
		return s
	}
}

func icebergSink(j *job) sample {
	node, store, sink, check := j.bucket("parquet")
	catalog := lake.NewMockCatalog(j.t, store)
	table := kind("table", "iceberg", "max_buffer_age: 1ms, read_back_after: 0s, from: out, catalog: %q, table: %s, create_table: true", catalog.URL, lake.Table)
	s := j.engage(node, rig.Config{Sinks: []string{sink, table}}, func() {
		j.awaitCount(node, j.events, deliveredMetric, "sink=out")
		files := 0
		for key := range store.Objects() {
			if strings.HasSuffix(key, ".parquet") {
				files++
			}
		}
		j.awaitCount(node, files, deliveredMetric, "sink=table")
	}, deliveredMetric, "sink=out")
	check()
	return s
}

// columns gives NAME:TYPE for each field of the first event.
func (j *job) columns() (columns []string) {
	for name, v := range field.Of(j.corpus.Append(nil, 0, 1)).Members() {
		typeName := "String"
		if nanos, err := v.Time(nil); v.Type() == field.String && err == nil && nanos%1e9 == 0 {
			typeName = "DateTime"
		} else if string(name) == "seq" {
			typeName = "UInt64"
		} else if v.Type() == field.Number {
			typeName = "Float64"
		}
		columns = append(columns, string(name)+":"+typeName)
	}
	return columns
}

// intoClickHouse gives insert a table that does not merge, and then counts its rows.
func (j *job) intoClickHouse(insert func(*chserver.Native) sample) sample {
	server := chserver.StartNative(j.t)
	server.SQL("CREATE TABLE events (`" + strings.ReplaceAll(strings.Join(j.columns(), ", `"), ":", "` ") + ") ENGINE = MergeTree ORDER BY seq")
	server.SQL("SYSTEM STOP MERGES")
	s := insert(server)
	if got := server.SQL("SELECT count(), uniqExact(seq) FROM events"); got != fmt.Sprintf("%d\t%[1]d\n", j.events) {
		j.t.Fatalf("of %d events, the table's rows and distinct rows are %s", j.events, got)
	}
	return s
}

func clickhouseSink(j *job) sample {
	node, _ := j.filledNode()
	return j.intoClickHouse(func(server *chserver.Native) sample {
		return j.deliver(node, "clickhouse", "%s", server.Keys("events"))
	})
}

// bareClickHouse has all values typed and in memory before its clock starts.
func bareClickHouse(j *job) sample {
	in, _ := j.input()
	return j.intoClickHouse(func(server *chserver.Native) sample {
		dsn := fmt.Sprintf("clickhouse://%s:%s@%s", chserver.User, chserver.Password, server.Address)
		p := j.launch.Start(j.t, append([]string{j.program("bareclickhouse"), dsn, in}, j.columns()...)...)
		_, peak := awaitExit(p)
		var elapsed, busy time.Duration
		_, err := fmt.Sscan(p.Stdout(), &elapsed, &busy)
		rig.Must(j.t, err)
		return sample{j.events, elapsed.Seconds(), busy.Seconds(), mebibytes(peak)}
	})
}
