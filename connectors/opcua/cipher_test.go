package opcua

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uapolicy"
)

func TestASealedChunkFitsAndShowsAnyChange(t *testing.T) {
	const headers, size = 16, 128
	ours, theirs := bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 32)
	for _, encrypts := range []bool{false, true} {
		sending, _ := uapolicy.Symmetric(ua.SecurityPolicyURIBasic256Sha256, ours, theirs)
		receiving, _ := uapolicy.Symmetric(ua.SecurityPolicyURIBasic256Sha256, theirs, ours)
		from, to := cipher{sending, encrypts}, cipher{receiving, encrypts}
		for n := sequenceBytes; n <= from.room(size, headers); n++ {
			body := bytes.Repeat([]byte{'x'}, n)
			chunk, err := from.seal(append(make([]byte, headers), body...), headers)
			if err != nil || len(chunk) > size || int(binary.LittleEndian.Uint32(chunk[4:])) != len(chunk) {
				t.Fatalf("%d bytes give %x: %v", n, chunk, err)
			}
			if got, err := to.unseal(chunk, headers); !bytes.Equal(got, body) {
				t.Fatalf("%d bytes come back as %q: %v", n, got, err)
			}
			for at := range chunk {
				changed := slices.Clone(chunk)
				changed[at]++
				if _, err := to.unseal(changed, headers); err == nil {
					t.Fatalf("a change at byte %d of %d passes", at, len(chunk))
				}
				if _, err := to.unseal(chunk[:max(at, headers)], headers); err == nil {
					t.Fatalf("the first %d bytes of %d pass", at, len(chunk))
				}
			}
		}
	}
}
