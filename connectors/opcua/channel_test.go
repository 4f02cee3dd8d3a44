package opcua

import (
	"crypto/x509"
	"encoding/binary"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uapolicy"

	"github.com/outfall/outfall/tests/rig"
)

func TestKeysAreChecked(t *testing.T) {
	offer := func(ch *channel, id uint32, nonceLength int) error {
		b := ua.NewBuffer(nil)
		b.WriteStruct(ua.NewFourByteExpandedNodeID(0, ua.ServiceTypeID(new(ua.OpenSecureChannelResponse))))
		b.WriteStruct(&ua.OpenSecureChannelResponse{
			ResponseHeader: &ua.ResponseHeader{ServiceDiagnostics: new(ua.DiagnosticInfo), AdditionalHeader: ua.NewExtensionObject(nil)},
			SecurityToken:  &ua.ChannelSecurityToken{ChannelID: id}, ServerNonce: make([]byte, nonceLength),
		})
		return ch.takeKeys(piece{body: b.Bytes()})
	}
	ch := &channel{parties: parties{policy: ua.SecurityPolicyURIBasic256Sha256}, nonce: make([]byte, 32)}
	if err := offer(ch, 7, 1); !errors.Is(err, ua.StatusBadNonceInvalid) {
		t.Errorf("a short nonce gives %v", err)
	}
	rig.Must(t, errors.Join(offer(ch, 7, 32), offer(ch, 7, 32)))
	if err := offer(ch, 8, 32); !errors.Is(err, errUnaskedKeys) {
		t.Errorf("a renewal for another channel gives %v", err)
	}
}

func TestOldKeysLastUntilNewerOnesAreUsed(t *testing.T) {
	ch := new(channel)
	for _, id := range []uint32{2, 1} {
		none, _ := uapolicy.Symmetric(ua.SecurityPolicyURINone, nil, nil)
		ch.keys = append(ch.keys, keys{cipher{none, false}, id})
	}
	for i, token := range []uint32{1, 2, 2, 1} {
		chunk := []byte("MSGF")
		for _, n := range []uint32{bodyAt, ch.id, token, ch.heard + 1, 1} {
			chunk = binary.LittleEndian.AppendUint32(chunk, n)
		}
		if _, err := ch.verify(chunk); (err != nil) != (i == 3) {
			t.Errorf("chunk %d, under the token %d, gives %v", i, token, err)
		}
	}
}

func TestARenewalChecksTheCertificateAgain(t *testing.T) {
	ch := &channel{parties: parties{distrust: func() error { return errUntrusted }}, renewAt: time.Unix(1, 0)}
	if _, err := ch.receive(t.Context()); !errors.Is(err, errUntrusted) {
		t.Error(err)
	}
}

func TestALoginThatCouldBeReplayedIsNotSent(t *testing.T) {
	s := &session{channel: &channel{parties: parties{policy: ua.SecurityPolicyURIBasic256Sha256, mode: ua.MessageSecurityModeSign, server: new(x509.Certificate)}}}
	c := &Config{Security: Security{Auth: &Auth{Username: "u"}}}
	if err := s.activate(t.Context(), c, new(ua.CreateSessionResponse), new(ua.UserTokenPolicy)); !errors.Is(err, ua.StatusBadNonceInvalid) {
		t.Error(err)
	}
}

func TestAPolicyForLoginsThatIsUnsafeOrUnknownIsPassedOver(t *testing.T) {
	e := &ua.EndpointDescription{SecurityPolicyURI: ua.SecurityPolicyURIBasic256Sha256, SecurityMode: ua.MessageSecurityModeSign}
	for _, policy := range []string{"None", "ECC_nistP256", "Basic256Sha256"} {
		e.UserIdentityTokens = append(e.UserIdentityTokens, &ua.UserTokenPolicy{TokenType: ua.UserTokenTypeUserName, SecurityPolicyURI: ua.SecurityPolicyURIPrefix + policy})
	}
	c := &Config{Security: Security{SecurityMode: "Sign", Auth: &Auth{Username: "u"}}}
	if _, token, err := c.choose([]*ua.EndpointDescription{e}); slices.Index(e.UserIdentityTokens, token) != 2 {
		t.Errorf("got %+v and %v", token, err)
	}
}
