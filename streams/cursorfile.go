package streams

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"go.etcd.io/bbolt"

	"github.com/outfall/outfall/wal"
	"github.com/outfall/outfall/wal/boltfile"
)

const (
	cursorFileName = "cursors.db"
	// cursorVersion is the format of the record that this build writes.
	cursorVersion = 1
)

// All of the state is one value under one key. bbolt checksums only its meta
// pages, and with one value one CRC shows that nothing is altered or missing.
var (
	cursorBucket = []byte("outfall")
	cursorKey    = []byte("state")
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

// read gives the stored record. Its errors are those of boltfile.View.
func (f *cursorFile) read() (*stateRecord, error) {
	record := new(stateRecord)
	err := boltfile.View(f.path, func(tx *bbolt.Tx) (err error) {
		bucket := tx.Bucket(cursorBucket)
		if bucket == nil {
			return errors.New("it holds no cursors")
		}
		*record, err = boltfile.UnsealJSON[stateRecord](cursorVersion, bucket.Get(cursorKey))
		return err
	})
	if errors.Is(err, boltfile.ErrDamaged) {
		err = fmt.Errorf("%s: %w", cursorFileName, err)
	}
	return record, err
}

// write stores the record. The first write of a process, and the first after
// a failure, makes a new file, so bbolt never writes to one that may be damaged.
func (f *cursorFile) write(record *stateRecord) error {
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	value := boltfile.Seal(cursorVersion, text)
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
		return boltfile.Guard(func() error {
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
	_, err := f.faults.Replace(f.path, func(fresh string) (err error) {
		// The file is never opened for writing again, so its free list need not be stored.
		if f.db, err = bbolt.Open(fresh, 0o640, &bbolt.Options{Timeout: lockPatience, NoFreelistSync: true}); err != nil {
			return err
		}
		return f.put(value)
	})
	return err
}

func (f *cursorFile) close() {
	if f.db != nil {
		_ = boltfile.Guard(f.db.Close) // every write was synced
		f.db = nil
	}
}
