package columnar

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/outfall/outfall/policy"
)

// Memory keeps the inferred schema from one range to the next, so that a name
// keeps its meaning across files. A Serial sink's Delivery.Position is one.
type Memory interface {
	// Load gives what was last saved, or nil.
	Load() []byte
	// Save returns once its argument is on disk. It is called only when the
	// schema has changed.
	Save(schema []byte) error
}

const memoryVersion = 1

// ErrStoredSchema is in the error of an Encode whose Memory gave something else.
var ErrStoredSchema = errors.New("the stored schema cannot be read")

// remembered is the schema on either side of the last range that changed it.
// When that range comes again it starts from where it did the first time, and
// so gives the same bytes.
type remembered struct {
	Version int             `json:"version"`
	Token   string          `json:"token"`
	Before  json.RawMessage `json:"before,omitempty"`
	After   json.RawMessage `json:"after"`
}

// recall adds to root the columns that the range of this token starts from, and
// gives the function that stores those it has by then.
func recall(m Memory, token string, root *column) (remember func() error, err error) {
	last := remembered{Version: memoryVersion}
	if stored := m.Load(); len(stored) > 0 {
		err = json.Unmarshal(stored, &last)
	}
	if err == nil && last.Version != memoryVersion {
		err = fmt.Errorf("it has version %d, and this build reads version %d", last.Version, memoryVersion)
	}
	start := last.After
	if last.Token == token {
		start = last.Before
	}
	var columns []*column
	if err == nil && start != nil {
		err = json.Unmarshal(start, &columns)
	}
	if err == nil {
		err = restore(root, columns)
	}
	if err != nil {
		return nil, policy.Fail(policy.Blocked, fmt.Errorf("%w: %w", ErrStoredSchema, err))
	}
	return func() error {
		end, _ := json.Marshal(root.Fields[ownColumns:]) // strings and integers cannot fail
		if bytes.Equal(end, last.After) {
			return nil
		}
		stored, _ := json.Marshal(remembered{memoryVersion, token, start, end})
		last.After = end
		return m.Save(stored)
	}, nil
}

func restore(parent *column, columns []*column) error {
	for _, c := range columns {
		if c == nil || c.Kind == 0 || c.Kind > kindList || c.Kind.nested() == (len(c.Fields) == 0) || c.Kind == kindList && len(c.Fields) > 1 {
			return fmt.Errorf("a column in %q is malformed", parent.Name)
		}
		inner := c.Fields
		c.Fields = nil
		if err := restore(c, inner); err != nil {
			return err
		}
		parent.adopt(c)
	}
	return nil
}
