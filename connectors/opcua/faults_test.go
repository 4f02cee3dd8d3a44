package opcua

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gopcua/opcua/ua"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/connectors/internal/sourcetest"
	"github.com/outfall/outfall/tests/field"
	"github.com/outfall/outfall/tests/rig"
)

// bodyAt is where the body of a chunk without security starts.
const bodyAt = 24

// faulty gives a check of a server with one array, whose chunks pass through
// change. The server hangs up after a chunk for which that gives false.
func faulty(t *testing.T, change func(chunk []byte) ([]byte, bool)) func() connectors.Finding {
	return faultyWith(t, `"ns=2;i=1"`, change)
}

func faultyWith(t *testing.T, nodes string, change func(chunk []byte) ([]byte, bool)) func() connectors.Finding {
	sound, address := rig.Address(t), rig.Address(t)
	field.Serve(t, sound, field.ScriptedOPCUA{Value: func(string) *ua.DataValue {
		return &ua.DataValue{Value: ua.MustVariant([][]string{{"marker", "b"}, {"c", "d"}})}
	}}.Converse)
	field.Serve(t, address, func(client net.Conn) {
		server, err := net.Dial("tcp", sound)
		if err != nil {
			t.Error(err)
			return
		}
		defer server.Close()
		go func() {
			_, _ = io.Copy(server, client)
			_ = server.Close()
		}()
		for goOn := true; goOn; {
			var header [8]byte
			if _, err := io.ReadFull(server, header[:]); err != nil {
				return
			}
			chunk := append(header[:], make([]byte, binary.LittleEndian.Uint32(header[4:])-8)...)
			if _, err := io.ReadFull(server, chunk[8:]); err != nil {
				return
			}
			chunk, goOn = change(chunk)
			_, _ = client.Write(chunk) // the reader finds the end
		}
	})
	config, _ := sourcetest.Configure(t, SourceKind, `{endpoint: "opc.tcp://`+address+`", timeout: 1m, security_mode: None, nodes: `+nodes+`}`)
	return func() connectors.Finding { return config.(*Config).Check(t.Context(), sinktest.Env()) }
}

// Each four bytes of the reply to a read are in turn made a length of two thousand million.
func TestALengthThatLiesIsRefusedAndNotAllocated(t *testing.T) {
	var at, size atomic.Int64
	check := faulty(t, func(chunk []byte) ([]byte, bool) {
		if bytes.Contains(chunk, []byte("marker")) {
			size.Store(int64(len(chunk)))
			binary.LittleEndian.PutUint32(chunk[at.Load():], 0x7FFFFFF0)
		}
		return chunk, true
	})
	var causes strings.Builder
	for at.Store(bodyAt); at.Load() == bodyAt || at.Load()+4 <= size.Load(); at.Add(1) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		causes.WriteString(check().Detail)
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 16<<20 {
			t.Errorf("a false length at byte %d takes %d bytes", at.Load(), after.TotalAlloc-before.TotalAlloc)
		}
	}
	for _, want := range []string{"array length 2147483632 exceeds", "BadEncodingLimitsExceeded", "unexpected EOF"} {
		if !strings.Contains(causes.String(), want) {
			t.Errorf("no check says %s", want)
		}
	}
}

func TestTheCauseOfAHangUpIsNamed(t *testing.T) {
	for want, last := range map[string]string{
		"claims 2147483632":   "MSGF\xF0\xFF\xFF\x7F",
		"BadTCPServerTooBusy": "ERRF\x10\x00\x00\x00\x00\x00\x7D\x80\xFF\xFF\xFF\xFF",
		"closed the conn":     "",
	} {
		finding := faulty(t, func(chunk []byte) ([]byte, bool) {
			if bytes.Contains(chunk, []byte("marker")) {
				return []byte(last), false
			}
			return chunk, true
		})()
		if !strings.Contains(finding.Detail, want) {
			t.Errorf("the check says %q; want %s", finding.Detail, want)
		}
	}
}

// The library's own channel takes such a request as a server would, and panics.
func TestARequestInPlaceOfAReplyIsRefused(t *testing.T) {
	request := ua.NewBuffer(nil)
	request.WriteStruct(ua.NewFourByteExpandedNodeID(0, ua.ServiceTypeID(new(ua.OpenSecureChannelRequest))))
	request.WriteStruct(&ua.OpenSecureChannelRequest{
		RequestHeader: &ua.RequestHeader{AuthenticationToken: ua.NewTwoByteNodeID(0)}, SecurityMode: ua.MessageSecurityModeNone,
	})
	finding := faulty(t, func(chunk []byte) ([]byte, bool) {
		if bytes.Contains(chunk, []byte("marker")) {
			chunk = append(chunk[:bodyAt], request.Bytes()...)
			setSize(chunk, len(chunk))
		}
		return chunk, true
	})()
	if !strings.Contains(finding.Detail, "BadUnknownResponse") {
		t.Error(finding)
	}
}

