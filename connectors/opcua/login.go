package opcua

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uapolicy"

	"github.com/outfall/outfall/connectors"
)

// nonceBytes is the least that a session's nonce may have.
const nonceBytes = 32

var errNotOffered = errors.New("the server does not offer")

// discover chooses among the server's endpoints. Nothing that it learns is authenticated yet.
func (c *Config) discover(ctx context.Context, env connectors.Env) (*ua.EndpointDescription, *ua.UserTokenPolicy, error) {
	ch, err := c.open(ctx, env, parties{policy: ua.SecurityPolicyURINone, mode: ua.MessageSecurityModeNone}, strangerBytes)
	if err != nil {
		return nil, nil, err
	}
	defer ch.close(ctx)
	reply, err := call[*ua.GetEndpointsResponse](ctx, ch, &ua.GetEndpointsRequest{EndpointURL: c.Endpoint.Reveal().String()}, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("listing the server's endpoints: %w", err)
	}
	return c.choose(reply.Endpoints)
}

// choose finds the endpoint with the security asked for, and its policy for the user's sort of login.
func (c *Config) choose(endpoints []*ua.EndpointDescription) (*ua.EndpointDescription, *ua.UserTokenPolicy, error) {
	var offers []string
	wanted, lacking := c.policy()+" with "+c.mode(), ""
	for _, e := range endpoints {
		offer := strings.TrimPrefix(e.SecurityPolicyURI, ua.SecurityPolicyURIPrefix) + " with " + strings.TrimPrefix(e.SecurityMode.String(), "MessageSecurityMode")
		if offers = append(offers, offer); offer != wanted {
			continue
		}
		for _, token := range e.UserIdentityTokens {
			// Under Sign, a password is secret only if the token's own policy encrypts it.
			inClear := token.SecurityPolicyURI == ua.SecurityPolicyURINone && token.TokenType == ua.UserTokenTypeUserName && c.mode() == "Sign"
			usable := c.Auth == nil || token.SecurityPolicyURI == "" || slices.Contains(uapolicy.SupportedPolicies(), token.SecurityPolicyURI)
			if token.TokenType == c.Auth.tokenType() && usable && !inClear {
				return e, token, nil
			}
		}
		lacking = "a safe " + strings.TrimPrefix(c.Auth.tokenType().String(), "UserTokenType") + " login under "
	}
	return nil, nil, fmt.Errorf("%w %s%s; it has %.400s", errNotOffered, lacking, wanted, strings.Join(slices.Compact(offers), ", "))
}

// connect logs in. The caller must close the session.
func (c *Config) connect(ctx context.Context, env connectors.Env) (*session, error) {
	endpoint, token, err := c.discover(ctx, env)
	if err != nil {
		return nil, err
	}
	p := parties{policy: endpoint.SecurityPolicyURI, mode: endpoint.SecurityMode}
	application := "urn:" + env.Node + ":outfall"
	if p.secure() {
		host := c.Endpoint.Reveal().Hostname()
		if p.server, err = c.trust(endpoint.ServerCertificate, host); err != nil {
			return nil, err
		}
		p.distrust = func() error {
			_, err := c.trust(endpoint.ServerCertificate, host)
			return err
		}
		own, key, err := readPair(c.Cert, c.Key)
		if err != nil {
			return nil, err
		}
		p.own, p.key = own.Raw, key
		if len(own.URIs) > 0 {
			application = own.URIs[0].String()
		}
	}
	ch, err := c.open(ctx, env, p, messageBytes)
	if err != nil {
		return nil, err
	}
	s := &session{channel: ch, perRequest: 500}
	created, err := s.create(ctx, c, env, application)
	// This list is signed. In the first, anyone could have put a weaker policy for the login.
	if err == nil && p.secure() && len(created.ServerEndpoints) > 0 {
		_, token, err = c.choose(created.ServerEndpoints)
	}
	if err == nil {
		err = s.activate(ctx, c, created, token)
	}
	if err != nil {
		s.close(ctx)
		return nil, fmt.Errorf("logging in: %w", err)
	}
	return s, nil
}

