package objectstore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/bucket"
	"github.com/outfall/outfall/connectors/internal/receipt"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/tests/lake"
	"github.com/outfall/outfall/tests/rig"
)

// trial is one sink and its store.
type trial struct {
	*testing.T
	store  *lake.MockStore
	sink   connectors.Sink
	dir    string
	cursor sinktest.Position
}

// loopbackOnly gives an environment that can reach nothing else, and hides the
// machine's own AWS settings.
func loopbackOnly(t *testing.T) connectors.Env {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	env := sinktest.Env()
	env.Labels = map[string]string{"site": "../north"}
	env.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if !strings.HasPrefix(address, "127.0.0.1:") {
			t.Errorf("the sink dialled %s", address)
			return nil, net.ErrClosed
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return env
}

func newTrial(t *testing.T, keys string) *trial {
	tr := &trial{T: t, store: lake.NewMockStore(t), dir: t.TempDir()}
	tr.restart(keys)
	return tr
}

// restart gives the sink other keys, and leaves it its store and its cursor.
func (tr *trial) restart(keys string) {
	tr.sink, _ = sinktest.Start(tr.T, SinkKind, "{bucket: lake, "+lake.StoreKeys(tr.store.URL)+", "+keys+"}", loopbackOnly(tr.T))
}

func (tr *trial) try(r event.Range) (*sinktest.Outcome, error) {
	d, outcome := sinktest.Observe(r)
	d.Position = &tr.cursor
	return outcome, tr.sink.Send(tr.Context(), d)
}

func (tr *trial) send(r event.Range) *sinktest.Outcome {
	tr.Helper()
	outcome, err := tr.try(r)
	rig.Must(tr, err)
	return outcome
}

func (tr *trial) fail(r event.Range, class policy.Class, text string) {
	tr.Helper()
	if _, err := tr.try(r); err == nil || policy.Classify(err).Class != class || !strings.Contains(err.Error(), text) {
		tr.Fatalf("wanted an error of class %d with %q, and got %v", class, text, err)
	}
}

func (tr *trial) onlyObject() (key string, content []byte) {
	tr.Helper()
	objects := tr.store.Objects()
	keys := slices.Collect(maps.Keys(objects))
	if len(keys) != 1 || tr.store.OpenUploads() > 0 {
		tr.Fatalf("the store has %v, and %d open uploads", keys, tr.store.OpenUploads())
	}
	return keys[0], objects[keys[0]]
}

const fileName = "date=2026-03-01/site=a%2Fb/file.parquet"

// file writes a file as a parquet sink would, and gives its receipt.
func (tr *trial) file(size int) (r event.Range, path string, content []byte) {
	content, path = make([]byte, size), filepath.Join(tr.dir, fileName)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	rig.Must(tr, os.MkdirAll(filepath.Dir(path), 0o700))
	rig.Must(tr, os.WriteFile(path, content, 0o600))
	file := receipt.File{Name: fileName, Path: path, Size: int64(size), SHA256: fmt.Sprintf("%x", sha256.Sum256(content))}
	return sinktest.NewRange(event.ID{Epoch: 1}, 1, sinktest.JSON(string(file.JSON()))), path, content
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestShipsAndFrees(t *testing.T) {
	for _, size := range []int{1, bucket.PartBytes, bucket.PartBytes + 1} {
		tr := newTrial(t, `from: files, prefix: "/{label.site}/{node}/"`)
		r, _, content := tr.file(size)
		// The second send follows a crash that took the first one's receipt.
		first, again := tr.send(r), tr.send(r)
		key, stored := tr.onlyObject()
		left, err := os.ReadDir(tr.dir)
		rig.Must(t, err)
		if key != "%2E.%2Fnorth/gw-1/"+fileName || !bytes.Equal(stored, content) || len(left) > 0 {
			t.Errorf("%d bytes became %d under %s, and %v is left", size, len(stored), key, left)
		}
		if len(first.Receipts) != 1 || !slices.Equal(first.Receipts, again.Receipts) || !strings.Contains(first.Receipts[0], `"url":"s3://lake/`+key) {
			t.Errorf("the receipts are %v and then %v", first.Receipts, again.Receipts)
		}
	}
}

func TestNeverReplacesOtherContent(t *testing.T) {
	blind := func(w http.ResponseWriter, r *http.Request, server http.Handler) { // as to one who may not list
		if r.Method == http.MethodHead {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		server.ServeHTTP(w, r)
	}
	unguarded := func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		r.Header.Del("If-None-Match")
		server.ServeHTTP(w, r)
	}
	for _, c := range []struct {
		keys, says string
		fault      lake.Fault
		size       int
	}{
		{"", "exists with other content", unguarded, 1},
		{"", "s3:GetObject", blind, 1},
		{"", "403", blind, bucket.PartBytes + 1},
		{"conditional_writes: false", "403", blind, 1},
	} {
		tr := newTrial(t, "from: files, "+c.keys)
		r, path, _ := tr.file(c.size)
		tr.store.Put(fileName, []byte("x"))
		tr.store.Set(c.fault)
		tr.fail(r, policy.Blocked, c.says)
		if _, stored := tr.onlyObject(); string(stored) != "x" || !exists(path) {
			t.Errorf("%+v: the object was replaced, or the file removed", c)
		}
	}
}

func TestResumesAnUploadInParts(t *testing.T) {
	for _, mayList := range []bool{true, false} {
		tr := newTrial(t, "from: files")
		r, path, content := tr.file(bucket.PartBytes + 1)
		var parts atomic.Int64
		tr.store.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			switch {
			case r.Method == http.MethodGet && !mayList:
				lake.Refuse(http.StatusForbidden, lake.StoreError("AccessDenied"))(w, r, server)
			case r.Method == http.MethodPut && parts.Add(1) == 2:
				lake.Refuse(http.StatusServiceUnavailable, lake.StoreError("SlowDown"))(w, r, server)
			default:
				server.ServeHTTP(w, r)
			}
		})
		tr.fail(r, policy.Passing, "SlowDown")
		if !exists(path) {
			t.Fatal("the file went before the object came")
		}
		tr.send(r)
		if _, stored := tr.onlyObject(); !bytes.Equal(stored, content) || parts.Load() != map[bool]int64{true: 3, false: 4}[mayList] {
			t.Errorf("listing allowed: %t; %d bytes came in %d requests", mayList, len(stored), parts.Load())
		}
	}
}

