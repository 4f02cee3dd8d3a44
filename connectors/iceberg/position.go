package iceberg

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/policy"
)

const positionVersion = 1

// position names the table that the last range was offered to.
type position struct {
	Version int    `json:"version"`
	Token   string `json:"token"`
	Table   string `json:"table"`
}

// resume gives the sink that is to finish a range. That is one for the table of
// earlier keys, if that table took the range and the reply was lost: of a file
// in two tables, the upkeep of one would delete what the other needs.
func (s *sink) resume(ctx context.Context, d *connectors.Delivery) (*sink, error) {
	last, now := position{}, position{positionVersion, d.Token, s.config.Table}
	_ = json.Unmarshal(d.Position.Load(), &last) // what cannot be read names no range
	if last == now || d.Replay {                 // a replay may come between two attempts at another range
		return s, nil
	}
	if last.Version == positionVersion && last.Token == d.Token {
		earlier := *s
		earlier.catalog = s.catalog.about(last.Table)
		switch t, err := usable(earlier.catalog.load(ctx)); {
		case err == nil && t.Properties[s.marker] == d.Token:
			return &earlier, nil
		// A table that is gone or forbidden may be why the key was changed.
		case err != nil && policy.Classify(err).Class != policy.Blocked:
			return nil, fmt.Errorf("looking for the batch in %s: %w", last.Table, err)
		}
	}
	stored, _ := json.Marshal(now) // strings and integers cannot fail
	return s, d.Position.Save(stored)
}
