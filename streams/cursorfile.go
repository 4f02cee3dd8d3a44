package streams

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
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/outfall/outfall/wal"
)

const (
	cursorFileName = "cursors.db"
	// maxCursorFileBytes is room for some 100,000 cursors.
	maxCursorFileBytes = 256 << 20
	// cursorVersion is the format of the record that this build writes.
	cursorVersion = 1
	// The record follows its CRC-32C and its version.
	recordVersionAt = 4
	recordAt        = 5
)

// All of the state is one value under one key. bbolt checksums only its meta
// pages, and with one value one CRC shows that nothing is altered or missing.
var (
	cursorBucket = []byte("outfall")
	cursorKey    = []byte("state")
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)

	errCursorsDamaged = errors.New("the cursor file is damaged")
)

// stateRecord is what the cursor file holds.
type stateRecord struct {
	Running time.Duration `json:"running"`
	// Trusted is the last wall time that the kernel called synchronised.
	Trusted int64 `json:"trusted,omitempty"`
	// Identity is what the node's default id derives from.
	Identity []string                 `json:"identity,omitempty"`
	Streams  map[string]*streamRecord `json:"streams"`
}

type streamRecord struct {
	// The history has checkpoints only while the log does not hold them.
	history
	Synced   wal.Place      `json:"synced"`
	Unlogged bool           `json:"unlogged,omitempty"`
	Cursors  []cursorRecord `json:"cursors,omitempty"`
}

// cursorFile is the bbolt file of cursors.
type cursorFile struct {
	path   string
	faults wal.Faults
	db     *bbolt.DB // nil until the first write, and after a failed one
}

// guarded runs bbolt on a file that may be damaged, where it can panic or
// touch memory that the file does not back.
func guarded(call func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%w: %v", errCursorsDamaged, r)
		}
	}()
	return call()
}

// read gives the stored record. The error is fs.ErrNotExist, errCursorsDamaged,
// wal.ErrTooNew, or one that kept the file from being looked at.
func (f *cursorFile) read() (*stateRecord, error) {
	info, err := os.Lstat(f.path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() == 0 {
		return nil, fmt.Errorf("%w: it is empty or no file", errCursorsDamaged)
	}
	var record *stateRecord
	err = guarded(func() error {
		db, err := bbolt.Open(f.path, 0, &bbolt.Options{ReadOnly: true, OpenFile: copyToMemory})
		if err != nil {
			return err
		}
		defer func() { _ = db.Close() }() // only read
		return db.View(func(tx *bbolt.Tx) (err error) {
			bucket := tx.Bucket(cursorBucket)
			if bucket == nil {
				return errors.New("it holds no cursors")
			}
			record, err = decodeRecord(bucket.Get(cursorKey))
			return err
		})
	})
	switch {
	case err == nil, errors.Is(err, errCursorsDamaged), errors.Is(err, fs.ErrPermission),
		errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENOMEM):
		return record, err
	case errors.Is(err, wal.ErrTooNew):
		return nil, fmt.Errorf("%s is %w", f.path, err)
	}
	return nil, fmt.Errorf("%w: %w", errCursorsDamaged, err)
}

// copyToMemory opens a copy of a file, so that it can be read while a running
// node holds bbolt's lock on it.
func copyToMemory(path string, _ int, _ os.FileMode) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // only read
	fd, err := unix.MemfdCreate(cursorFileName, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	memory := os.NewFile(uintptr(fd), path)
	if _, err := io.Copy(memory, io.LimitReader(file, maxCursorFileBytes)); err != nil {
		return nil, errors.Join(err, memory.Close())
	}
	return memory, nil
}

func decodeRecord(value []byte) (*stateRecord, error) {
	record := new(stateRecord)
	return record, unseal(value, record)
}

func unseal[T any](value []byte, into *T) error {
	if len(value) < recordAt || binary.LittleEndian.Uint32(value) != crc32.Checksum(value[recordVersionAt:], castagnoli) {
		return errors.New("its checksum is wrong")
	}
	if version := value[recordVersionAt]; version > cursorVersion {
		return fmt.Errorf("%w (%d, not %d)", wal.ErrTooNew, version, cursorVersion)
	}
	return json.Unmarshal(value[recordAt:], into)
}

func sealRecord(version byte, text []byte) []byte {
	value := append([]byte{recordVersionAt: version}, text...)
	binary.LittleEndian.PutUint32(value, crc32.Checksum(value[recordVersionAt:], castagnoli))
	return value
}

// write stores the record. The first write of a process, and the first after
// a failure, makes a new file, so bbolt never writes to one that may be damaged.
func (f *cursorFile) write(record *stateRecord) error {
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	value := sealRecord(cursorVersion, text)
	if f.db != nil && f.inPlace() {
		err = f.put(value)
	} else {
		err = f.replace(value)
	}
	if err != nil {
		f.close()
	}
	return err
}

// inPlace reports whether the file is still there.
func (f *cursorFile) inPlace() bool {
	_, err := os.Lstat(f.path)
	return err == nil
}

func (f *cursorFile) put(value []byte) error {
	return f.faults.Do("commit", f.path, func() error {
		return guarded(func() error {
			return f.db.Update(func(tx *bbolt.Tx) error {
				bucket, err := tx.CreateBucketIfNotExists(cursorBucket)
				if err != nil {
					return err
				}
				return bucket.Put(cursorKey, value)
			})
		})
	})
}

func (f *cursorFile) replace(value []byte) error {
	f.close()
	fresh := f.path + ".new"
	err := f.faults.Do("create", fresh, func() (err error) {
		if err = os.RemoveAll(fresh); err == nil {
			// The file is never opened for writing again, so its free list need not be stored.
			f.db, err = bbolt.Open(fresh, 0o640, &bbolt.Options{Timeout: lockPatience, NoFreelistSync: true})
		}
		return err
	})
	if err == nil {
		err = f.put(value)
	}
	if err == nil {
		err = f.faults.Do("rename", fresh, func() error { return os.Rename(fresh, f.path) })
	}
	if err != nil {
		f.close()
		_ = os.Remove(fresh) // to give its space back
		return err
	}
	return f.faults.Sync(filepath.Dir(f.path))
}

func (f *cursorFile) close() {
	if f.db != nil {
		_ = guarded(f.db.Close) // every write was synced
		f.db = nil
	}
}