func TestFileThatIsChangedOrGone(t *testing.T) {
	tr := newTrial(t, "from: files")
	r, path, content := tr.file(bucket.PartBytes + 1)
	refused := func(text string) {
		t.Helper()
		if got := tr.send(r); len(got.Receipts) > 0 || !strings.Contains(fmt.Sprint(got.Refused[0]), text) || len(tr.store.Objects())+tr.store.OpenUploads() > 0 {
			t.Errorf("wanted a refusal with %q, and got %+v", text, got)
		}
	}
	content[7]++
	rig.Must(t, os.WriteFile(path, content, 0o600))
	refused("has changed")
	rig.Must(t, os.Remove(path))
	refused("is gone")
	tr.store.Set(lake.Refuse(http.StatusNotFound, lake.StoreError("NoSuchBucket")))
	tr.fail(r, policy.Blocked, "NoSuchBucket")
	rig.Must(t, os.RemoveAll(tr.dir))
	tr.fail(r, policy.Blocked, tr.dir)
}

func TestJSONLines(t *testing.T) {
	for compression, open := range map[string]func(io.Reader) (io.Reader, error){
		"none": func(r io.Reader) (io.Reader, error) { return r, nil },
		"gzip": func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
		"zstd": func(r io.Reader) (io.Reader, error) { return zstd.NewReader(r, zstd.WithDecoderConcurrency(1)) },
	} {
		tr := newTrial(t, "format: json_lines, compression: "+compression)
		r, lines := sinktest.Lines(0, 3000)
		var lost atomic.Int64
		tr.store.Set(lake.LoseReplies(&lost, lake.Stores))
		tr.fail(r, policy.Passing, "writing s3://lake/1970-01-01/gw-1_")
		tr.send(r)
		key, stored := tr.onlyObject()
		reader, err := open(bytes.NewReader(stored))
		rig.Must(t, err)
		got, err := io.ReadAll(reader)
		if err != nil || string(got) != lines || lost.Load() != 1 || strings.HasSuffix(key, ".jsonl") != (compression == "none") {
			t.Errorf("%s has %d of %d bytes after %d uploads: %v", key, len(got), len(lines), lost.Load(), err)
		}
	}
}

