package opcua

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/gopcua/opcua/ua"
)

const (
	// chunkBytes is the largest piece of a message, and leastChunkBytes the least
	// buffer that the standard allows.
	chunkBytes      = 1 << 16
	leastChunkBytes = 8192
	// headerBytes is a chunk's type, a letter that says whether more follow, and its size.
	headerBytes = 8

	chunkMore, chunkFinal, chunkAbort = 'C', 'F', 'A'
)

var errHungUp = errors.New("the server closed the connection")

// transport carries chunks over one connection, as in OPC 10000-6, 7.1.
type transport struct {
	conn net.Conn
	in   *bufio.Reader
	// sendBytes is the largest chunk that the server takes.
	sendBytes int
	// requestBytes and requestChunks are the server's limits on a request, or zero.
	requestBytes, requestChunks uint32
}

// greet agrees on the sizes of chunks and messages.
func greet(ctx context.Context, conn net.Conn, endpoint string) (*transport, error) {
	t := &transport{conn: conn, in: bufio.NewReaderSize(conn, chunkBytes)}
	hello := ua.NewBuffer([]byte("HELF\x00\x00\x00\x00"))
	// The protocol's version, both buffers, the largest reply, and no limit on its chunks.
	for _, n := range [...]uint32{0, chunkBytes, chunkBytes, messageBytes, 0} {
		hello.WriteUint32(n)
	}
	hello.WriteString(endpoint)
	setSize(hello.Bytes(), hello.Len())
	if err := t.write(ctx, hello.Bytes()); err != nil {
		return nil, err
	}
	chunk, err := t.read(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	if string(chunk[:4]) != "ACKF" || len(chunk) < headerBytes+20 {
		return nil, fmt.Errorf("it answers with %q, and not as an OPC UA server", chunk[:4])
	}
	if t.sendBytes = int(min(binary.LittleEndian.Uint32(chunk[headerBytes+4:]), chunkBytes)); t.sendBytes < leastChunkBytes {
		return nil, fmt.Errorf("its buffer of %d bytes is smaller than the standard allows", t.sendBytes)
	}
	t.requestBytes, t.requestChunks = binary.LittleEndian.Uint32(chunk[headerBytes+12:]), binary.LittleEndian.Uint32(chunk[headerBytes+16:])
	return t, nil
}

// takes reports whether a request is within the server's limits. On a larger one it would hang up.
func (t *transport) takes(bytes, chunks int) bool {
	return (t.requestBytes == 0 || uint32(bytes) <= t.requestBytes) && (t.requestChunks == 0 || uint32(chunks) <= t.requestChunks)
}

func setSize(chunk []byte, size int) { binary.LittleEndian.PutUint32(chunk[4:], uint32(size)) }

// write closes the connection if ctx ends meanwhile, since nothing can follow half a chunk.
func (t *transport) write(ctx context.Context, chunk []byte) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	defer context.AfterFunc(ctx, func() { _ = t.conn.Close() })()
	_, err := t.conn.Write(chunk)
	return explain(ctx, err)
}

// read gives the next chunk, which lasts until the next call. At wake, if that
// is set, it may give os.ErrDeadlineExceeded. A read that is cut short takes
// nothing from the connection, so the session can still be closed.
func (t *transport) read(ctx context.Context, wake time.Time) ([]byte, error) {
	_ = t.conn.SetReadDeadline(wake) // a closed connection shows below
	woken := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = t.conn.SetReadDeadline(time.Now())
		close(woken)
	})
	defer func() {
		if !stop() {
			<-woken // or it could cut the next read short
		}
	}()
	header, err := t.in.Peek(headerBytes)
	if err != nil {
		return nil, explain(ctx, err)
	}
	size := binary.LittleEndian.Uint32(header[4:])
	if size < headerBytes || size > chunkBytes {
		return nil, fmt.Errorf("a chunk of the type %q claims %d bytes, and may have %d to %d", header[:3], size, headerBytes, chunkBytes)
	}
	chunk, err := t.in.Peek(int(size))
	if err != nil {
		return nil, explain(ctx, err)
	}
	_, _ = t.in.Discard(len(chunk)) // it is in the buffer
	switch string(chunk[:3]) {
	case "ERR":
		return nil, readRefusal(chunk[headerBytes:])
	case "CLO":
		return nil, errHungUp
	}
	return chunk, nil
}

func explain(ctx context.Context, err error) error {
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return errHungUp
	}
	return err
}

// woke reports whether read came back only because it was time to.
func woke(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

// readRefusal gives the server's reason for ending a connection or a reply.
func readRefusal(body []byte) error {
	b := ua.NewBuffer(body)
	status := ua.StatusCode(b.ReadUint32())
	if reason := b.ReadString(); reason != "" {
		return fmt.Errorf("%w: %.200q", status, reason)
	}
	return status
}
