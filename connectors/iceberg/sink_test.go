package iceberg

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/bucket"
	"github.com/outfall/outfall/connectors/internal/receipt"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/tests/lake"
	"github.com/outfall/outfall/tests/rig"
)

// trial is one table.
type trial struct {
	*testing.T
	store   *lake.MockStore
	catalog *lake.MockCatalog
}

func newTrial(t *testing.T) *trial {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CA_BUNDLE", "") // or each sink reads it
	store := lake.NewMockStore(t)
	return &trial{t, store, lake.NewMockCatalog(t, store)}
}

func (tr *trial) start(node, catalogKeys string) connectors.Sink {
	config, problems := sinktest.Configure(tr, SinkKind,
		fmt.Sprintf("{from: store, table: %s, create_table: true, read_back_after: 1ms, catalog: {url: %q, %s}}", lake.Table, tr.catalog.URL, catalogKeys))
	if strings.Contains(problems, "error[") {
		tr.Fatal(problems)
	}
	access := &bucket.Access{AccessKeyID: conf.NewSecret(lake.AccessKey), SecretAccessKey: conf.NewSecret(lake.SecretKey)}
	rig.Must(tr, access.Endpoint.UnmarshalText([]byte(tr.store.URL)))
	config.(*Config).store = access
	env := sinktest.Env()
	env.Node = node
	sink, err := config.NewSink(env)
	rig.Must(tr, err)
	tr.Cleanup(func() { rig.Must(tr, sink.Close()) })
	return sink
}

func location(n int) string { return fmt.Sprintf("s3://lake/%04d.parquet", n) }

// receipts gives those of the numbered files, ten to a day.
func receipts(from, to int, columns ...receipt.Column) event.Range {
	var events []event.Event
	for n := from; n < to; n++ {
		file := receipt.File{URL: location(n), Rows: 10, Day: int32(n / 10), Columns: append(receipt.Own(), columns...)}
		events = append(events, sinktest.JSON(string(file.JSON())))
	}
	return sinktest.NewRange(event.ID{Epoch: 1, Offset: uint64(from)}, 7, events...)
}

func (tr *trial) send(sink connectors.Sink, r event.Range) *sinktest.Outcome {
	tr.Helper()
	d, outcome := sinktest.Observe(r)
	rig.Must(tr, sink.Send(tr.Context(), d))
	return outcome
}

func (tr *trial) fail(sink connectors.Sink, r event.Range, class policy.Class, text string) {
	tr.Helper()
	if err := sink.Send(tr.Context(), sinktest.Deliver(r)); err == nil || policy.Classify(err).Class != class || !strings.Contains(err.Error(), text) {
		tr.Fatalf("wanted an error of class %d with %q, and got %v", class, text, err)
	}
}

// want checks that the table has the first so many files, once each.
func (tr *trial) want(files, manifests int) {
	tr.Helper()
	var want []string
	for n := range files {
		want = append(want, location(n))
	}
	held := tr.catalog.Files(tr)
	if got := slices.Sorted(slices.Values(slices.Concat(held...))); !slices.Equal(got, want) || len(held) != manifests {
		tr.Fatalf("wanted %d files in %d manifests, and the table has %v", files, manifests, held)
	}
}

func TestEachFileOnceInFewManifests(t *testing.T) {
	tr := newTrial(t)
	sink := tr.start("gw-1", "")
	for n := 0; n < 120; n += 30 {
		tr.send(sink, receipts(n, n+30))
	}
	tr.want(120, 2)
	// As after a rewind, or the loss of the cursors: other bounds, and nothing remembered.
	tr.send(tr.start("gw-1", ""), receipts(5, 125))
	tr.send(sink, receipts(100, 126))
	tr.want(126, 3)
	tr.catalog.Edit(func(table *lake.MockTable) {
		if summary := table.Snapshots[len(table.Snapshots)-1].Summary; summary["total-records"] != "1260" || summary["added-data-files"] != "1" {
			t.Errorf("the summary is %v", summary)
		}
	})
}

func TestLostReplyAndThenCompaction(t *testing.T) {
	tr := newTrial(t)
	var lost atomic.Int64
	tr.catalog.Set(lake.LoseReplies(&lost, lake.AddsFiles))
	tr.fail(tr.start("gw-1", ""), receipts(0, 3), policy.Passing, "adding files")
	tr.want(3, 1)
	// No manifest names the files any more.
	tr.catalog.Edit(func(table *lake.MockTable) {
		table.Snapshots, table.CurrentSnapshotID = nil, -1
		clear(table.Refs)
	})
	tr.send(tr.start("gw-1", ""), receipts(0, 3))
	tr.want(0, 0)
}

