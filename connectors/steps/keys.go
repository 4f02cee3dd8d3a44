package steps

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"strconv"

	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/connectors/internal/record"
	"github.com/outfall/outfall/streams/event"
)

// Keyed holds the keys of every step that remembers something for each of many keys.
type Keyed struct {
	Key     []field.Path `key:"key" doc:"The fields that tell one device or signal from another; _topic and _attr.NAME may be among them. The default is _topic."`
	MaxKeys int          `key:"max_keys" min:"1" max:"10000000" doc:"The most keys that the step remembers."`
}

// SetDefaults fills in the limit.
func (k *Keyed) SetDefaults() { k.MaxKeys = 200_000 }

func (k *Keyed) paths() []field.Path {
	if k.Key == nil {
		return []field.Path{field.NewPath(record.Topic)}
	}
	return k.Key
}

// keyReader reads an event's key and some more fields, in one pass.
type keyReader struct {
	reader     *record.Reader
	parts      int
	key, value []byte
}

func newKeyReader(key, more []field.Path) keyReader {
	return keyReader{reader: record.NewReader(slices.Concat(key, more)...), parts: len(key)}
}

// read gives the key as one JSON value after another, each after its length.
func (k *keyReader) read(e *event.Event) (key []byte, more []field.Value) {
	found := k.reader.Read(e)
	k.key = k.key[:0]
	for _, v := range found[:k.parts] {
		k.key = event.AppendField(k.key, canonical(v, &k.value))
	}
	return k.key, found[k.parts:]
}

// keyless reports whether each part of the key last read is missing or null.
func (k *keyReader) keyless() bool { return bytes.Count(k.key, nullPart) == k.parts }

var (
	null     = []byte("null")
	nullPart = []byte("\x04null")
)

// canonical spells the same value in the same way, as JSON.
func canonical(v field.Value, scratch *[]byte) []byte {
	raw := v.Raw()
	switch v.Type() {
	case field.Missing:
		return null
	case field.String:
		if bytes.IndexByte(raw, '\\') >= 0 {
			*scratch = field.AppendString((*scratch)[:0], v.Text(nil))
			return *scratch
		}
	case field.Number:
		if whole, err := v.Int64(); err == nil && !v.Integer() {
			*scratch = strconv.AppendInt((*scratch)[:0], whole, 10)
			return *scratch
		}
	default:
	}
	return raw
}

// shorten bounds the memory of something that is only compared. It may overwrite its argument.
func shorten(key []byte) []byte {
	if len(key) < sha256.Size {
		return key
	}
	sum := sha256.Sum256(key)
	return append(key[:0], sum[:]...)
}

// apart is how far two times lie from each other, in either order.
func apart(a, b int64) uint64 { return uint64(max(a, b)) - uint64(min(a, b)) }

// intervalOf numbers the intervals of a length since 1970.
func intervalOf(nanos, length int64) int64 {
	if nanos < 0 {
		return (nanos+1)/length - 1
	}
	return nanos / length
}