// create opens the session, in which the server proves that it has its certificate's key.
func (s *session) create(ctx context.Context, c *Config, env connectors.Env, application string) (*ua.CreateSessionResponse, error) {
	nonce := make([]byte, nonceBytes)
	_, _ = rand.Read(nonce) // it never fails
	reply, err := call[*ua.CreateSessionResponse](ctx, s.channel, &ua.CreateSessionRequest{
		ClientDescription: &ua.ApplicationDescription{
			ApplicationURI: application, ProductURI: "urn:outfall", ApplicationType: ua.ApplicationTypeClient,
			ApplicationName: ua.NewLocalizedText("Outfall on " + env.Node),
		},
		EndpointURL: c.Endpoint.Reveal().String(), SessionName: env.Node + "/" + env.ID,
		ClientNonce: nonce, ClientCertificate: s.own,
		RequestedSessionTimeout: milliseconds(sessionTimeout), MaxResponseMessageSize: messageBytes,
	}, 0)
	if err != nil {
		return nil, err
	}
	s.token, s.idleLimit = reply.AuthenticationToken, min(max(duration(reply.RevisedSessionTimeout), time.Second), sessionTimeout)
	if limit := reply.MaxRequestMessageSize; limit > 0 {
		s.requestBytes = min(cmp.Or(s.requestBytes, limit), limit)
	}
	switch {
	case !s.secure():
	case len(reply.ServerCertificate) > 0 && !bytes.HasPrefix(reply.ServerCertificate, s.server.Raw):
		return nil, fmt.Errorf("%w: the session has another than the channel", errUntrusted)
	case s.opening.VerifySignature(slices.Concat(s.own, nonce), reply.ServerSignature.Signature) != nil:
		return nil, fmt.Errorf("%w: the server did not prove that it has the key", errUntrusted)
	}
	return reply, nil
}

// activate proves who the client and the user are.
func (s *session) activate(ctx context.Context, c *Config, created *ua.CreateSessionResponse, token *ua.UserTokenPolicy) (err error) {
	l := login{cmp.Or(token.SecurityPolicyURI, s.policy), s.server, created.ServerNonce}
	protected := c.Auth != nil && l.policy != ua.SecurityPolicyURINone
	// Where the login can be overheard, only the nonce keeps it from being used again.
	if protected && s.mode != ua.MessageSecurityModeSignAndEncrypt && len(l.nonce) < nonceBytes {
		return fmt.Errorf("the server's nonce has %d bytes of %d: %w", len(l.nonce), nonceBytes, ua.StatusBadNonceInvalid)
	}
	if protected && !s.secure() {
		if l.server, err = c.trust(created.ServerCertificate, c.Endpoint.Reveal().Hostname()); err != nil {
			return err
		}
	}
	request := &ua.ActivateSessionRequest{UserTokenSignature: new(ua.SignatureData)}
	if request.ClientSignature, err = l.prove(s.policy, s.key); err != nil {
		return err
	}
	switch token.TokenType {
	case ua.UserTokenTypeUserName:
		identity := &ua.UserNameIdentityToken{PolicyID: token.PolicyID, UserName: c.Auth.Username}
		identity.Password, identity.EncryptionAlgorithm, err = l.hide([]byte(c.Auth.Password.Reveal()))
		request.UserIdentityToken = ua.NewExtensionObject(identity)
	case ua.UserTokenTypeCertificate:
		cert, key, readErr := readPair(c.Auth.Cert, c.Auth.Key)
		if readErr != nil {
			return readErr
		}
		request.UserTokenSignature, err = l.prove(l.policy, key)
		request.UserIdentityToken = ua.NewExtensionObject(&ua.X509IdentityToken{PolicyID: token.PolicyID, CertificateData: cert.Raw})
	default:
		request.UserIdentityToken = ua.NewExtensionObject(&ua.AnonymousIdentityToken{PolicyID: token.PolicyID})
	}
	if err == nil {
		_, err = call[*ua.ActivateSessionResponse](ctx, s.channel, request, 0)
	}
	return err
}

// login is what ties a proof or a password to one session with one server.
type login struct {
	// policy is that of the user's token.
	policy string
	server *x509.Certificate
	nonce  []byte
}

// prove shows that the client has this key.
func (l login) prove(policy string, key *rsa.PrivateKey) (*ua.SignatureData, error) {
	if policy == ua.SecurityPolicyURINone {
		return new(ua.SignatureData), nil
	}
	a, err := algorithms(policy, key, l.server)
	if err != nil {
		return nil, err
	}
	signature, err := a.Signature(slices.Concat(l.server.Raw, l.nonce))
	return &ua.SignatureData{Algorithm: a.SignatureURI(), Signature: signature}, err
}

// hide encrypts a password, unless the token's policy leaves that to the channel.
func (l login) hide(password []byte) (secret []byte, algorithm string, err error) {
	if l.policy == ua.SecurityPolicyURINone {
		return password, "", nil
	}
	a, err := algorithms(l.policy, nil, l.server)
	if err != nil {
		return nil, "", err
	}
	secret, err = a.Encrypt(slices.Concat(binary.LittleEndian.AppendUint32(nil, uint32(len(password)+len(l.nonce))), password, l.nonce))
	return secret, a.EncryptionURI(), err
}