func TestTableChangesWhileABatchIsInDoubt(t *testing.T) {
	for _, arrived := range []bool{true, false} {
		tr := newTrial(t)
		before, after := tr.start("gw-1", "").(*sink), tr.start("gw-1", "").(*sink)
		other := map[bool]*sink{true: after, false: before}[arrived] // the mock has no such table
		other.config.Table, other.config.CreateTable, other.catalog = "plant.other", false, other.catalog.about("plant.other")
		d := sinktest.Deliver(receipts(0, 3))
		tr.catalog.Set(lake.LoseReplies(new(atomic.Int64), lake.AddsFiles))
		if before.Send(t.Context(), d) == nil {
			t.Fatal("the first attempt succeeded")
		}
		tr.catalog.Set(nil)
		rig.Must(t, after.Send(t.Context(), d))
		tr.want(3, 1)
	}
}

func TestAnotherNodeComesFirst(t *testing.T) {
	tr := newTrial(t)
	one, other := tr.start("gw-1", ""), tr.start("gw-2", "")
	var raced atomic.Bool
	tr.catalog.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if lake.AddsFiles(r) && !raced.Swap(true) {
			if err := other.Send(t.Context(), sinktest.Deliver(receipts(2, 4, receipt.Column{ID: 2000, Name: "late", Type: receipt.Long}))); err != nil {
				t.Error(err)
			}
		}
		server.ServeHTTP(w, r)
	})
	tr.send(one, receipts(0, 2))
	tr.want(4, 2)
	if objects := tr.store.Objects(); len(objects) != 4 {
		t.Errorf("two commits left %d files", len(objects))
	}
}

func TestCatalogConfirmsACommitAndForgetsIt(t *testing.T) {
	tr := newTrial(t)
	var forgot atomic.Bool
	tr.catalog.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if !lake.AddsFiles(r) || forgot.Swap(true) {
			server.ServeHTTP(w, r)
		}
	})
	tr.send(tr.start("gw-1", ""), receipts(0, 2))
	tr.want(2, 1)
}

func TestProxyRepeatsACommit(t *testing.T) {
	tr := newTrial(t)
	tr.catalog.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if lake.AddsFiles(r) {
			server.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusConflict)
			return
		}
		server.ServeHTTP(w, r)
	})
	tr.send(tr.start("gw-1", ""), receipts(0, 2))
	tr.want(2, 1)
}

// The repeat is refused while the first request is still under way.
func TestCommitGoesThroughAfterItsConflict(t *testing.T) {
	tr := newTrial(t)
	var late atomic.Pointer[http.Request]
	tr.catalog.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if lake.AddsFiles(r) {
			if late.CompareAndSwap(nil, r.Clone(t.Context())) {
				w.WriteHeader(http.StatusConflict)
				return
			}
			server.ServeHTTP(httptest.NewRecorder(), late.Load())
		}
		server.ServeHTTP(w, r)
	})
	tr.send(tr.start("gw-1", ""), receipts(0, 2))
	tr.want(2, 1)
}

func TestTableWithoutRefs(t *testing.T) {
	tr := newTrial(t)
	sink := tr.start("gw-1", "prefix: overridden")
	tr.send(sink, receipts(0, 1))
	tr.catalog.Edit(func(table *lake.MockTable) { clear(table.Refs) })
	tr.send(sink, receipts(1, 2))
	tr.want(2, 1)
}

func TestSignsByTheCatalogsClock(t *testing.T) {
	tr := newTrial(t)
	tr.catalog.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		now := time.Now().Add(1000 * time.Hour)
		w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
		if signed, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date")); now.Sub(signed).Abs() > 15*time.Minute {
			http.Error(w, fmt.Sprintf(`{"error":{"message":"signed by %s"}}`, lake.AccessKey), http.StatusForbidden)
			return
		}
		server.ServeHTTP(w, r)
	})
	sink := tr.start("gw-1", "sigv4: {service: glue}")
	tr.fail(sink, receipts(0, 1), policy.Blocked, "signed by [redacted]")
	tr.send(sink, receipts(0, 1))
	tr.want(1, 1)
}

// Other writers name the fields of a manifest list in an older way, and leave some out.
func TestKeepsAndSearchesOtherWritersManifests(t *testing.T) {
	tr := newTrial(t)
	sink := tr.start("gw-1", "")
	tr.send(sink, receipts(0, 1))
	plant := func(key, schema string, record map[string]any) {
		file, err := newAvroFile(schema, nil)
		rig.Must(t, err)
		rig.Must(t, file.Encode(record))
		rig.Must(t, file.Close())
		tr.store.Put(key, file.content.Bytes())
	}
	plant("theirs.avro", avroRecord("manifest_entry", avroField(2, "data_file", avroRecord("r2", avroField(100, "file_path", avroString)))),
		map[string]any{"data_file": map[string]any{"file_path": location(0)}})
	plant("list.avro", avroRecord("manifest_file", avroField(500, "manifest_path", avroString), avroOptional(504, "added_data_files_count", avroInt)),
		map[string]any{"manifest_path": "s3://lake/theirs.avro", "added_data_files_count": 1})
	tr.catalog.Edit(func(table *lake.MockTable) { table.Snapshots[0].ManifestList = "s3://lake/list.avro" })
	tr.send(sink, receipts(0, 2))
	tr.want(2, 2)
	var list string
	tr.catalog.Edit(func(table *lake.MockTable) { list = table.Snapshots[1].ManifestList })
	rig.Must(t, readAvro(t.Context(), storeOf(sink), list, func(f *manifestFile) error {
		if f.AddedFiles != 1 {
			t.Errorf("the list has %+v", f)
		}
		return nil
	}))
}

