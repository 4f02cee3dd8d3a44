package httpserve

import (
	"compress/gzip"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/zstd"

	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

func gzipOf(text string) string {
	var out strings.Builder
	w := must(gzip.NewWriterLevel(&out, gzip.BestSpeed))
	must(io.WriteString(w, text))
	check(w.Close())
	return out.String()
}

var encoders = map[string]func(string) string{
	"identity": func(text string) string { return text },
	"gzip":     gzipOf,
	"zstd":     func(text string) string { return zstdOf(text) },
}

func TestBodiesArriveByteForByte(t *testing.T) {
	var noise strings.Builder // too large for zstdPrefetch when compressed
	for range 20000 {
		fmt.Fprintf(&noise, "{\"id\":%q}\n", rand.Text())
	}
	bodies := map[string]string{
		"one":             `{"least":-9223372036854775808, "odd":9007199254740993}`,
		"a whole buffer":  `{"a":"` + strings.Repeat("x", firstBuffer-9) + "\"}\n",
		"a whole window":  `{"a":"` + strings.Repeat("x", windowBytes-9) + "\"}\n",
		"several batches": lines(4000),
		"a large event":   lines(3) + `{"a":"` + strings.Repeat("x", 1<<20) + "\"}\n" + lines(3),
		"noise":           noise.String(),
	}
	for name, body := range bodies {
		for encoding, encode := range encoders {
			t.Run(name+"/"+encoding, func(t *testing.T) {
				r, sent := start(t), encode(body)
				r.send(sent, "Content-Encoding", encoding).must(t, 204, "")
				r.holds(body)
				r.post(iotest.HalfReader(strings.NewReader(sent)), "Content-Encoding", encoding).must(t, 204, "") // in chunks
				r.holds(strings.TrimSuffix(body, "\n") + "\n" + body)
			})
		}
	}
}

func TestContentTypeChoosesTheDecoder(t *testing.T) {
	r := start(t)
	r.send(`[{"a":1}, {"a":2}]`, "Content-Type", "application/json; charset=utf-8").must(t, 204, "")
	r.send("a,b\r\n3,x\r\n", "Content-Type", "text/csv").must(t, 204, "")
	r.send(`{"a":4}`, "Content-Type", "application/x-www-form-urlencoded").must(t, 204, "") // as from curl -d
	r.send("").must(t, 204, "")
	r.send(gzipOf("{}\n")+gzipOf("{}\n"), "Content-Encoding", "GZIP").must(t, 204, "")
	r.holds("{\"a\":1}\n{\"a\":2}\n{\"a\":3,\"b\":\"x\"}\n{\"a\":4}\n{}\n{}")
}

func TestAnswersOnlyAfterPublish(t *testing.T) {
	called, verdict := make(chan event.Publication), make(chan error)
	r := start(t, func(r *rig) {
		r.gate = func(_ context.Context, p event.Publication) error { called <- p; return <-verdict }
	})
	s := r.dial("")
	for _, c := range []struct {
		err    error
		status int
	}{{event.ErrFull, 503}, {errors.New("fsync /secret/place: failed"), 503}, {nil, 204}} {
		s.say(wholly(lines(2)))
		if p := <-called; p.Sender == nil || p.Patience != publishPatience {
			t.Errorf("published with Sender %v and Patience %v", p.Sender, p.Patience)
		}
		verdict <- c.err
		a := s.answer()
		a.must(t, c.status, "")
		if (a.header.Get("Retry-After") != "") != (c.err != nil) || a.closed || strings.Contains(a.body, "secret") {
			t.Errorf("after %v the answer is %+v", c.err, a)
		}
	}
	r.holds(lines(2))
	r.counted("full", 1)
	r.counted("not_stored", 1)
}

func TestRefusals(t *testing.T) {
	chunked := headStart + "Transfer-Encoding: chunked\r\n\r\n"
	with := func(header, body string) string {
		return strings.Replace(wholly(body), "Content-Type: application/x-ndjson", header, 1)
	}
	for name, c := range map[string]struct {
		request          string
		status           int
		reason, mentions string
	}{
		"a bad line":            {wholly(lines(5000) + "{oops}\n" + lines(1)), 400, "malformed", "line 5001"},
		"an unclosed array":     {with("Content-Type: application/json", `[{"a":1},`), 400, "malformed", "line 1"},
		"deep nesting":          {wholly(strings.Repeat("[", 100000)), 400, "malformed", "line 1"},
		"a short body":          {head(1000) + lines(2), 400, "malformed", "cut off"},
		"no byte of the body":   {head(1000), 400, "malformed", ""},
		"no last chunk":         {chunked + "3\r\n{}\n\r\n", 400, "malformed", "cut off"},
		"no end of trailers":    {chunked + "3\r\n{}\n\r\n0\r\n", 400, "malformed", "cut off"},
		"no end of a chunk":     {chunked + "3\r\n{}\n", 400, "malformed", "cut off"},
		"a bad chunk size":      {chunked + "3\r\n{}\n\r\nzz\r\n{}\n\r\n0\r\n\r\n", 400, "malformed", "chunked"},
		"a chunk that overruns": {chunked + "2\r\n{}\n{}\r\n0\r\n\r\n", 400, "malformed", "chunked"},
		"two lengths":           {with("Content-Length: 2", "{}\n"), 400, "malformed", "HTTP"},
		"not HTTP":              {"{\"a\":1}\n\n", 400, "malformed", "HTTP"},
		"not gzip":              {with("Content-Encoding: gzip", lines(1)), 400, "malformed", "not valid gzip"},
		"not zstd":              {with("Content-Encoding: zstd", "{}"), 400, "malformed", "not valid zstd"},
		"another path":          {strings.Replace(wholly("{}"), "/ingest", "/ingest/more", 1), 404, "not_found", ""},
		"another method":        {"GET /ingest HTTP/1.1\r\nHost: gateway\r\n\r\n", 405, "method", "POST"},
		"no length":             {"POST /ingest HTTP/1.0\r\n\r\n{}\n", 411, "malformed", "Content-Length"},
		"a large claim":         {head(policy.MaxRequestBytes+1) + "{", 413, "too_large", "16MiB"},
		"a large event":         {with("Content-Type: text/plain", "ok\n"+strings.Repeat("x", policy.MaxEventBytes+1)), 413, "too_large", "line 2"},
		"a large window":        {with("Content-Encoding: zstd", zstdOf("{}", zstd.WithWindowSize(2*maxZstdWindow))), 413, "too_large", "window"},
		"large once decoded": {
			with("Content-Type: text/csv", strings.Repeat("n", 1000)+",b\n"+strings.Repeat("1,2\n", 30000)), 413, "too_large", "decoded"},
		"another encoding": {with("Content-Encoding: br", "{}"), 415, "unsupported", "gzip or zstd"},
		"two encodings":    {with("Content-Encoding: gzip\r\nContent-Encoding: gzip", "{}"), 415, "unsupported", ""},
		"a form":           {with("Content-Type: multipart/form-data; boundary=b", "--b--"), 415, "unsupported", "multipart"},
		"a long header":    {with("Cookie: "+strings.Repeat("x", maxHeadBytes), "{}"), 431, "too_large", "8KiB"},
		"many headers":     {with(strings.Repeat("A: b\r\n", maxHeaders)+"C: d", "{}"), 431, "too_large", "100"},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			s := r.dial(c.request)
			check(s.CloseWrite())
			s.answer().must(t, c.status, c.mentions)
			s.mustEnd(t)
			r.counted(c.reason, 1)
			r.send(lines(1)).must(t, 204, "")
			r.holds(lines(1))
		})
	}
}