func TestParquetFromAStream(t *testing.T) {
	tr := newTrial(t, "partition_by: [site], schema: {n: int64}")
	r := sinktest.NewRange(event.ID{Epoch: 1}, 2,
		sinktest.JSON(`{"site":"../a","n":1}`), sinktest.JSON(`{"site":"b","n":"two"}`), sinktest.JSON(`{"site":"b","n":3}`))
	first, again := tr.send(r), tr.send(r)
	if len(first.Receipts) != 2 || !slices.Equal(first.Receipts, again.Receipts) || len(again.Refused) != 1 || again.Refused[1] == nil {
		t.Fatalf("the outcomes are %+v and %+v", first, again)
	}
	for _, text := range first.Receipts {
		file, err := receipt.Parse([]byte(text))
		rig.Must(t, err)
		if sum := sha256.Sum256(tr.store.Objects()[lake.KeyOf(file.URL)]); fmt.Sprintf("%x", sum) != file.SHA256 || strings.Contains(file.URL, "../") {
			t.Errorf("the store does not have %s", text)
		}
	}
	// To lose the cursor's keys is one way to get other bytes, as an upgrade might.
	tr.cursor.Saved = nil
	tr.restart("partition_by: [site]")
	tr.fail(r, policy.Blocked, "delete every object named gw-1_")
	tr.cursor.Saved = []byte(`{"version":2}`)
	tr.fail(r, policy.Blocked, "version 2")
}

func TestKeysChangeWhileABatchIsInDoubt(t *testing.T) {
	batch := func(offset uint64) event.Range {
		return sinktest.NewRange(event.ID{Epoch: 1, Offset: offset}, 2, sinktest.JSON(`{"site":"a","n":1}`), sinktest.JSON(`{"site":"b","n":2}`))
	}
	for _, c := range []struct {
		before, after string
		// The objects of the batch in doubt, and of the next.
		doubted, next int
	}{
		{"partition_by: [site]", "compression: gzip", 2, 1},
		{"schema: {n: double}", "partition_by: [site]", 1, 2},
		{"format: json_lines", "format: json_lines, compression: zstd", 1, 1},
		{"format: json_lines, compression: gzip", "format: json_lines, encoder: {metadata: [id]}", 1, 1},
		{"partition_by: [site], prefix: old", "prefix: new", 2, 1},
		{"partition_by: [site]", "format: json_lines, prefix: new", 2, 1},
		{"format: json_lines, prefix: old", "format: json_lines, compression: gzip", 1, 1},
		{"format: json_lines, prefix: old", "partition_by: [site]", 1, 2},
		{"format: json_lines", "format: parquet", 1, 1},
	} {
		tr := newTrial(t, c.before)
		tr.store.Set(lake.LoseReplies(new(atomic.Int64), lake.Stores))
		tr.fail(batch(0), policy.Passing, "writing")
		tr.store.Set(nil)
		tr.restart(c.after)
		replay := sinktest.Deliver(batch(100))
		replay.Replay, replay.Position = true, &tr.cursor
		rig.Must(t, tr.sink.Send(t.Context(), replay))
		tr.send(batch(0))
		tr.send(batch(2))
		if got := slices.Sorted(maps.Keys(tr.store.Objects())); len(got) != c.doubted+2*c.next {
			t.Errorf("%+v left %v", c, got)
		}
	}
}