func storeOf(s connectors.Sink) *bucket.Client { return s.(*sink).store }

func TestFileThatClashesSparesTheOthers(t *testing.T) {
	tr := newTrial(t)
	sink := tr.start("gw-1", "")
	r := slices.Concat(
		receipts(0, 1, receipt.Column{ID: 2000, Name: "a", Type: receipt.Long}).(sinktest.Range),
		sinktest.NewRange(event.ID{Epoch: 1, Offset: 1}, 1, sinktest.JSON(`{"version":99}`)),
		receipts(9, 10, receipt.Column{ID: 2000, Name: "b", Type: receipt.String}).(sinktest.Range),
		receipts(1, 2).(sinktest.Range))
	for range 2 {
		if refused := tr.send(sink, r).Refused; len(refused) != 2 || refused[1] == nil || !strings.Contains(fmt.Sprint(refused[2]), `"b" (string, id 2000)`) {
			t.Errorf("it refused %v", refused)
		}
		tr.want(2, 1)
	}
}

func TestTableThatCannotTakeTheFiles(t *testing.T) {
	replace := func(in *json.RawMessage, old, with string) { *in = bytes.ReplaceAll(*in, []byte(old), []byte(with)) }
	for want, spoil := range map[string]func(*lake.MockTable){
		"format version 1":     func(table *lake.MockTable) { table.FormatVersion = 1 },
		"day(_time)":           func(table *lake.MockTable) { replace(&table.Specs[0], `"day"`, `"hour"`) },
		"must be _id string":   func(table *lake.MockTable) { replace(&table.Schemas[0], `"_id"`, `"device"`) },
		"is required":          func(table *lake.MockTable) { replace(&table.Schemas[0], "false", "true") },
		"not a location in S3": func(table *lake.MockTable) { table.Location = "gs://lake/table" },
	} {
		tr := newTrial(t)
		sink := tr.start("gw-1", "")
		tr.send(sink, receipts(0, 1))
		tr.catalog.Edit(spoil)
		tr.fail(sink, receipts(1, 2), policy.Blocked, want)
		tr.want(1, 1)
	}
}

func TestTokenIsRenewedWhenRefused(t *testing.T) {
	tr := newTrial(t)
	var issued, valid atomic.Int64
	tr.catalog.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		switch presented := r.Header.Get("Authorization"); {
		case r.URL.Path == "/v1/oauth/tokens" && r.FormValue("client_secret") == "open sesame":
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"access_token":"issued-%d","expires_in":86400}`, issued.Add(1))
		case presented != fmt.Sprint("Bearer issued-", valid.Load()):
			http.Error(w, fmt.Sprintf(`{"error":{"message":%q}}`, presented), http.StatusUnauthorized)
		default:
			server.ServeHTTP(w, r)
		}
	})
	tr.fail(tr.start("gw-1", "oauth2: {client_id: gw, client_secret: wrong}"), receipts(0, 1), policy.Blocked, "issuer of tokens answered 401")
	sink := tr.start("gw-1", "oauth2: {client_id: gw, client_secret: open sesame}")
	valid.Store(1)
	tr.send(sink, receipts(0, 1))
	valid.Store(3)
	tr.fail(sink, receipts(1, 2), policy.Passing, "401: Bearer the token")
	tr.fail(sink, receipts(1, 2), policy.Blocked, "401: Bearer the token") // a new one, refused at once
	tr.send(sink, receipts(1, 2))
	tr.send(tr.start("gw-1", "token: issued-3"), receipts(2, 3))
	tr.want(3, 1)
}

func TestRetryAfterIsHeeded(t *testing.T) {
	busy := &http.Response{StatusCode: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {"7"}}, Body: http.NoBody}
	if failure := policy.Classify(new(catalog).refused(busy)); failure.Class != policy.Passing || failure.RetryAfter.Seconds() != 7 {
		t.Errorf("got %+v", *failure)
	}
}

func TestConfigProblems(t *testing.T) {
	for keys, want := range map[string]string{
		"table: telemetry, catalog: http://127.0.0.1":                                  "not a namespace and a table's name",
		"table: a.b, catalog: thrift://127.0.0.1":                                      "neither http nor https",
		"table: a.b, catalog: {url: http://127.0.0.1, token: t}":                       "in clear",
		"table: a.b, catalog: {url: https://127.0.0.1, token: t, sigv4: {service: s}}": "more than one",
	} {
		if _, problems := sinktest.Configure(t, SinkKind, "{from: store, "+keys+"}"); !strings.Contains(problems, want) {
			t.Errorf("%s gave %q", keys, problems)
		}
	}
}
