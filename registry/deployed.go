package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/wal"
	"github.com/outfall/outfall/wal/boltfile"
)

const (
	deployedFileName = "deployed.json"
	// storeVersion is the format of that file, and of the database's values.
	storeVersion = 1
)

// Stamp says which revision one is, and where it came from. Revision 0 is the file alone.
type Stamp struct {
	Number uint64    `json:"number"`
	Time   time.Time `json:"time"`
	Origin string    `json:"origin"`
	Note   string    `json:"note"`
	Hash   string    `json:"hash"`
	// Restores is the revision that a rollback went back to.
	Restores *uint64 `json:"restores,omitempty"`
}

// Revision is a bundle that was deployed.
type Revision struct {
	Stamp
	Bundle *Bundle
}

// storedRevision is a Revision with its literal credentials.
type storedRevision struct {
	Stamp
	Bundle json.RawMessage `json:"bundle"`
}

func (r *Revision) encode() []byte {
	text, _ := json.Marshal(storedRevision{r.Stamp, r.Bundle.whole()}) // it holds nothing that cannot marshal
	return text
}

func decodeRevision(text []byte, kinds connectors.Kinds) (*Revision, error) {
	var stored storedRevision
	if err := json.Unmarshal(text, &stored); err != nil {
		return nil, err
	}
	bundle, err := ParseBundle("the stored revision", stored.Bundle, kinds)
	return &Revision{stored.Stamp, bundle}, err
}

// deployedFile is the plain copy of the deployed revision. Renaming it into
// place is what deploys; the database follows.
type deployedFile struct {
	// Checksum covers the version's byte and the revision's text.
	Checksum uint32          `json:"crc32"`
	Version  byte            `json:"version"`
	Revision json.RawMessage `json:"revision"`
}

func (f *deployedFile) sum() uint32 {
	return crc32.ChecksumIEEE(append([]byte{f.Version}, f.Revision...))
}

func readDeployedFile(dir string, kinds connectors.Kinds) (*Revision, error) {
	path := filepath.Join(dir, deployedFileName)
	text, err := os.ReadFile(path)
	if errors.Is(err, syscall.ENOTDIR) {
		return nil, fs.ErrNotExist
	} else if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	var f deployedFile
	if err != nil || json.Unmarshal(text, &f) != nil || f.sum() != f.Checksum {
		return nil, fmt.Errorf("%s: %w", path, boltfile.ErrDamaged)
	}
	if f.Version > storeVersion {
		return nil, fmt.Errorf("%s is %w (%d, not %d)", path, wal.ErrTooNew, f.Version, storeVersion)
	}
	return decodeRevision(f.Revision, kinds)
}

// writeDeployedFile says whether the file is in place, which it may be despite an error.
func writeDeployedFile(dir string, faults wal.Faults, r *Revision) (inPlace bool, err error) {
	f := deployedFile{Version: storeVersion, Revision: r.encode()}
	text := fmt.Appendf(nil, `{"crc32":%d,"version":%d,"revision":%s}`+"\n", f.sum(), f.Version, f.Revision)
	return faults.WriteFile(filepath.Join(dir, deployedFileName), text, 0o600)
}

// LoadDeployed is Load with the deployed revision added, for a command that runs no node.
func LoadDeployed(path string, o Options) (*Definition, error) {
	def, err := Load(path, o)
	if err != nil {
		return nil, err
	}
	r, unread := readDeployed(def)
	if r != nil && r.Number > 0 {
		if def, err = def.With(r.Bundle); err != nil {
			return nil, err
		}
	}
	if unread != nil {
		def.Warnings = append(def.Warnings, Problem{Severity: conf.Warning, Code: CodeUnreadable, File: path,
			Message: "not checked with the deployed revision, if there is one: " + unread.Error(), Hint: "run the command as the node's user"})
	}
	return def, nil
}

// readDeployed gives the revision that is deployed in a definition's data directory,
// and changes nothing there. If its plain copy is lost, it is the database's
// newest. The error says what was wrong with the plain copy; unless that is
// wal.ErrTooNew, the revision is the best there is, and may be revision 0.
func readDeployed(def *Definition) (*Revision, error) {
	dir, kinds := string(def.Node.DataDir), def.Kinds()
	r, err := readDeployedFile(dir, kinds)
	if err == nil || errors.Is(err, wal.ErrTooNew) {
		return r, err
	}
	r = &Revision{Bundle: &Bundle{kinds: kinds}}
	db := database{path: filepath.Join(dir, databaseName), kinds: kinds}
	newest, dbErr := db.revision(newestRevision)
	switch {
	case errors.Is(dbErr, wal.ErrTooNew):
		return nil, dbErr
	case newest != nil:
		return newest, err
	case errors.Is(err, fs.ErrNotExist):
		return r, nil
	}
	return r, err
}
