package ros2

import (
	"bytes"
	"encoding/binary"
	"math"
	"sync"
)

const (
	// maxPublishers bounds each of the two generations of publishers.
	maxPublishers = 4096
	idBytes       = 16
)

// attachment is what rmw_zenoh sends beside each message.
type attachment struct {
	sequence, time int64
	publisher      [idBytes]byte
}

// parseAttachment also takes the older form, in which each part follows its name.
func parseAttachment(b []byte) (a attachment, ok bool) {
	if b = bytes.TrimPrefix(b, []byte("\x0fsequence_number")); len(b) < 8 {
		return a, false
	}
	a.sequence = int64(binary.LittleEndian.Uint64(b))
	if b = bytes.TrimPrefix(b[8:], []byte("\x10source_timestamp")); len(b) < 8 {
		return a, false
	}
	a.time = int64(binary.LittleEndian.Uint64(b))
	if b = bytes.TrimPrefix(b[8:], []byte("\x0asource_gid")); len(b) != 1+idBytes || b[0] != idBytes {
		return a, false
	}
	a.publisher = [idBytes]byte(b[1:])
	return a, a.sequence >= 0
}

// publishers holds each publisher's last sequence number. Those that have gone
// quiet are forgotten a generation at a time.
type publishers struct {
	mu            sync.Mutex // against a source that was left behind
	recent, older map[[idBytes]byte]int64
}

// missed gives how many of a publisher's messages lie between this one and the
// one before. What it sent before the first that was seen is not missed.
func (p *publishers) missed(a attachment) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	last, known := p.recent[a.publisher]
	if !known {
		if last, known = p.older[a.publisher]; p.recent == nil || len(p.recent) >= maxPublishers {
			p.recent, p.older = map[[idBytes]byte]int64{}, p.recent
		}
	}
	if p.recent[a.publisher] = a.sequence; !known || a.sequence <= last {
		return 0
	}
	return int(min(a.sequence-last-1, math.MaxInt32))
}