func TestCutOffCompressionStoresNothing(t *testing.T) {
	r := start(t)
	for _, encoding := range []string{"gzip", "zstd"} {
		member := encoders[encoding](lines(2))
		for n := 1; n < 2*len(member); n++ {
			if n != len(member) {
				r.send((member + member)[:n], "Content-Encoding", encoding).must(t, 400, encoding)
			}
		}
	}
	r.holds("")
}

// endless repeats its text, and counts what was taken.
type endless struct {
	text string
	at   int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.at:])
	e.at = (e.at + n) % len(e.text)
	return n, nil
}

func TestBodiesWithoutEndAreRefused(t *testing.T) {
	for encoding, encode := range encoders {
		for name, text := range map[string]string{"one line": strings.Repeat("0", 1<<20), "lines": textBody(1 << 20)} {
			t.Run(encoding+"/"+name, func(t *testing.T) {
				r := start(t)
				r.post(&endless{text: encode(text)}, "Content-Encoding", encoding, "Content-Type", "text/plain").must(t, 413, "larger than")
				r.holds("")
			})
		}
	}
}

func TestLargestBodyIsTaken(t *testing.T) {
	body := strings.Repeat(strings.Repeat("x", policy.MaxEventBytes-1)+"\n", 2)
	for encoding, encode := range encoders {
		r := start(t)
		r.send(encode(body), "Content-Encoding", encoding, "Content-Type", "text/plain").must(t, 204, "")
		r.holds(body)
	}
}

