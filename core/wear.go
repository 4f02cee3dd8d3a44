package core

import (
	"bytes"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/outfall/outfall/core/status"
)

const (
	pageBytes = 4096
	// journalBytes is what ext4 adds to an fsync that grows a file, and charges to
	// no process: a descriptor, the inode's block and a commit block.
	journalBytes = 3 * pageBytes
	// growthBytes is added if the file takes new blocks: a bitmap and its group's descriptor.
	growthBytes = 2 * pageBytes
	// The rate a day is that since the older of two marks, which are markEvery
	// apart. There is none until estimateAfter has passed.
	markEvery, estimateAfter = time.Hour, 10 * time.Second
)

// wear holds what the node had written at two times.
type wear struct {
	mu           sync.Mutex
	older, newer mark
}

type mark struct {
	at      time.Time
	written uint64
}

// note makes a mark if one is due.
func (w *wear) note(now time.Time, written func() uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.newer.at.IsZero() {
		w.newer = mark{now, written()}
		w.older = w.newer
	} else if now.Sub(w.newer.at) >= markEvery {
		w.older, w.newer = w.newer, mark{now, written()}
	}
}

func (w *wear) describe(now time.Time, written func() uint64) status.Flash {
	w.mu.Lock()
	defer w.mu.Unlock()
	flash := status.Flash{WrittenBytes: written()}
	if passed := now.Sub(w.older.at); !w.older.at.IsZero() && passed >= estimateAfter {
		flash.BytesPerDay = new(float64(flash.WrittenBytes-w.older.written) * 24 / passed.Hours())
	}
	return flash
}

func (n *Node) describeFlash(node *status.Node) { node.Flash = n.wear.describe(time.Now(), n.written) }

// written is what the process has made its disks write.
func (n *Node) written() uint64 {
	var appended, fsyncs, growths uint64
	for _, s := range n.store.Streams() {
		more, times := s.Appended()
		appended, fsyncs, growths = appended+more, fsyncs+times, growths+min(times, more/pageBytes)
	}
	pages, counted := dirtiedBytes()
	if !counted { // each fsync writes the log's last page again
		pages = appended + fsyncs*pageBytes
	}
	return pages + fsyncs*journalBytes + growths*growthBytes
}

// dirtiedBytes is the kernel's count of the process's writes, which not every kernel keeps.
func dirtiedBytes() (total uint64, counted bool) {
	text, _ := os.ReadFile("/proc/self/io")
	_, text, _ = bytes.Cut(text, []byte("\nwrite_bytes: "))
	text, _, _ = bytes.Cut(text, []byte("\n"))
	total, err := strconv.ParseUint(string(text), 10, 64)
	return total, err == nil
}
