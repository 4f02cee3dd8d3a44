package opcua

import (
	"cmp"
	"context"
	"crypto/rsa"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"time"

	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uapolicy"

	"github.com/outfall/outfall/connectors"
)

const (
	// messageBytes is the largest reply taken. Decoding one can take many times
	// its size, so a server that has proved nothing yet gets strangerBytes.
	messageBytes  = 4 << 20
	strangerBytes = 512 << 10
	// keyLifetime is how long the keys of a channel are asked to last.
	keyLifetime = time.Hour
	// keptKeys is how many sets of keys a reply may be under, the newest among them.
	keptKeys = 4
	// sequenceBytes is a chunk's own number and that of its request.
	sequenceBytes = 8
)

var (
	errNotTrustedByServer = errors.New("the server hung up on the secure channel; it may not trust this client's certificate yet")
	errUnaskedKeys        = errors.New("the server sends keys that were not asked for")
)

// parties says what protects a channel, and between whom. Without security it has no certificates.
type parties struct {
	policy string
	mode   ua.MessageSecurityMode
	own    []byte
	key    *rsa.PrivateKey
	server *x509.Certificate
	// distrust says why the server's certificate is no longer trusted, if it is not.
	distrust func() error
}

func (p *parties) secure() bool { return p.mode != ua.MessageSecurityModeNone }

// algorithms gives those of a policy, for this key and that certificate's. Either may be nil.
func algorithms(policy string, key *rsa.PrivateKey, server *x509.Certificate) (*uapolicy.EncryptionAlgorithm, error) {
	var public *rsa.PublicKey
	if server != nil {
		public, _ = server.PublicKey.(*rsa.PublicKey) // trust takes no other
	}
	return uapolicy.Asymmetric(policy, key, public)
}

// keys is one security token's.
type keys struct {
	cipher
	id uint32
}

// channel is a secure channel, on a connection of its own. It has one request
// out at a time, and no goroutine: replies are read by whoever waits for one.
type channel struct {
	*transport
	parties
	timeout    time.Duration
	replyBytes int
	// token names the session, once there is one.
	token *ua.NodeID

	id uint32
	// opening protects the requests for keys, and keys has those given, newest first.
	opening cipher
	keys    []keys
	// nonce and asked are of the request for keys that is out. While one is, renewAt is zero.
	nonce   []byte
	asked   uint32
	renewAt time.Time

	// These are the last numbers given to a request and to a chunk, and that of the last chunk heard.
	requests, sent, heard uint32
}

// open makes a channel. Only the holder of p.server's key can answer on it.
func (c *Config) open(ctx context.Context, env connectors.Env, p parties, replyBytes int) (*channel, error) {
	asymmetric, err := algorithms(p.policy, p.key, p.server)
	if err != nil {
		return nil, err
	}
	ch := &channel{parties: p, timeout: c.Timeout.Std(), replyBytes: replyBytes, opening: cipher{asymmetric, p.secure()}}
	ctx, cancel := context.WithTimeoutCause(ctx, ch.timeout, ua.StatusBadTimeout)
	defer cancel()
	u := c.Endpoint.Reveal()
	conn, err := env.Dial(ctx, "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "4840")))
	if err != nil {
		return nil, err
	}
	if ch.transport, err = greet(ctx, conn, u.String()); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("greeting the server: %w", err)
	}
	for err = ch.askForKeys(ctx, ua.SecurityTokenRequestTypeIssue); err == nil && ch.keys == nil; {
		_, err = ch.receive(ctx)
	}
	if err != nil {
		_ = conn.Close()
		if errors.Is(err, errHungUp) && p.secure() {
			err = errNotTrustedByServer
		}
		return nil, err
	}
	return ch, nil
}

func (ch *channel) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, farewellWait)
	defer cancel()
	_ = ch.send(ctx, "CLO", new(ua.CloseSecureChannelRequest), 0) // the end of the connection says the same
	_ = ch.conn.Close()
}

