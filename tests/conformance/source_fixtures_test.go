package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/outfall/outfall/tests/rig"
)

// sourceFixture is how the suite drives one kind of source.
type sourceFixture struct {
	// answers is set if the source can refuse input. Otherwise it must keep what
	// it cannot decode.
	answers bool
	// cannot gives, for each case that does not apply, the reason.
	cannot map[string]string
	// open makes a sender that lasts until t ends.
	open func(t *testing.T) sender
	// unwrap is for a source that has a format of its own and no decoder key. It
	// gives the line that was sent, from the record that it became.
	unwrap func(record string) string
	// A source that fetches its own input has one of these in place of open.
	record recorder
	device *device
	// own is the cases of a source that has no far end.
	own map[string]func(*sourceTrial)
}

// sender is the far end of a source.
type sender struct {
	// keys is the source's config but for its decoder, as in a flow mapping.
	keys string
	// messages is set if each line travels as a message of its own.
	messages bool
	// idle is a key that changes nothing, by which a reload restarts a source that has no decoder.
	idle string
	// prompt is a key by which input that a stop left unacknowledged comes again
	// soon. Only the cases under load use it: with a full log it could cause repeats.
	prompt string
	// malformed is what the refusal of a second event that is cut short says, if not its line.
	malformed string
	// stdin, if set, gives each node that starts its standard input.
	stdin func() io.Reader
	// send hands over JSON Lines. After nil the sender will not send them again.
	// It may block, or fail with errTryAgain or errRefused.
	send func(ctx context.Context, lines string) error
	// stall sends the start of an event, and never the rest.
	stall func(start string) error
}

var (
	errTryAgain = errors.New("the source did not take the input this time")
	errRefused  = errors.New("the source will never take the input")
)

var sourceFixtures = map[string]sourceFixture{
	"can":    {record: candumpRecording},
	"modbus": {device: modbusDevice},
	"opcua":  {device: opcuaDevice},
	"http":   {answers: true, open: httpSender},
	"file":   {open: fileSender},
	"kafka": {open: kafkaSender, cannot: map[string]string{
		"stop while stalled": "a broker hands out only whole records",
	}},
	"internal": {own: internalCases},
	"mcap":     {record: mcapRecorder},
	"mqtt":     {open: mqttSender},
	"nats": {open: natsSender, cannot: map[string]string{
		"stop while stalled": "a server hands out only whole messages",
	}},
	"ros2_live": {device: ros2Device},
	"stdin": {open: stdinSender, cannot: map[string]string{
		"restarts under load": "a pipe has no acknowledgement, and ends with the process",
	}},
}

func httpSender(t *testing.T) sender {
	address := rig.Address(t)
	client := &http.Client{Transport: new(http.Transport)}
	t.Cleanup(client.CloseIdleConnections)
	return sender{
		keys: "listen: " + address,
		send: func(ctx context.Context, lines string) error {
			request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+"/ingest", strings.NewReader(lines))
			if err != nil {
				return err
			}
			response, err := client.Do(request)
			if err != nil {
				return fmt.Errorf("%w: %w", errTryAgain, err)
			}
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			switch status := response.StatusCode; {
			case status == http.StatusNoContent:
				return nil
			case status == http.StatusServiceUnavailable && response.Header.Get("Retry-After") != "":
				return errTryAgain
			}
			return fmt.Errorf("%w: %s: %s", errRefused, response.Status, body)
		},
		stall: func(start string) error {
			c, err := net.Dial("tcp", address)
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = c.Close() })
			_, err = fmt.Fprintf(c, "POST /ingest HTTP/1.1\r\nHost: node\r\nContent-Length: %d\r\n\r\n%s", len(start)+1, start)
			return err
		},
	}
}

// writing makes a sender of what writes to the file that target gives.
func writing(s sender, target func() *os.File) sender {
	s.send = func(ctx context.Context, lines string) error {
		f := target()
		// Closing is what ends a write to a pipe that nobody reads.
		defer context.AfterFunc(ctx, func() { _ = f.Close() })()
		_, err := f.WriteString(lines)
		return err
	}
	s.stall = func(start string) error { return s.send(context.Background(), start) }
	return s
}

func fileSender(t *testing.T) sender {
	f, err := os.Create(filepath.Join(t.TempDir(), "input"))
	rig.Must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return writing(sender{keys: fmt.Sprintf("paths: [%q], poll_interval: 10ms", f.Name())}, func() *os.File { return f })
}

func stdinSender(t *testing.T) sender {
	var latest atomic.Pointer[os.File]
	return writing(sender{stdin: func() io.Reader {
		r, w, err := os.Pipe()
		rig.Must(t, err)
		t.Cleanup(func() { _, _ = w.Close(), r.Close() })
		latest.Store(w)
		return r
	}}, latest.Load)
}
