package policy

import (
	"math"
	"time"
)

// Stream holds the settings of one stream.
type Stream struct {
	WAL    WAL    `key:"wal" doc:"The stream's log on disk."`
	Buffer Buffer `key:"buffer" doc:"The stream's ring of recent events in memory."`
}

// SetDefaults fills in the default of every key.
func (s *Stream) SetDefaults() {
	s.WAL = WAL{
		Enabled: true, MaxBytes: GiB, OnFull: FullBlock, Retain: Duration(24 * time.Hour),
		Sync: SyncEager, SyncInterval: Duration(250 * time.Millisecond),
	}
	s.Buffer = Buffer{Size: 4 * MiB, Timeout: Duration(time.Second)}
}

// Mode is the buffer mode in force. Unless the user chose one, a slow
// subscriber loses its live copy where the log has another, and else holds up
// publishers.
func (s Stream) Mode() BufferMode {
	switch {
	case s.Buffer.Mode != "":
		return s.Buffer.Mode
	case s.WAL.Enabled:
		return BufferDrop
	default:
		return BufferBlock
	}
}

// WAL holds the settings of a stream's log.
type WAL struct {
	Enabled      bool     `key:"enabled" doc:"Whether events are synced to disk before they are acknowledged. Without the log a restart loses what was not delivered."`
	MaxBytes     Size     `key:"max_bytes" min:"64KiB" doc:"The most disk that the log takes."`
	OnFull       OnFull   `key:"on_full" enum:"block,drop_oldest" doc:"What happens when undelivered events fill the log: withhold acknowledgements, or drop and count the oldest."`
	Retain       Duration `key:"retain" doc:"How long delivered events stay, while there is room for them."`
	Sync         SyncMode `key:"sync" enum:"eager,paced" doc:"Whether a sender that would send more if it were acknowledged gets an fsync at once, and any other request within 100ms (eager), or all wait for sync_interval (paced)."`
	SyncInterval Duration `key:"sync_interval" max:"1m" doc:"The time between fsyncs when no sender is held up."`
}

// SegmentBytes is the size at which a segment is sealed. Space is freed a
// segment at a time, so a small log needs small ones. The writer keeps its
// current segment in memory, so a large log cannot have large ones.
func (w WAL) SegmentBytes() int64 { return int64(min(MiB, w.MaxBytes/8)) }

// slowSync is the length of fsync from which waiting for senders pays. Below
// it, the processor is better used on one group while another is synced.
const slowSync = 4 * time.Millisecond

// SyncDelay is how much longer the writer waits before its next fsync. The last
// one began sinceLast ago and lasted took. heldUp senders wait now, and expected
// did when it ended. awaited says that some request waits, held up or not.
//
// On a slow disk the senders that were just answered get a moment to come back.
// Else they would take turns with the others, and each wait for two fsyncs.
func (w WAL) SyncDelay(sinceLast, took time.Duration, heldUp, expected int, awaited bool) time.Duration {
	switch {
	case heldUp == 0 && awaited && w.Sync != SyncPaced:
		return max(0, min(w.SyncInterval.Std(), AnswerWithin)-sinceLast)
	case heldUp == 0 || w.Sync == SyncPaced:
		return max(0, w.SyncInterval.Std()-sinceLast)
	case heldUp < expected && took >= slowSync:
		return max(0, took+min(took/4, 2*slowSync)-sinceLast)
	}
	return 0
}

// OnFull says what a full log does.
type OnFull string

// The values of on_full.
const (
	FullBlock      OnFull = "block"
	FullDropOldest OnFull = "drop_oldest"
)

// SyncMode says when a sender that waits gets its fsync.
type SyncMode string

// The values of wal.sync.
const (
	SyncEager SyncMode = "eager"
	SyncPaced SyncMode = "paced"
)

