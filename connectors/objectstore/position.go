package objectstore

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/columnar"
	"github.com/outfall/outfall/policy"
)

const positionVersion = 1

// position is what the sink keeps with its cursor. It is the columnar.Memory of one attempt.
type position struct {
	Version int             `json:"version"`
	Schema  json.RawMessage `json:"schema,omitempty"`
	// A replay of dead letters may come between two attempts at the stream.
	Stream begun `json:"stream,omitzero"`
	Replay begun `json:"replay,omitzero"`

	delivery *connectors.Delivery
}

// begun is the last range that may have an object in a bucket.
type begun struct {
	Token string `json:"token"`
	// Keys is set if it went as Parquet. It is finished under these, since others
	// could put the same events under other names.
	Keys *columnar.Keys `json:"keys,omitempty"`
	// Places has each one that it was sent to.
	Places []place `json:"places,omitempty"`
}

// loadPosition gives an empty one with its error.
func loadPosition(d *connectors.Delivery) (p *position, err error) {
	p = &position{Version: positionVersion, delivery: d}
	if stored := d.Position.Load(); len(stored) > 0 {
		err = json.Unmarshal(stored, p)
	}
	if err == nil && p.Version != positionVersion {
		err = fmt.Errorf("it has version %d, and this build reads version %d", p.Version, positionVersion)
	}
	if err != nil {
		return &position{Version: positionVersion, delivery: d},
			policy.Fail(policy.Blocked, fmt.Errorf("what is stored with the sink's cursor cannot be read: %w", err))
	}
	return p, nil
}

func (p *position) last() *begun {
	if p.delivery.Replay {
		return &p.Replay
	}
	return &p.Stream
}

// doubted says what earlier attempts at this range may have stored, if anything.
func (p *position) doubted() begun {
	if last := p.last(); last.Token == p.delivery.Token {
		return *last
	}
	return begun{}
}

// begin comes before an object of the range appears.
func (p *position) begin(at place, keys *columnar.Keys) error {
	so := p.doubted()
	known := slices.Contains(so.Places, at)
	if known && (keys == nil || so.Keys != nil) {
		return nil
	}
	if !known {
		so.Places = append(so.Places, at)
	}
	*p.last() = begun{p.delivery.Token, keys, so.Places}
	return p.Save(p.Schema)
}

func (p *position) Load() []byte { return p.Schema }

func (p *position) Save(schema []byte) error {
	p.Schema = schema
	stored, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return p.delivery.Position.Save(stored)
}
