package fleet

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/outfall/outfall/wal"
)

// recordFile is in the data directory.
const recordFile = "fleet.json"

// record is what a node remembers of its fleet.
type record struct {
	versioned
	// Good is the last revision that the node kept, and Local its number in the node's own registry.
	Good  Ref    `json:"good,omitzero"`
	Local uint64 `json:"local"`
	Trial *trial `json:"trial,omitempty"`
	// Failed is the last revision, if the node will not try it again.
	Failed *standing `json:"failed,omitempty"`
	// Interrupted is the id of the last revision whose trial a restart cut short.
	Interrupted string `json:"interrupted,omitempty"`
}

type trial struct {
	Ref
	// Before is the number, in the node's own registry, of what to go back to.
	Before uint64 `json:"before"`
}

func loadRecord(dir string) (r record, err error) {
	path := filepath.Join(dir, recordFile)
	data, err := os.ReadFile(path)
	if err == nil {
		err = decode(path, data, &r)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return record{}, nil
	} else if err != nil {
		return record{}, err
	}
	return r, nil
}

// Interrupted reports whether the last process ended in a trial, and gives the
// number, in the node's own registry, of what to go back to.
func Interrupted(dataDir string) (before uint64, interrupted bool) {
	if r, _ := loadRecord(dataDir); r.Trial != nil { // NewAgent logs the error
		return r.Trial.Before, true
	}
	return 0, false
}

// save returns once the record would survive a power cut.
func (r record) save(dir string) error {
	r.versioned = current()
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	_, err = wal.Faults(nil).WriteFile(filepath.Join(dir, recordFile), data, 0o640)
	return err
}
