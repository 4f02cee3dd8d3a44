// Package parquet is the sink that writes events to a folder of Parquet files.
//
// A file's name follows from its range, which is pinned. A file is written
// under a hidden name, synced and then renamed, so a reader sees it whole or not
// at all. An attempt that may follow another first removes what that one left,
// so each event is in the folder once. Sinks that share a folder take turns.
package parquet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/columnar"
	"github.com/outfall/outfall/connectors/internal/localdisk"
	"github.com/outfall/outfall/policy"
)

// SinkKind declares the parquet sink.
var SinkKind = connectors.SinkKind{
	Name:        "parquet",
	Summary:     "Writes events to a folder of Parquet files with typed columns, exactly once.",
	EndpointKey: "dir",
	NewConfig:   func() connectors.SinkConfig { return new(Config) },
}

// Config holds the keys of the parquet sink.
type Config struct {
	policy.Sending
	Dir conf.Path `key:"dir" required:"true" doc:"The folder of the table. It is created."`
	columnar.Keys
	Rotation Rotation    `key:"rotation" doc:"When the waiting events are written as files."`
	MaxDisk  policy.Size `key:"max_disk" min:"64KiB" doc:"The most that the folder's Parquet files may take. At it the sink waits until some are shipped or removed. The default is no limit."`
}

// Rotation holds the keys under rotation.
type Rotation struct {
	Size policy.Size     `key:"size" min:"1KiB" doc:"The bytes of payload, before compression, that go into one set of files. It takes the place of batch_size."`
	Age  policy.Duration `key:"age" min:"1ms" doc:"How long an event waits for its file. It takes the place of max_buffer_age."`
}

// SetDefaults fills in the defaults.
func (c *Config) SetDefaults() {
	c.Sending.SetDefaults()
	c.Keys.SetDefaults()
	c.BatchSize = policy.BatchSize{Bytes: 128 * policy.MiB}
	c.MaxBufferAge = policy.BufferAge(5 * time.Minute)
}

// Settings applies rotation and max_disk, since a range is what becomes files.
func (c *Config) Settings() *policy.Sending {
	s := c.Sending
	if c.Rotation.Size > 0 {
		s.BatchSize = policy.BatchSize{Bytes: c.Rotation.Size}
	}
	if c.Rotation.Age > 0 {
		s.MaxBufferAge = policy.BufferAge(c.Rotation.Age)
	}
	if c.MaxDisk > 0 { // so that one range is written while the last is shipped
		s.BatchSize.Bytes = min(s.BatchSize.Bytes, c.MaxDisk/2)
	}
	return &s
}

// Traits makes the sink Serial, since each range starts from the schema of the last.
func (c *Config) Traits() connectors.SinkTraits {
	return connectors.SinkTraits{
		Local: true, Serial: true, Pinned: true, ExactlyOnce: true,
		Ordered: "a batch that is written again gives the same files only if no other has changed the schema since",
		Claims:  "the folder " + filepath.Clean(string(c.Dir)), Leaves: connectors.ParquetFiles,
	}
}

// Check asks whether the folder, or the nearest one that exists, can be written.
func (c *Config) Check(context.Context, connectors.Env) connectors.Finding {
	path, info, err := localdisk.Nearest(string(c.Dir))
	if err == nil && !info.IsDir() {
		err = &fs.PathError{Op: "write to", Path: path, Err: syscall.ENOTDIR}
	}
	if err == nil {
		err = localdisk.Access(path, unix.R_OK|unix.W_OK|unix.X_OK)
	}
	if err != nil {
		return connectors.Diagnose(err)
	}
	return connectors.Pass(path + " can be written")
}

// NewSink makes the sink.
func (c *Config) NewSink(env connectors.Env) (connectors.Sink, error) {
	dir, err := filepath.Abs(string(c.Dir))
	if err != nil {
		return nil, err
	}
	return &sink{keys: c.Keys, folder: newFolder(dir, env), maxDisk: int64(c.MaxDisk), diskRoom: env.DiskRoom}, nil
}

type sink struct {
	keys     columnar.Keys
	folder   *folder
	maxDisk  int64
	diskRoom func(dir string) int64

	// clean is set while the last attempt at the stream is known to have succeeded.
	clean bool
	// measured is the size of the files of the range that last had to be measured.
	measured struct {
		token string
		bytes int64
	}
}

// Send returns nil once the range's files are in the folder, and synced.
func (s *sink) Send(ctx context.Context, d *connectors.Delivery) error {
	err := s.send(ctx, d)
	if !d.Replay { // which may come between two attempts at another range
		s.clean = err == nil
	}
	if errors.Is(err, columnar.ErrStoredSchema) {
		return fmt.Errorf("%s: %w; restore it, or move the folder aside to begin a new table", filepath.Join(s.folder.dir, schemaFile), err)
	}
	return localdisk.Classify(err)
}

func (s *sink) send(ctx context.Context, d *connectors.Delivery) error {
	lock, err := s.folder.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	defer s.folder.fileDraft.discard()
	defer s.folder.schemaDraft.discard()
	if err := s.folder.readSchema(); err != nil {
		return err
	}
	var used int64
	if !s.clean || d.Replay || s.maxDisk > 0 {
		if used, err = s.folder.sweep(ctx, columnar.Stem(d.Token), d.Progress); err != nil {
			return err
		}
	}
	if err := s.admit(ctx, d, used); err != nil {
		return err
	}
	if err = s.keys.Encode(ctx, d, s.folder, publisher{s.folder, d.Receipt}); err != nil {
		// The range may be skipped or given up, and no receipt would name these files.
		_, _ = s.folder.sweep(ctx, columnar.Stem(d.Token), d.Progress) // else the next attempt does
	}
	return err
}

// admit lets a range begin only if all of it fits. Files can be shipped once
// their range is complete, so half a range would hold its room for ever.
func (s *sink) admit(ctx context.Context, d *connectors.Delivery, used int64) error {
	onDisk := s.diskRoom(s.folder.dir)
	room := onDisk
	if s.maxDisk > 0 && used > 0 { // nothing could make room in an empty folder
		room = min(room, s.maxDisk-used)
	}
	// Files are seldom larger than their payloads, but each takes a block, and
	// with partition_by each event may have one of its own.
	generous := 2*int64(d.Bytes()) + 1<<20
	if len(s.keys.PartitionBy) > 0 {
		generous += int64(d.Len()) * blockBytes
	}
	if room >= generous {
		return nil
	}
	if s.measured.token != d.Token {
		trial, m := *d, meter{schema: s.folder.Load()}
		trial.Refuse = func(int, int, error) {}
		if err := s.keys.Encode(ctx, &trial, &m, &m); err != nil {
			return err
		}
		s.measured.token, s.measured.bytes = d.Token, m.bytes
	}
	size := func(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
	switch need := s.measured.bytes; {
	case need <= room:
		return nil
	case need > onDisk:
		return fmt.Errorf("the next files take %s, and the disk of %s has %s to spare: %w", size(need), s.folder.dir, size(onDisk), syscall.ENOSPC)
	default:
		return fmt.Errorf("the next files take %s, and those in %s already take %s of max_disk's %s; waiting until some are shipped or removed",
			size(need), s.folder.dir, size(used), size(s.maxDisk))
	}
}

func (*sink) Close() error { return nil }
