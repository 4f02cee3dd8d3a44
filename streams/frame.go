package streams

import (
	"encoding/binary"
	"fmt"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/wal"
)

// The bits of a frame body's first byte. docs/disk-format.md has the layout.
const (
	flagHead         = 1 << 0 // it repeats every checkpoint and the recent epochs
	flagCompressed   = 1 << 1
	flagSynchronised = 1 << 2 // the kernel called the wall clock synchronised
	flagsMax         = 1<<3 - 1
)

// Header is a frame's body, up to its events.
type Header struct {
	// First is the id of the first event, or of the next one if Count is zero.
	First        event.ID
	Count        int
	PayloadBytes int
	Clocks       Clocks
	Checkpoints  []event.Checkpoint
	// Head frames hold no events. They let the log be read without what came before.
	Head bool

	epochs     []epoch
	compressed bool
	blockBytes int // before compression
}

func (h *Header) append(dst []byte) []byte {
	var flags byte
	if h.Head {
		flags |= flagHead
	}
	if h.compressed {
		flags |= flagCompressed
	}
	if h.Clocks.Synchronised {
		flags |= flagSynchronised
	}
	dst = binary.LittleEndian.AppendUint64(append(dst, flags), h.First.Epoch)
	dst = binary.AppendUvarint(dst, h.First.Offset)
	dst = binary.AppendUvarint(dst, uint64(h.Count))
	dst = binary.AppendUvarint(dst, uint64(h.PayloadBytes))
	dst = binary.AppendUvarint(dst, uint64(h.blockBytes-h.PayloadBytes))
	dst = binary.LittleEndian.AppendUint64(dst, h.Clocks.Boot)
	dst = binary.LittleEndian.AppendUint64(dst, uint64(h.Clocks.Wall))
	dst = binary.AppendVarint(dst, int64(h.Clocks.Uptime))
	dst = binary.AppendVarint(dst, h.Clocks.Running.Milliseconds())
	dst = binary.AppendUvarint(dst, uint64(len(h.Checkpoints)))
	for _, c := range h.Checkpoints {
		dst = event.AppendField(event.AppendField(dst, c.Key), c.Value)
	}
	if h.Head {
		dst = binary.AppendUvarint(dst, uint64(len(h.epochs)))
		for _, e := range h.epochs {
			dst = binary.AppendUvarint(binary.LittleEndian.AppendUint64(dst, e.ID), e.First)
		}
	}
	return dst
}

// parseBody splits a body into its header and its stored events. Checkpoints
// and epochs cost allocations, so they are read only if whole is set.
func parseBody(body []byte, whole bool) (h Header, stored []byte, err error) {
	r := event.NewReader(body)
	flags := r.Int(flagsMax)
	h.Head, h.compressed = flags&flagHead != 0, flags&flagCompressed != 0
	h.First = event.ID{Epoch: r.Uint64(), Offset: r.Uvarint()}
	h.Count, h.PayloadBytes = r.Int(wal.MaxBodyBytes), r.Int(wal.MaxBodyBytes)
	h.blockBytes = h.PayloadBytes + r.Int(wal.MaxBodyBytes-h.PayloadBytes)
	h.Clocks = Clocks{
		Boot: r.Uint64(), Wall: int64(r.Uint64()), Uptime: time.Duration(r.Varint()),
		Running: time.Duration(r.Varint()) * time.Millisecond, Synchronised: flags&flagSynchronised != 0,
	}
	for range r.Int(r.Len()) {
		if key, value := r.Field(), r.Field(); whole {
			h.Checkpoints = append(h.Checkpoints, event.Checkpoint{Key: string(key), Value: append([]byte(nil), value...)})
		}
	}
	if h.Head {
		for range r.Int(maxEpochs) {
			if e := (epoch{ID: r.Uint64(), First: r.Uvarint()}); whole {
				h.epochs = append(h.epochs, e)
			}
		}
	}
	if r.Err() != nil || h.First.Offset > math.MaxInt64 || h.Count > h.PayloadBytes {
		return Header{}, nil, event.ErrMalformed
	}
	return h, r.Bytes(r.Len()), nil
}

// leastCompressed is the size below which zstd's own header outweighs its gain.
const leastCompressed = 192

// A compressor holds about 1 MiB of tables, so the node shares a few. The
// frame's CRC makes zstd's own needless.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(event.BatchBytes/2), zstd.WithLowerEncoderMem(true), zstd.WithEncoderConcurrency(codecs())))
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		return must(zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(wal.MaxBodyBytes),
			zstd.WithDecoderConcurrency(codecs())))
	})
)

func codecs() int { return min(runtime.NumCPU(), runtime.GOMAXPROCS(0), 4) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(fmt.Sprintf("streams: fixed zstd options refused: %v", err))
	}
	return v
}

// packed is a batch's events as a frame stores them.
type packed struct {
	stored     []byte
	blockBytes int
	buffer     *event.Buffer // holds stored, if it is compressed
}

// SetForwarded says whether a sink sends the stream's blocks to another node.
// Large ones then keep their compressed form while they are in memory.
func (s *Stream) SetForwarded(forwarded bool) { s.compression.forwarded.Store(forwarded) }

func (c *compression) pack(b *event.Batch) packed {
	block, forwarded := b.Block(), c.forwarded.Load()
	if len(block) < leastCompressed {
		return packed{stored: block, blockBytes: len(block)}
	}
	buffer, done := b.TakeCompressedPayloads(), b.Bytes()
	if buffer == nil {
		if c.skips(len(block)) {
			return packed{stored: block, blockBytes: len(block)}
		}
		// The next node changes the runs but not the payloads, so it can store
		// those as they come if they are a zstd frame of their own.
		if !forwarded || done < event.LargeBlock {
			done = len(block)
		}
		buffer = event.NewBuffer(c.room(len(block)))
		buffer.B = c.append(buffer.B, block[:done])
	}
	if done < len(block) {
		buffer.B = compressor().EncodeAll(block[done:], buffer.B)
	}
	if len(buffer.B) >= len(block) {
		buffer.Release()
		return packed{stored: block, blockBytes: len(block)}
	}
	if forwarded {
		b.KeepCompressed(buffer.B, len(block))
	}
	return packed{buffer.B, len(block), buffer}
}

func (p *packed) release() {
	if p.buffer != nil {
		p.buffer.Release()
	}
	*p = packed{}
}

// decodeSlack lets zstd copy in whole words past the end of its output.
const decodeSlack = 32

func unpack(h *Header, stored []byte) (*event.Batch, error) {
	block := event.NewBuffer(h.blockBytes + decodeSlack)
	if h.compressed {
		decoded, err := decompressor().DecodeAll(stored, block.B)
		if err != nil {
			block.Release()
			return nil, fmt.Errorf("%w: %w", event.ErrMalformed, err)
		}
		block.B = decoded
	} else {
		block.B = append(block.B, stored...)
	}
	return event.FromBlock(block, h.Count, h.PayloadBytes)
}