// call sends a request, and waits for its reply for the timeout and extra.
func call[R ua.Response](ctx context.Context, ch *channel, request ua.Request, extra time.Duration) (reply R, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, ch.timeout+extra, ua.StatusBadTimeout)
	defer cancel()
	if err := ch.send(ctx, "MSG", request, ch.timeout+extra); err != nil {
		return reply, err
	}
	var body []byte
	for awaited := ch.requests; ; {
		switch p, err := ch.receive(ctx); {
		case err != nil:
			return reply, err
		case p.request != awaited: // new keys, or the rest of a reply that was given up
		case p.place == chunkAbort:
			return reply, readRefusal(p.body)
		case len(body)+len(p.body) > ch.replyBytes:
			return reply, ua.StatusBadResponseTooLarge
		default:
			if body = append(body, p.body...); p.place == chunkFinal {
				return decode[R](body)
			}
		}
	}
}

// decode gives the reply, or the failure that the server reports in its place.
func decode[R ua.Response](body []byte) (reply R, err error) {
	_, message, err := ua.DecodeService(body)
	if err != nil {
		return reply, err
	}
	if response, ok := message.(ua.Response); ok && isBad(response.Header().ServiceResult) {
		return reply, response.Header().ServiceResult
	}
	reply, fits := message.(R)
	if !fits {
		return reply, ua.StatusBadUnknownResponse
	}
	return reply, nil
}

