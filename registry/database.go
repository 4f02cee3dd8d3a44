package registry

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"time"

	"go.etcd.io/bbolt"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/wal"
	"github.com/outfall/outfall/wal/boltfile"
)

const (
	databaseName = "registry.db"
	// The one bucket holds the index, each draft, and each revision.
	bucketName     = "outfall"
	indexKey       = "index"
	draftPrefix    = "draft/"
	revisionPrefix = "revision/"
	newestRevision = math.MaxUint64
)

// database is the bbolt file of drafts and history. It is open only during a call.
type database struct {
	path   string
	kinds  connectors.Kinds
	faults wal.Faults
}

// index lists what else the database holds, so that a missing value is noticed.
type index struct {
	// Drafts is the tag of all of them.
	Drafts  string  `json:"drafts"`
	History []Stamp `json:"history"`
}

// draft is one definition as it was last written.
type draft struct {
	Section string    `json:"section"`
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	Updated time.Time `json:"updated"`
	// Tag is random, so it changes with a credential and tells nothing of it.
	Tag  string          `json:"tag"`
	Text json.RawMessage `json:"definition"`
}

func (d draft) part() part { return part{conf.Part{Section: d.Section, ID: d.ID}, d.Text} }

// values maps keys to their text, which is nil for one that is to be deleted.
type values map[string][]byte

func revisionKey(number uint64) string { return revisionPrefix + strconv.FormatUint(number, 10) }

func (db database) view(read func(*bbolt.Bucket, index) error) error {
	return boltfile.View(db.path, func(tx *bbolt.Tx) error {
		bucket := tx.Bucket([]byte(bucketName))
		if bucket == nil {
			return errors.New("it holds no registry")
		}
		i, err := boltfile.UnsealJSON[index](storeVersion, bucket.Get([]byte(indexKey)))
		if err != nil {
			return err
		}
		return read(bucket, i)
	})
}

func (db database) readRevision(bucket *bbolt.Bucket, number uint64) (*Revision, error) {
	text, err := boltfile.Unseal(storeVersion, bucket.Get([]byte(revisionKey(number))))
	if err != nil {
		return nil, fmt.Errorf("revision %d: %w", number, err)
	}
	return decodeRevision(text, db.kinds)
}

// revision gives nil for one that the index does not list.
func (db database) revision(number uint64) (r *Revision, err error) {
	err = db.view(func(bucket *bbolt.Bucket, i index) (err error) {
		if number == newestRevision && len(i.History) > 0 {
			number = i.History[len(i.History)-1].Number
		}
		if _, listed := find(i.History, func(s Stamp) bool { return s.Number == number }); listed {
			r, err = db.readRevision(bucket, number)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// revisions gives the text of each that can be read.
func (db database) revisions() values {
	found := values{}
	_ = db.view(func(bucket *bbolt.Bucket, i index) error { // the caller notices what is missing
		for _, stamp := range i.History {
			key := revisionKey(stamp.Number)
			text, _ := boltfile.Unseal(storeVersion, bucket.Get([]byte(key)))
			found[key] = bytes.Clone(text)
		}
		return nil
	})
	return found
}

// read gives the drafts and the history. If that does not end with the deployed
// revision, it also gives the bundle of the one that it ends with.
func (db database) read(deployed uint64) (c contents, newest *Bundle, err error) {
	c.drafts, newest = map[conf.Part]draft{}, &Bundle{kinds: db.kinds}
	err = db.view(func(bucket *bbolt.Bucket, i index) error {
		c.history = i.History
		cursor := bucket.Cursor()
		for key, value := cursor.Seek([]byte(draftPrefix)); bytes.HasPrefix(key, []byte(draftPrefix)); key, value = cursor.Next() {
			d, err := boltfile.UnsealJSON[draft](storeVersion, value)
			if _, repeated := c.drafts[d.part().Part]; err != nil || repeated {
				return errors.Join(errors.New("a draft cannot be read"), err)
			}
			c.drafts[d.part().Part] = d
		}
		if c.tag() != i.Drafts {
			return errors.New("a draft is missing")
		}
		if len(i.History) == 0 || i.History[len(i.History)-1].Number == deployed {
			return nil
		}
		r, err := db.readRevision(bucket, i.History[len(i.History)-1].Number)
		if err == nil {
			newest = r.Bundle
		}
		return err
	})
	return c, newest, err
}

// update changes a file that exists.
func (db database) update(changed values) error {
	return db.faults.Do("commit", db.path, func() error { return put(db.path, 0, changed) })
}

// replace makes a new file.
func (db database) replace(all values) error {
	_, err := db.faults.Replace(db.path, func(fresh string) error { return put(fresh, os.O_CREATE, all) })
	return err
}

func put(path string, create int, changed values) error {
	var file *os.File
	// After a panic bbolt may not have closed it, and so still hold its lock.
	defer func() { _ = file.Close() }()
	return boltfile.Guard(func() error {
		db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, OpenFile: func(path string, flags int, mode os.FileMode) (_ *os.File, err error) {
			if info, err := os.Stat(path); err == nil && info.Size() == 0 { // bbolt would begin anew in it
				return nil, boltfile.ErrDamaged
			}
			file, err = os.OpenFile(path, flags&^os.O_CREATE|create, mode)
			return file, err
		}})
		if err != nil {
			return err
		}
		return errors.Join(db.Update(func(tx *bbolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists([]byte(bucketName))
			for key, text := range changed {
				switch {
				case err != nil:
				case text == nil:
					err = bucket.Delete([]byte(key))
				default:
					err = bucket.Put([]byte(key), boltfile.Seal(storeVersion, text))
				}
			}
			return err
		}), db.Close())
	})
}