func TestToken(t *testing.T) {
	const token = "s3cret-token"
	r := start(t, func(r *rig) { r.config.Token = conf.NewSecret(token) })
	for _, wrong := range []string{"", token, "Bearer", "Basic " + token, "Bearer " + token + "x", "Bearer " + token[1:]} {
		a := r.send("{}", "Authorization", wrong)
		if a.must(t, 401, "Bearer"); a.header.Get("WWW-Authenticate") != "Bearer" {
			t.Errorf("the headers are %v", a.header)
		}
	}
	r.counted("unauthorized", 6)
	r.dial(headStart+"Authorization: Bearer "+token+"\r\nBad\x01Name: x\r\n\r\n").answer().must(t, 400, "")
	r.send(lines(1), "Authorization", "bearer "+token).must(t, 204, "")
	r.holds(lines(1))
	if log := under(&r.store, r.log.String); strings.Contains(log, token[1:]) || !strings.Contains(log, "401") {
		t.Errorf("the log is %s", log)
	}
}

func TestExpectContinue(t *testing.T) {
	r := start(t)
	expecting := func(length int) string {
		return strings.Replace(head(length), "\r\n\r\n", "\r\nExpect: 100-continue\r\n\r\n", 1)
	}
	s := r.dial(expecting(160))
	s.answer().must(t, http.StatusContinue, "")
	s.say(lines(1)).answer().must(t, 204, "")
	s.say(expecting(policy.MaxRequestBytes+1)).answer().must(t, 413, "16MiB")
	s.mustEnd(t)
	r.holds(lines(1))
	r.counted("too_large", 1)
}

func TestPipelinedRequests(t *testing.T) {
	r := start(t)
	trailed := headStart + "Transfer-Encoding: chunked\r\n\r\n8\r\n{\"n\":2}\n\r\n0\r\nChecksum: 1\r\n\r\n"
	s := r.dial(wholly(`{"n":1}`) + wholly("{oops") + trailed + strings.Replace(wholly(`{"n":3}`), "/ingest", "/ingest?db=x", 1))
	for _, status := range []int{204, 400, 204, 204} {
		s.answer().must(t, status, "")
	}
	r.holds("{\"n\":1}\n{\"n\":2}\n{\"n\":3}")
}

func TestUnreadBodyIsNeverTakenForARequest(t *testing.T) {
	r := start(t)
	s := r.dial(strings.Replace(wholly("x"+wholly("{}")), "/ingest", "/other", 1))
	s.answer().must(t, 404, "")
	s.mustEnd(t)
	r.holds("")
}

// Many clients read nothing until they have written everything.
func TestSenderThatIsStillSendingReadsItsRefusal(t *testing.T) {
	s := start(t).dial("")
	if _, err := io.WriteString(s, wholly(textBody(policy.MaxRequestBytes+4096))); err != nil {
		t.Fatalf("the upload was broken off: %v", err)
	}
	s.answer().must(t, 413, "")
}

func TestSmallRequestAllocatesNothingOfOurs(t *testing.T) {
	r := start(t, func(r *rig) { r.discard, r.config.Token = true, conf.NewSecret("token") })
	s := r.dial("")
	request := []byte(strings.Replace(wholly(lines(1)), "Host:", "Authorization: Bearer token\r\nHost:", 1))
	reply := make([]byte, len(noContent))
	// fasthttp makes one io.LimitedReader to drain each streamed body.
	if n := testing.AllocsPerRun(2000, func() { exchange(s, request, reply) }); n > 1+poolAllocations {
		t.Errorf("%v allocations for each request", n)
	}
}