// send writes a request, in chunks of the type OPN, MSG or CLO.
func (ch *channel) send(ctx context.Context, chunkType string, request ua.Request, wait time.Duration) error {
	ch.requests++
	headers, c, session := ua.NewBuffer(append([]byte(chunkType), chunkFinal, 0, 0, 0, 0)), ch.opening, ua.NewTwoByteNodeID(0)
	headers.WriteUint32(ch.id)
	if chunkType == "OPN" {
		var thumbprint []byte
		if ch.secure() {
			thumbprint = uapolicy.Thumbprint(ch.server.Raw)
		}
		headers.WriteString(ch.policy)
		headers.WriteByteString(ch.own)
		headers.WriteByteString(thumbprint)
	} else {
		c, session = ch.keys[0].cipher, cmp.Or(ch.token, session)
		headers.WriteUint32(ch.keys[0].id)
	}
	request.SetHeader(&ua.RequestHeader{
		AuthenticationToken: session, Timestamp: time.Now(), RequestHandle: ch.requests, TimeoutHint: uint32(wait.Milliseconds()),
	})
	body := ua.NewBuffer(nil)
	body.WriteStruct(ua.NewFourByteExpandedNodeID(0, ua.ServiceTypeID(request)))
	if body.WriteStruct(request); body.Error() != nil {
		return body.Error()
	}
	room := c.room(ch.sendBytes, headers.Len()) - sequenceBytes
	if chunkType == "OPN" && body.Len() > room { // which must be one chunk
		return errors.New("this client's certificate is too large for the server's buffer")
	}
	if !ch.takes(body.Len(), (body.Len()+room-1)/room) {
		return ua.StatusBadRequestTooLarge
	}
	for body.Len() > 0 {
		ch.sent++
		chunk := binary.LittleEndian.AppendUint32(slices.Clone(headers.Bytes()), ch.sent)
		chunk = append(binary.LittleEndian.AppendUint32(chunk, ch.requests), body.ReadN(min(room, body.Len()))...)
		if body.Len() > 0 {
			chunk[3] = chunkMore
		}
		chunk, err := c.seal(chunk, headers.Len())
		if err == nil {
			err = ch.write(ctx, chunk)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// piece is one chunk of a reply. Its body lasts until the next is read.
type piece struct {
	request uint32
	// place is chunkMore, chunkFinal or chunkAbort.
	place byte
	body  []byte
}

// receive gives the next chunk. It sees to the renewal of keys, which can fall
// due during any wait, and gives an empty piece for each step of that.
func (ch *channel) receive(ctx context.Context) (piece, error) {
	if !ch.renewAt.IsZero() && !time.Now().Before(ch.renewAt) {
		if ch.secure() {
			if err := ch.distrust(); err != nil {
				return piece{}, err
			}
		}
		return piece{}, ch.askForKeys(ctx, ua.SecurityTokenRequestTypeRenew)
	}
	chunk, err := ch.read(ctx, ch.renewAt)
	if woke(err) {
		return piece{}, nil
	}
	if err != nil {
		return piece{}, err
	}
	p, err := ch.verify(chunk)
	if err != nil {
		_ = ch.conn.Close() // nothing that follows could be believed
	}
	return p, err
}

// verify makes the checks of OPC 10000-6, 6.7.
func (ch *channel) verify(chunk []byte) (piece, error) {
	c, headers, err := ch.cipherOf(chunk)
	if err != nil {
		return piece{}, err
	}
	plain, err := c.unseal(chunk, headers)
	if err != nil {
		return piece{}, err
	}
	// Numbers may start again below wrap once they are within that of their end.
	const wrap = 1024
	number, last := binary.LittleEndian.Uint32(plain), ch.heard
	if ch.heard = number; ch.keys != nil && number != last+1 && (last < math.MaxUint32-wrap || number >= wrap) {
		return piece{}, fmt.Errorf("chunk %d follows chunk %d: %w", number, last, ua.StatusBadSequenceNumberInvalid)
	}
	p := piece{binary.LittleEndian.Uint32(plain[4:]), chunk[3], plain[sequenceBytes:]}
	if string(chunk[:3]) == "OPN" {
		return piece{}, ch.takeKeys(p)
	}
	// Once the server has used a set of keys, the older ones are spent.
	ch.keys = ch.keys[:1+slices.IndexFunc(ch.keys, func(k keys) bool { return k.cipher == c })]
	return p, nil
}

// cipherOf gives what protects a chunk, and the length of its headers.
func (ch *channel) cipherOf(chunk []byte) (cipher, int, error) {
	b := ua.NewBuffer(chunk)
	chunkType, _, id := string(b.ReadN(4)), b.ReadUint32(), b.ReadUint32()
	switch chunkType {
	case "OPNF":
		// The certificate that follows is of no use: the signature must be by the one that is trusted.
		policy, _, _ := b.ReadString(), b.ReadBytes(), b.ReadBytes()
		if b.Error() != nil || policy != ch.policy || !ch.renewAt.IsZero() {
			return cipher{}, 0, errUnaskedKeys
		}
		return ch.opening, b.Pos(), nil
	case "MSGC", "MSGF", "MSGA":
		token := b.ReadUint32()
		at := slices.IndexFunc(ch.keys, func(k keys) bool { return k.id == token })
		if b.Error() != nil || id != ch.id || at < 0 {
			return cipher{}, 0, ua.StatusBadSecureChannelTokenUnknown
		}
		return ch.keys[at].cipher, b.Pos(), nil
	}
	return cipher{}, 0, fmt.Errorf("the server sends a chunk of the type %q", chunkType)
}

func (ch *channel) askForKeys(ctx context.Context, why ua.SecurityTokenRequestType) (err error) {
	if ch.nonce, err = ch.opening.MakeNonce(); err != nil {
		return err
	}
	ch.renewAt, ch.asked = time.Time{}, ch.requests+1
	return ch.send(ctx, "OPN", &ua.OpenSecureChannelRequest{
		RequestType: why, SecurityMode: ch.mode, ClientNonce: ch.nonce, RequestedLifetime: uint32(keyLifetime.Milliseconds()),
	}, ch.timeout)
}

func (ch *channel) takeKeys(p piece) error {
	reply, err := decode[*ua.OpenSecureChannelResponse](p.body)
	switch {
	case err != nil:
		return fmt.Errorf("asking for the channel's keys: %w", err)
	case p.request != ch.asked, ch.keys != nil && reply.SecurityToken.ChannelID != ch.id:
		return errUnaskedKeys
	case len(reply.ServerNonce) < len(ch.nonce):
		return fmt.Errorf("the server's part of the channel's keys has %d bytes of %d: %w", len(reply.ServerNonce), len(ch.nonce), ua.StatusBadNonceInvalid)
	}
	symmetric, err := uapolicy.Symmetric(ch.policy, ch.nonce, reply.ServerNonce)
	if err != nil {
		return err
	}
	token := reply.SecurityToken
	ch.keys = slices.Insert(ch.keys[:min(len(ch.keys), keptKeys-1)], 0, keys{cipher{symmetric, ch.mode == ua.MessageSecurityModeSignAndEncrypt}, token.TokenID})
	lifetime := min(max(time.Duration(token.RevisedLifetime)*time.Millisecond, time.Second), keyLifetime)
	ch.id, ch.renewAt = token.ChannelID, time.Now().Add(lifetime*3/4)
	return nil
}
