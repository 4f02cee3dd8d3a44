package streams

import (
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/huff0"

	"github.com/outfall/outfall/streams/event"
)

// On data with few repeats, such as waveforms, zstd spends two thirds of its
// time on a search that saves little. A stream skips that search, or compressing
// altogether, but only while that is what holds it up: at a gateway's usual
// rates flash is dearer.
const (
	// A stream is pressed while compressing takes a quarter of each such time.
	pressureWindow = 100 * time.Millisecond
	// leastHurried is the size of block from which the choice matters.
	leastHurried = 16 << 10
	// hurriedGrowth is how much larger a block may get for it.
	hurriedGrowth = 1.4
	// hopelessShare is a size, as a share of the block's, that entropy coding cannot come near.
	hopelessShare = 0.25
	// hurriedRun is how many blocks go by between two comparisons.
	hurriedRun = 64
	// pieceBytes is the most that the library compresses with no copy of its history, which is a seventh faster.
	pieceBytes = 64 << 10
)

// compression chooses how one stream's blocks are compressed. The zero value is ready for use.
type compression struct {
	forwarded atomic.Bool

	mu sync.Mutex
	// spent is the time that compressing in full has taken since began, or would have.
	began   time.Time
	spent   time.Duration
	pressed bool
	// share is what zstd made of its last block. That holds for so many more, if
	// it is above zero; a number below zero counts the blocks until the next try.
	share float64
	left  int
	// nanosPerByte is what that block took.
	nanosPerByte float64
}

// room guesses the size of a block's frame, since growing a buffer makes garbage.
func (c *compression) room(blockBytes int) int {
	if blockBytes > 4*event.BatchBytes { // one large event, such as an image, may hardly compress
		return blockBytes
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return int(float64(blockBytes) * min(1, max(hopelessShare, c.share*hurriedGrowth)))
}

// append adds the block as zstd: one frame if the stream is forwarded.
func (c *compression) append(dst, block []byte) []byte {
	if len(block) < leastHurried {
		return compressor().EncodeAll(block, dst)
	}
	allowed, pressed := c.allowance(len(block))
	if allowed > 0 {
		if frame := appendEntropyCoded(dst, block); len(frame)-len(dst) <= allowed {
			c.hurried(len(block))
			return frame
		}
	}
	began, start, pieces := time.Now(), len(dst), 1
	if pressed && !c.forwarded.Load() {
		pieces += (len(block) - 1) / pieceBytes
	}
	for piece := range slices.Chunk(block, (len(block)+pieces-1)/pieces) {
		dst = compressor().EncodeAll(piece, dst)
	}
	took := time.Since(began)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.share, c.nanosPerByte = float64(len(dst)-start)/float64(len(block)), float64(took)/float64(len(block))
	switch c.spend(took); {
	case allowed > 0:
		c.left = -hurriedRun
	case c.left < 0:
		c.left++
	default:
		c.left = hurriedRun
	}
	return dst
}

// skips reports whether a block is stored as it is, since zstd would save too little.
func (c *compression) skips(blockBytes int) bool {
	if blockBytes < leastHurried || c.forwarded.Load() {
		return false
	}
	allowed, _ := c.allowance(blockBytes)
	if allowed >= blockBytes {
		c.hurried(blockBytes)
	}
	return allowed >= blockBytes
}

// allowance is the most that a block may take without the search, or zero.
func (c *compression) allowance(blockBytes int) (allowed int, pressed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pressed = c.pressed && time.Since(c.began) <= 2*pressureWindow
	if !pressed || c.left <= 0 || c.share < hopelessShare {
		return 0, pressed
	}
	return int(c.share * hurriedGrowth * float64(blockBytes)), true
}

func (c *compression) hurried(blockBytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.left = max(0, c.left-1)
	c.spend(time.Duration(c.nanosPerByte * float64(blockBytes)))
}

// spend is called with the lock held.
func (c *compression) spend(d time.Duration) {
	c.spent += d
	if window := time.Since(c.began); window >= pressureWindow {
		c.pressed, c.began, c.spent = c.spent >= window/4, time.Now(), 0
	}
}

var huffmanScratch = sync.Pool{New: func() any { return &huff0.Scratch{Reuse: huff0.ReusePolicyNone} }}

// appendEntropyCoded adds a zstd frame (RFC 8878) whose blocks hold literals
// and no sequences. The library has no such level.
func appendEntropyCoded(dst, data []byte) []byte {
	const (
		magic, sizeInFourBytes, window128KiB = 0xFD2FB528, 2 << 6, 7 << 3
		blockBytes                           = 128 << 10
		rawBlock, compressedBlock            = 0, 2 << 1
		huffmanInFourStreams                 = 2 | 3<<2
		// A block's header of literals, and its count of sequences.
		overhead = 5 + 1
	)
	dst = append(binary.LittleEndian.AppendUint32(dst, magic), sizeInFourBytes, window128KiB)
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(data)))
	scratch, _ := huffmanScratch.Get().(*huff0.Scratch)
	defer huffmanScratch.Put(scratch)
	for len(data) > 0 {
		literals := data[:min(len(data), blockBytes)]
		data = data[len(literals):]
		header := func(kind, size int) {
			if len(data) == 0 {
				kind |= 1
			}
			dst = append(dst, byte(size<<3|kind), byte(size>>5), byte(size>>13))
		}
		coded, _, err := huff0.Compress4X(literals, scratch)
		if err != nil || len(coded)+overhead >= len(literals) {
			header(rawBlock, len(literals))
			dst = append(dst, literals...)
			continue
		}
		header(compressedBlock, len(coded)+overhead)
		sizes := huffmanInFourStreams | uint64(len(literals))<<4 | uint64(len(coded))<<22
		dst = append(binary.LittleEndian.AppendUint32(dst, uint32(sizes)), byte(sizes>>32))
		dst = append(append(dst, coded...), 0)
	}
	return dst
}
