package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// Faults lets a test fail or delay file operations. It is called with each
// operation's name and path, and an error takes the operation's place. It is
// nil outside tests.
type Faults func(op, path string) error

// Do runs one file operation, unless a fault takes its place.
func (f Faults) Do(op, path string, operation func() error) error {
	if f != nil {
		if err := f(op, path); err != nil {
			return &fs.PathError{Op: op, Path: path, Err: err}
		}
	}
	return operation()
}

// Sync flushes a file, or a directory's entries, to the disk.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Sync is the function Sync, unless a fault takes its place.
func (f Faults) Sync(path string) error {
	return f.Do("sync", path, func() error { return Sync(path) })
}

// Replace has write make and sync a new file, and puts that in the place of the
// old. It says whether the new one is in place, which it may be despite an error.
func (f Faults) Replace(path string, write func(fresh string) error) (inPlace bool, err error) {
	fresh := path + ".new"
	if err = os.RemoveAll(fresh); err == nil {
		err = f.Do("create", fresh, func() error { return write(fresh) })
	}
	if err == nil {
		err = f.Do("rename", fresh, func() error { return os.Rename(fresh, path) })
	}
	if err != nil {
		_ = os.Remove(fresh) // to give its space back
		return false, err
	}
	return true, f.Sync(filepath.Dir(path))
}

// WriteFile is Replace for a file whose whole content is at hand.
func (f Faults) WriteFile(path string, content []byte, mode os.FileMode) (inPlace bool, err error) {
	return f.Replace(path, func(fresh string) error {
		if err := os.WriteFile(fresh, content, mode); err != nil {
			return err
		}
		return f.Sync(fresh)
	})
}

// MakeDir creates a directory and its parents so that they survive a power cut.
func (f Faults) MakeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := f.MakeDir(parent); err != nil {
		return err
	}
	err := f.Do("mkdir", dir, func() error { return os.Mkdir(dir, 0o750) })
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return f.Sync(parent)
}

// Remove unlinks a file that may be gone already.
func (f Faults) Remove(path string) error {
	err := f.Do("remove", path, func() error { return os.Remove(path) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// SetAside renames something that is in the way, and gives its new path.
func (f Faults) SetAside(path string) (string, error) {
	name := fmt.Sprintf("damaged.%s.%x", filepath.Base(path), time.Now().UnixNano())
	aside := filepath.Join(filepath.Dir(path), name)
	return aside, f.Do("rename", path, func() error { return os.Rename(path, aside) })
}

// ReadDir lists a directory that may not exist. If something else has its
// name, blocked is set.
func (f Faults) ReadDir(dir string) (entries []fs.DirEntry, blocked bool, err error) {
	err = f.Do("list", dir, func() (err error) {
		entries, err = os.ReadDir(dir)
		return err
	})
	switch {
	case errors.Is(err, fs.ErrNotExist):
		_, statErr := os.Lstat(dir) // a dangling link
		return nil, statErr == nil, nil
	case errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ELOOP):
		return nil, true, nil
	}
	return entries, false, err
}

// Segment is one file of the log.
type Segment struct {
	// ID is the file's name. Later segments have greater ids.
	ID uint64
	// Addr is the address of its first byte.
	Addr int64
	// Size counts its synced bytes.
	Size int64
}

// End is the address after the segment's last synced byte.
func (s Segment) End() int64 { return s.Addr + s.Size }

const (
	nameDigits = 20
	// maxSegmentID leaves tidwall's index room to grow.
	maxSegmentID = 1 << 62
)

// Name is the segment's file name.
func (s Segment) Name() string { return fmt.Sprintf("%0*d", nameDigits, s.ID) }

func (l *Log) path(s Segment) string { return filepath.Join(l.dir, s.Name()) }

// list gives the segment files in order, and the paths of what is no segment
// but would confuse tidwall, which deletes segments on seeing some names.
func (l *Log) list() (segments []Segment, strays []string, err error) {
	entries, blocked, err := l.faults.ReadDir(l.dir)
	if blocked {
		strays = append(strays, l.dir)
	}
	var addr int64
	for _, entry := range entries {
		name := entry.Name()
		id, parseErr := strconv.ParseUint(name[:min(len(name), nameDigits)], 10, 64)
		if parseErr != nil || id == 0 || len(name) < nameDigits {
			continue
		}
		if len(name) > nameDigits || id > maxSegmentID || !entry.Type().IsRegular() {
			strays = append(strays, filepath.Join(l.dir, name))
			continue
		}
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, nil, err
		}
		segments = append(segments, Segment{ID: id, Addr: addr, Size: info.Size()})
		addr += info.Size()
	}
	return segments, strays, err
}

func (l *Log) truncate(s Segment) error {
	return l.faults.Do("truncate", l.path(s), func() error { return os.Truncate(l.path(s), s.Size) })
}