func TestPrefixChangesAfterAFileWasFreed(t *testing.T) {
	tr := newTrial(t, "from: files, prefix: old")
	r, _, _ := tr.file(1)
	first := tr.send(r) // whose receipt a crash takes
	tr.restart("from: files, prefix: new")
	if again := tr.send(r); len(again.Refused) > 0 || !slices.Equal(first.Receipts, again.Receipts) {
		t.Errorf("the outcomes are %+v and %+v", first, again)
	}
	tr.onlyObject()
}

func TestAForbiddenPlaceCanBeLeftWhileABatchIsInDoubt(t *testing.T) {
	tr := newTrial(t, "format: json_lines, prefix: old")
	tr.store.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.Contains(r.URL.Path, "/old/") {
			server = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
		}
		server.ServeHTTP(w, r)
	})
	r, _ := sinktest.Lines(0, 1)
	tr.fail(r, policy.Blocked, "403")
	tr.restart("format: json_lines, prefix: new")
	tr.send(r)
	if key, _ := tr.onlyObject(); !strings.HasPrefix(key, "new/") {
		t.Error(key)
	}
}

func TestPartsThatTheStoreRefusesGoAgain(t *testing.T) {
	tr := newTrial(t, "from: files")
	r, _, _ := tr.file(bucket.PartBytes + 1)
	tr.store.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if lake.Stores(r) && r.URL.Query().Get("uploadId") == "1" {
			lake.Refuse(http.StatusBadRequest, lake.StoreError("InvalidPart"))(w, r, server)
			return
		}
		server.ServeHTTP(w, r)
	})
	tr.fail(r, policy.Passing, "InvalidPart")
	tr.send(r)
	tr.onlyObject()
}

func TestClassesOfReplies(t *testing.T) {
	r, _ := sinktest.Lines(0, 1)
	tr := newTrial(t, "format: json_lines")
	for _, c := range []struct {
		status int
		code   string
		class  policy.Class
	}{
		{301, "PermanentRedirect", policy.Blocked}, {400, "RequestTimeout", policy.Passing}, {400, "ExpiredToken", policy.Blocked},
		{403, "RequestTimeTooSkewed", policy.Passing}, {403, "Echo" + lake.SecretKey, policy.Blocked}, {404, "NoSuchBucket", policy.Blocked},
		{409, "ConditionalRequestConflict", policy.Passing}, {413, "EntityTooLarge", policy.Blocked}, {500, "InternalError", policy.Passing},
		{501, "NotImplemented", policy.Blocked}, {507, "XMinioStorageFull", policy.Blocked},
	} {
		var puts atomic.Int64
		tr.store.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if r.Method == http.MethodPut {
				puts.Add(1)
				lake.Refuse(c.status, lake.StoreError(c.code))(w, r, server)
				return
			}
			server.ServeHTTP(w, r)
		})
		tr.fail(r, c.class, fmt.Sprint(c.status, ": ", strings.ReplaceAll(c.code, lake.SecretKey, "[redacted]")))
		if puts.Load() != 1 {
			t.Errorf("%d was asked for %d times", c.status, puts.Load())
		}
	}
}

func TestMakesUpForASkewedClock(t *testing.T) {
	tr := newTrial(t, "conditional_writes: false") // so that the refusal is of a HEAD
	tr.store.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		now := time.Now().Add(1000 * time.Hour)
		w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
		if signed, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date")); now.Sub(signed).Abs() > 15*time.Minute {
			lake.Refuse(http.StatusForbidden, lake.StoreError("RequestTimeTooSkewed"))(w, r, server)
			return
		}
		server.ServeHTTP(w, r)
	})
	r, _ := sinktest.Lines(0, 1)
	tr.fail(r, policy.Passing, "RequestTimeTooSkewed") // the first answer tells the time
	tr.send(r)
	tr.onlyObject()
}

