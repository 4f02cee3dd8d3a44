// Package boltfile makes bbolt safe to use on a file that may be damaged.
//
// bbolt checksums only its meta pages, and can panic or fault on any other. So
// each value is sealed with a CRC and a version, and each call is guarded.
package boltfile

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/outfall/outfall/wal"
)

const (
	maxFileBytes = 256 << 20
	// A value's text follows its CRC-32C and its version.
	versionAt = 4
	textAt    = 5
)

// ErrDamaged means that a file does not hold what was written to it.
var ErrDamaged = errors.New("the file is damaged")

// Guard runs bbolt, and makes ErrDamaged of a panic or a fault.
func Guard(call func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, r)
		}
	}()
	return call()
}

// View reads a file, also one that a running node has open. The error is
// fs.ErrNotExist, ErrDamaged (for any of read's own), wal.ErrTooNew, or one that
// kept the file from being looked at.
func View(path string, read func(*bbolt.Tx) error) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() || info.Size() == 0 {
		return fmt.Errorf("%w: it is empty or no file", ErrDamaged)
	}
	err = Guard(func() error {
		db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, OpenFile: copyToMemory})
		if err != nil {
			return err
		}
		defer func() { _ = db.Close() }() // only read
		return db.View(read)
	})
	switch {
	case err == nil, errors.Is(err, ErrDamaged), errors.Is(err, fs.ErrPermission),
		errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENOMEM):
		return err
	case errors.Is(err, wal.ErrTooNew):
		return fmt.Errorf("%s is %w", path, err)
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

// copyToMemory opens a copy of a file, on which nobody holds bbolt's lock.
func copyToMemory(path string, _ int, _ os.FileMode) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // only read
	fd, err := unix.MemfdCreate(filepath.Base(path), unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	memory := os.NewFile(uintptr(fd), path)
	if _, err := io.Copy(memory, io.LimitReader(file, maxFileBytes)); err != nil {
		return nil, errors.Join(err, memory.Close())
	}
	return memory, nil
}

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

// Seal makes a value of text in the format of this version.
func Seal(version byte, text []byte) []byte {
	value := append([]byte{versionAt: version}, text...)
	binary.LittleEndian.PutUint32(value, checksum(value[versionAt:]))
	return value
}

// Unseal gives the text of a value, unless it is damaged or of a version after newest.
func Unseal(newest byte, value []byte) ([]byte, error) {
	if len(value) < textAt || binary.LittleEndian.Uint32(value) != checksum(value[versionAt:]) {
		return nil, errors.New("its checksum is wrong")
	}
	if version := value[versionAt]; version > newest {
		return nil, fmt.Errorf("%w (%d, not %d)", wal.ErrTooNew, version, newest)
	}
	return value[textAt:], nil
}

// UnsealJSON is Unseal for a value whose text is a JSON document.
func UnsealJSON[T any](newest byte, value []byte) (document T, err error) {
	text, err := Unseal(newest, value)
	if err == nil {
		err = json.Unmarshal(text, &document)
	}
	return document, err
}
