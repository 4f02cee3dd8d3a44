package uplink

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/wal"
)

const (
	// FileName is the budget's file in the data directory.
	FileName = "uplink"

	fileMagic   = "OFUB"
	fileVersion = 1
	// slotBytes puts the two slots in different blocks.
	slotBytes = 4096
)

// budgetFile has two slots, which are overwritten in turn. So a torn write leaves
// the one before, and a full disk takes a write as well as any.
type budgetFile struct {
	path   string
	serial uint64
}

// slot is followed by its CRC-32C.
type slot struct {
	Magic   [4]byte
	Version uint32
	Serial  uint64
	Day     policy.Day
}

func (s slot) encode() []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, s) // its size is fixed
	return binary.LittleEndian.AppendUint32(data, crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
}

func (f *budgetFile) read() (day policy.Day, found bool, err error) {
	content, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return day, false, nil
	} else if err != nil {
		return day, false, err
	}
	for at := 0; at < min(len(content), 2*slotBytes); at += slotBytes {
		var s slot
		_, err := binary.Decode(content[at:], binary.LittleEndian, &s)
		if err == nil && s.Version == fileVersion && bytes.HasPrefix(content[at:], s.encode()) && s.Serial > f.serial {
			day, found, f.serial = s.Day, true, s.Serial
		}
	}
	if !found {
		return day, false, fmt.Errorf("%s is damaged, or is not of version %d", f.path, fileVersion)
	}
	return day, true, nil
}

func (f *budgetFile) write(day policy.Day) error {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	defer file.Close()
	next := slot{[4]byte([]byte(fileMagic)), fileVersion, f.serial + 1, day}
	data, at := next.encode(), int64(f.serial%2*slotBytes)
	first := f.serial == 0
	if first { // which takes the room for both slots
		data = append(data, make([]byte, 2*slotBytes-len(data))...)
	}
	if _, err := file.WriteAt(data, at); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if f.serial++; !first {
		return nil
	}
	return wal.Sync(filepath.Dir(f.path))
}
