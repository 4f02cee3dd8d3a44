package opcua

import (
	"bytes"
	"slices"

	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uapolicy"
)

// longKeyBytes is the size of an RSA key above which the length of padding takes two bytes.
const longKeyBytes = 256

// cipher protects chunks as in OPC 10000-6, 6.7.2. A signature covers a whole
// chunk, and encryption all that follows its headers. Without security the
// library's algorithms do nothing.
type cipher struct {
	*uapolicy.EncryptionAlgorithm
	encrypts bool
}

// room is how much may follow headers of this length in a chunk of at most size.
func (c cipher) room(size, headers int) int {
	const paddingBytes = 2
	return (size-headers)/c.BlockSize()*c.PlaintextBlockSize() - c.SignatureLength() - paddingBytes
}

// seal sets a chunk's size, and pads, signs and encrypts it.
func (c cipher) seal(chunk []byte, headers int) ([]byte, error) {
	size := len(chunk) + c.SignatureLength()
	if c.encrypts {
		lengthBytes, block := 1, c.PlaintextBlockSize()
		if c.RemoteSignatureLength() > longKeyBytes {
			lengthBytes = 2
		}
		blocks := (size - headers + lengthBytes + block - 1) / block
		padding := blocks*block - (size - headers + lengthBytes)
		if chunk = append(chunk, bytes.Repeat([]byte{byte(padding)}, 1+padding)...); lengthBytes == 2 {
			chunk = append(chunk, byte(padding>>8))
		}
		size = headers + blocks*c.BlockSize()
	}
	setSize(chunk, size)
	signature, err := c.Signature(chunk)
	if chunk = append(chunk, signature...); err != nil || !c.encrypts {
		return chunk, err
	}
	secret, err := c.Encrypt(chunk[headers:])
	return append(chunk[:headers], secret...), err
}

// unseal gives what follows a chunk's headers, once its signature has proved right.
func (c cipher) unseal(chunk []byte, headers int) ([]byte, error) {
	if c.encrypts {
		plain, err := c.Decrypt(chunk[headers:])
		if err != nil {
			return nil, ua.StatusBadSecurityChecksFailed
		}
		chunk = slices.Concat(chunk[:headers], plain)
	}
	end := len(chunk) - c.RemoteSignatureLength()
	if end < headers+sequenceBytes || c.VerifySignature(chunk[:end], chunk[end:]) != nil {
		return nil, ua.StatusBadSecurityChecksFailed
	}
	switch {
	case !c.encrypts:
	case c.SignatureLength() > longKeyBytes:
		end -= 2 + int(chunk[end-1])<<8 + int(chunk[end-2])
	default:
		end -= 1 + int(chunk[end-1])
	}
	if end < headers+sequenceBytes {
		return nil, ua.StatusBadSecurityChecksFailed
	}
	return chunk[headers:end], nil
}
