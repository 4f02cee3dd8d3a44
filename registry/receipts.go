package registry

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

// ReceiptsOf names the stream of a sink's receipts. No user's stream has such a name.
func ReceiptsOf(sinkID string) string { return "receipts:" + sinkID }

// traits gives those of the ith sink, or none if its config is unknown.
func (l *loader) traits(i int) connectors.SinkTraits {
	if l.Sinks[i].Config == nil || !l.doc.Decoded(item(sinks, i, "config")) {
		return connectors.SinkTraits{From: l.doc.At(item(sinks, i, "config.from")).TextOrEmpty()}
	}
	return l.Sinks[i].Config.Traits()
}

func (l *loader) takesReceipts(c placed) bool {
	return c.role == SinkRole && l.traits(c.index).From != ""
}

func (l *loader) succeeds(c placed) bool {
	if c.role != SinkRole {
		return false
	}
	_, succeeds := l.Sinks[c.index].Config.(connectors.Successor)
	return succeeds
}

// wireReceipts gives each sink with from its stream, and lists the streams of receipts.
func (l *loader) wireReceipts() (created []Stream) {
	leaves, known := map[string]connectors.Goods{}, true
	for i, s := range l.Sinks {
		known = known && s.Config != nil && l.doc.Decoded(item(sinks, i, ""))
		if leaves[s.ID] = l.traits(i).Leaves; leaves[s.ID] != "" {
			created = append(created, Stream{ID: ReceiptsOf(s.ID), Stream: policy.ReceiptStream()})
		}
	}
	for _, c := range l.connectors(SinkRole) {
		traits := l.traits(c.index)
		if traits.From == "" {
			continue
		}
		if c.Stream != "" || c.AutoCreateStream {
			l.doc.Error(CodeConflict, c.path("config.from"), fmt.Sprintf("%s has both from and a stream", c), "remove its stream; it reads what the other sink has finished")
		}
		c.Stream = ReceiptsOf(traits.From)
		goods, exists := leaves[traits.From]
		if l.isHeld(sinks, c.index) {
			if _, listed := findStream(created, c.Stream); !listed {
				created = append(created, Stream{ID: c.Stream, Stream: policy.ReceiptStream()})
			}
			continue
		}
		if !known || goods == traits.Takes && traits.From != c.ID {
			continue
		}
		var fitting []string
		for _, s := range l.Sinks {
			if leaves[s.ID] == traits.Takes && s.ID != c.ID {
				fitting = append(fitting, s.ID)
			}
		}
		message := fmt.Sprintf("%s takes %s, and the sink %q makes none", c, traits.Takes, traits.From)
		if !exists {
			message = fmt.Sprintf("no sink %q%s", traits.From, conf.DidYouMean(traits.From, fitting))
		}
		hint := "set from to one of " + strings.Join(fitting, ", ")
		if len(fitting) == 0 {
			hint = fmt.Sprintf("add a sink that makes %s, and name it here", traits.Takes)
		}
		l.doc.Error(CodeUnknownID, c.path("config.from"), message, hint)
	}
	return created
}

// introduce gives each Successor the config of the sink that it reads from, and
// makes that part of its fingerprint.
func (l *loader) introduce() {
	for i := range l.Sinks {
		s := &l.Sinks[i]
		successor, ok := s.Config.(connectors.Successor)
		if !ok {
			continue
		}
		id := l.traits(i).From
		if from, found := find(l.Sinks, func(from Sink) bool { return from.ID == id }); found {
			successor.Follow(from.Config)
			s.Fingerprint = sha256.Sum256(append(s.Fingerprint[:], from.Fingerprint[:]...))
		}
	}
}