func TestCredentialsFromTheSDK(t *testing.T) {
	store, env := lake.NewMockStore(t), loopbackOnly(t)
	var signedBy atomic.Value
	store.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		signedBy.Store(r.Header.Get("Authorization"))
		server.ServeHTTP(w, r)
	})
	var asked atomic.Int64
	metadata := lake.NewFront(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "600")
		if strings.HasSuffix(r.URL.Path, "/role") {
			fmt.Fprint(w, `{"Code":"Success","AccessKeyId":"OF-THE-ROLE","SecretAccessKey":"s","Token":"t","Expiration":"2200-01-01T00:00:00Z"}`)
			return
		}
		fmt.Fprint(w, "role")
	}))
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.URL)
	dir := t.TempDir()
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(dir, "config"))
	rig.Must(t, os.WriteFile(filepath.Join(dir, "config"), []byte("[profile gateway]\r\nregion = eu-north-1\r\ncredential_process = cat "+dir+"/issued\r\n"), 0o600))
	start := func(keys string) *trial {
		sink, _ := sinktest.Start(t, SinkKind, fmt.Sprintf("{bucket: lake, format: json_lines, endpoint: %q, %s}", store.URL, keys), env)
		return &trial{T: t, store: store, sink: sink}
	}
	r, _ := sinktest.Lines(0, 1)
	wantSigned := func(tr *trial, texts ...string) {
		t.Helper()
		tr.send(r)
		for _, text := range texts {
			if got := signedBy.Load().(string); !strings.Contains(got, text) {
				t.Errorf("%s lacks %s", got, text)
			}
		}
	}

	start("").fail(r, policy.Blocked, "there are no credentials")
	process := start("profile: gateway")
	rig.Must(t, os.WriteFile(filepath.Join(dir, "issued"), []byte(`{"SecretAccessKey":"hunter2`), 0o600))
	if _, err := process.try(r); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a broken credential_process gave %v", err)
	}
	rig.Must(t, os.WriteFile(filepath.Join(dir, "issued"), []byte(`{"Version":1,"AccessKeyId":"OF-THE-PROCESS","SecretAccessKey":"s"}`), 0o600))
	wantSigned(process, "OF-THE-PROCESS", "eu-north-1")
	if asked.Load() > 0 {
		t.Fatal("the metadata service was asked unbidden")
	}
	wantSigned(start("metadata_service: true"), "OF-THE-ROLE")
}

func TestConfigProblems(t *testing.T) {
	for keys, want := range map[string]string{
		"bucket: s3://lake":                                     "not a bucket's name",
		`bucket: lake, prefix: "{topic}"`:                       "cannot depend on the event",
		"bucket: lake, prefix: a/../b":                          "empty, . or ..",
		"bucket: lake, access_key_id: a":                        "without secret_access_key",
		"bucket: lake, endpoint: ftp://127.0.0.1":               "neither http nor https",
		"bucket: lake, endpoint: http://a:b@127.0.0.1":          "holds credentials",
		"bucket: lake, endpoint: http://127.0.0.1, tls: {}":     "does not agree",
		"bucket: lake, from: files, format: json_lines":         "only shipped",
		"bucket: lake, format: json_lines, partition_by: [a]":   "does not apply to json_lines",
		"bucket: lake, format: json_lines, compression: snappy": "does not apply to json_lines",
		"bucket: lake, encoder: {metadata: [id]}":               "does not apply to parquet",
	} {
		if _, problems := sinktest.Configure(t, SinkKind, "{"+keys+"}"); !strings.Contains(problems, want) {
			t.Errorf("%s gave %q", keys, problems)
		}
	}
}