func TestChunksOutOfTurnAreRefused(t *testing.T) {
	for want, at := range map[string]int{"of the type": 0, "TokenUnknown": 12, "SequenceNumberInvalid": 16} {
		finding := faulty(t, func(chunk []byte) ([]byte, bool) {
			if bytes.Contains(chunk, []byte("marker")) {
				chunk[at]++
			}
			return chunk, true
		})()
		if !strings.Contains(finding.Detail, want) {
			t.Errorf("the check says %q; want %s", finding.Detail, want)
		}
	}
}

func TestKeysForAnotherRequestAreRefused(t *testing.T) {
	finding := faulty(t, func(chunk []byte) ([]byte, bool) {
		if at := bytes.Index(chunk, []byte("#None")); bytes.HasPrefix(chunk, []byte("OPNF")) {
			chunk[at+len("#None")+12]++ // after two empty strings and the chunk's number
		}
		return chunk, true
	})()
	if !strings.Contains(finding.Detail, errUnaskedKeys.Error()) {
		t.Error(finding)
	}
}

func TestRequestsKeepToTheServersLimits(t *testing.T) {
	var nodes []string
	for i := range 300 {
		nodes = append(nodes, fmt.Sprintf(`"ns=2;s=%060d"`, i))
	}
	for _, limit := range []struct{ at, value uint32 }{{20, 8000}, {24, 1}} { // MaxMessageSize, MaxChunkCount
		var replies atomic.Int64
		finding := faultyWith(t, "["+strings.Join(nodes, ",")+"]", func(chunk []byte) ([]byte, bool) {
			if bytes.HasPrefix(chunk, []byte("ACKF")) {
				binary.LittleEndian.PutUint32(chunk[12:], leastChunkBytes)
				binary.LittleEndian.PutUint32(chunk[limit.at:], limit.value)
			} else if bytes.Contains(chunk, []byte("marker")) {
				replies.Add(1)
			}
			return chunk, true
		})()
		if finding.Verdict != connectors.Passed || replies.Load() != 4 {
			t.Errorf("with %v the nodes take %d requests: %v", limit, replies.Load(), finding)
		}
	}
}

func TestAnArrayThatIsTooLongSparesTheRest(t *testing.T) {
	long := ua.MustVariant(make(ua.ByteArray, ua.MaxVariantArrayLength+1))
	keys := serve(t, field.ScriptedOPCUA{Value: func(id string) *ua.DataValue {
		if id == "ns=2;s=Long" {
			return &ua.DataValue{Value: long}
		}
		return &ua.DataValue{Value: ua.MustVariant(true)}
	}}) + `, security_mode: None, nodes: ["ns=2;s=A", "ns=2;s=Long"]`
	for _, mode := range []string{"subscribe", "poll"} {
		t.Run(mode, func(t *testing.T) {
			stored := sourcetest.Start(t, SourceKind, "{"+keys+", mode: "+mode+"}", nil).AwaitEvents(3)
			const a = `in/A {"name":"A","value":true,"status":"Good"}`
			if got := slices.Sorted(slices.Values(stored.Lines()[:3])); !slices.Equal(got, []string{a, a, `in/Long {"name":"Long","status":"BadEncodingLimitsExceeded"}`}) ||
				!strings.Contains(fmt.Sprint(stored.Degraded), "s=Long is BadEncodingLimitsExceeded") {
				t.Errorf("the events are %s, and the trouble %v", got, stored.Degraded)
			}
		})
	}
}

func FuzzValue(f *testing.F) {
	f.Add([]byte("\x01\xC6\x02\x00\x00\x00\x01\x00\x00\x00\x02\x00\x00\x00\x02\x00\x00\x00\x01\x00\x00\x00\x02\x00\x00\x00"))
	f.Add([]byte("\x01\x16\x01\x00\x76\x03\x01\x10\x00\x00\x00ABCDEFGHIJKLMNOP"))
	f.Add([]byte("\x01\x12\xC1\x00\x05\x00\x01\x00\x00\x00u\x02\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		v := new(ua.DataValue)
		if _, err := v.Decode(wire); err == nil {
			if payload, _ := (&node{head: []byte(`{"name":"n"`)}).appendPayload(nil, v); !json.Valid(payload) {
				t.Fatalf("%x gives %s", wire, payload)
			}
		}
	})
}