// Buffer holds the settings of a stream's ring.
type Buffer struct {
	Mode    BufferMode `key:"mode" enum:"block,timeout,drop" doc:"What a publisher does when the slowest sink has filled the ring: wait, wait for timeout and then overwrite, or overwrite. The default is drop with the log on, where the sink then reads the log, and block with it off."`
	Size    Size       `key:"size" min:"4KiB" doc:"The most memory that the ring takes, unless its newest frame alone is larger."`
	Timeout Duration   `key:"timeout" doc:"How long a publisher waits in the mode timeout."`
}

// BufferMode says what a publisher does when the ring is full.
type BufferMode string

// The values of buffer.mode.
const (
	BufferBlock   BufferMode = "block"
	BufferTimeout BufferMode = "timeout"
	BufferDrop    BufferMode = "drop"
)

// Consumer says how a sink takes part in its stream's retention.
type Consumer struct {
	Required  bool      `key:"required" doc:"Whether the stream holds events until this sink has taken them."`
	MaxLag    *MaxLag   `key:"max_lag" doc:"How far a required sink may fall behind before it is moved forward and the loss is counted. Takes one of bytes and age."`
	StartFrom StartFrom `key:"start_from" enum:"earliest,latest" doc:"Where a sink that has no cursor yet starts."`
}

// SetDefaults fills in the default of every key.
func (c *Consumer) SetDefaults() { *c = Consumer{Required: true, StartFrom: Earliest} }

// MaxLag bounds a sink's backlog. Exactly one field is above zero.
type MaxLag struct {
	Bytes Size     `key:"bytes" min:"1B" doc:"The most of the log, as stored on disk, that the sink holds."`
	Age   Duration `key:"age" min:"1ms" doc:"The age of the oldest event that the sink holds, counted while the node runs."`
}

// Allows reports whether a backlog of this size and age is within the bound.
// A nil MaxLag allows any.
func (m *MaxLag) Allows(bytes int64, age time.Duration) bool {
	return m == nil || (m.Bytes == 0 || bytes <= int64(m.Bytes)) && (m.Age == 0 || age <= m.Age.Std())
}

// StartFrom says where a reader with no stored position starts.
type StartFrom string

// The values of start_from.
const (
	Earliest StartFrom = "earliest"
	Latest   StartFrom = "latest"
)

// DeadLetters holds the settings of a sink's dead letters.
type DeadLetters struct {
	MaxBytes Size   `key:"max_bytes" min:"64KiB" doc:"The most disk that the sink's dead letters take."`
	OnFull   OnFull `key:"on_full" enum:"block,drop_oldest" doc:"What happens at max_bytes: the sink waits, or the oldest dead letters are dropped and counted."`
}

// SetDefaults fills in the default of every key.
func (d *DeadLetters) SetDefaults() { *d = DeadLetters{MaxBytes: 128 * MiB, OnFull: FullBlock} }

// Stream gives the settings of the stream that stores the dead letters. It
// keeps no history: a letter that was replayed or purged may go at once.
func (d DeadLetters) Stream() Stream {
	var s Stream
	s.SetDefaults()
	s.WAL.MaxBytes, s.WAL.OnFull, s.WAL.Retain = d.MaxBytes, d.OnFull, 0
	s.Buffer.Size = 64 * KiB
	return s
}

// ReceiptStream gives the settings of the stream that stores a sink's receipts.
// They stay while there is room, so that a sink added later finds them.
func ReceiptStream() Stream {
	var s Stream
	s.SetDefaults()
	s.WAL.MaxBytes, s.WAL.Retain, s.Buffer.Size = 64*MiB, math.MaxInt64, 64*KiB
	return s
}

// DefaultMinFree is node.min_free where the user gave none.
func DefaultMinFree(diskBytes int64) Size { return min(256*MiB, Size(diskBytes/10)) }

// Claim says why a sealed segment is still on disk. Space is taken from the
// weakest claims first.
type Claim uint8

const (
	// History has been delivered to every required sink.
	History Claim = iota
	// Orphaned is the backlog of a sink that was removed from the definition.
	Orphaned
	// Held is the backlog of a required sink.
	Held
)

// Takes is the strongest claim that gives way when room is needed.
func (o OnFull) Takes() Claim {
	if o == FullDropOldest {
		return Held
	}
	return Orphaned
}
