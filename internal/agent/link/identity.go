package link

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/protocol/trust"
)

// Identity is an agent's identity as it is stored. Keys and certificates are PEM.
type Identity struct {
	Key, Certificate, CABundle []byte
	// TokenID names the join token that Key was enrolled with, so that it is not tried again.
	TokenID string
	// NextKey is being enrolled with the token NextTokenID. It is stored first, so that an
	// enrolment whose answer is lost can be repeated.
	NextKey     []byte
	NextTokenID string
}

// credential is an identity that is ready to use.
type credential struct {
	Identity
	pair tls.Certificate
	pin  trust.Pin
	// superseded says that the certificate is not from the CA that signs now.
	superseded bool
	unsaved    bool
}

func parseIdentity(identity Identity) (*credential, error) {
	pair, err := tls.X509KeyPair(identity.Certificate, identity.Key)
	if err != nil {
		return nil, err
	}
	pin, err := trust.PinBundle(identity.CABundle)
	if err != nil {
		return nil, err
	}
	first, _ := pem.Decode(identity.CABundle)
	signer, err := x509.ParseCertificate(first.Bytes)
	if err != nil {
		return nil, err
	}
	superseded := !bytes.Equal(pair.Leaf.AuthorityKeyId, signer.SubjectKeyId)
	return &credential{Identity: identity, pair: pair, pin: pin, superseded: superseded}, nil
}

func (c *credential) cluster() string { return c.pair.Leaf.Subject.CommonName }

func (c *credential) halfLife() time.Time {
	return c.pair.Leaf.NotBefore.Add(c.pair.Leaf.NotAfter.Sub(c.pair.Leaf.NotBefore) / 2)
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// refusedError is an enrolment that will fail again with the same token.
type refusedError struct{ cause string }

func (e refusedError) Error() string { return "cannot enrol: " + e.cause }

// establish reads the stored identity. It enrols if there is none. It also does if there is a token
// that the identity did not come from, and the hub has rejected that or it has another name.
func (l *Link) establish(ctx context.Context, hub string) error {
	stored, err := l.Keeper.LoadIdentity(ctx)
	if err != nil {
		return err
	}
	l.identity, err = parseIdentity(stored)
	if err != nil && len(stored.Certificate) > 0 {
		l.Log.Error("the stored identity is damaged, so a join token is needed", "error", err)
	}
	if l.identity != nil && !l.doubtful() {
		return nil
	}

	raw, err := l.joinToken(ctx)
	if err != nil {
		return err
	}
	join, err := token.ParseJoin(raw)
	switch {
	case l.identity != nil && (raw == "" || join.ID == stored.TokenID):
		return nil
	case raw == "":
		return refusedError{ErrNoToken.Error()}
	case err != nil:
		return refusedError{err.Error()}
	}
	return l.enrol(ctx, hub, stored, join)
}

func (l *Link) joinToken(ctx context.Context) (string, error) {
	if l.Token != "" {
		return l.Token, nil
	}
	return l.Keeper.JoinToken(ctx)
}

// doubtful reports whether the identity in use may need replacing.
func (l *Link) doubtful() bool { return l.rejected || l.wantsAnotherName(l.identity) }

func (l *Link) wantsAnotherName(identity *credential) bool {
	return l.Name != "" && l.Name != identity.cluster()
}

func (l *Link) enrol(ctx context.Context, hub string, stored Identity, join token.Join) error {
	key, request, err := l.keyToEnrol(ctx, stored, join)
	if err != nil {
		return err
	}
	resp, err := l.callEnroll(ctx, hub, join, request)
	if err != nil {
		return err
	}
	identity, err := parseIdentity(Identity{
		Key: key, Certificate: encodeCertificate(resp.GetCertificate()), CABundle: resp.GetCaBundle(), TokenID: join.ID,
	})
	if err != nil {
		return fmt.Errorf("reading the hub's answer: %w", err)
	}
	if err := l.Keeper.SaveIdentity(ctx, identity.Identity); err != nil {
		return err
	}
	l.identity = identity
	l.Log.Info("enrolled", "cluster", identity.cluster())
	return nil
}

// keyToEnrol returns the key that is stored for a token, and a certificate request for it. If there is none, it stores a new one.
func (l *Link) keyToEnrol(ctx context.Context, stored Identity, join token.Join) (key, request []byte, err error) {
	request, err = certificateRequest(stored.NextKey)
	if err == nil && stored.NextTokenID == join.ID {
		return stored.NextKey, request, nil
	}
	key, err = newKey()
	if err != nil {
		return nil, nil, err
	}
	request, err = certificateRequest(key)
	if err != nil {
		return nil, nil, err
	}
	stored.NextKey = key
	stored.NextTokenID = join.ID
	if err := l.Keeper.SaveIdentity(ctx, stored); err != nil {
		return nil, nil, err
	}
	return key, request, nil
}

func (l *Link) callEnroll(ctx context.Context, hub string, join token.Join, request []byte) (*agentv1.EnrollResponse, error) {
	conn, err := l.dial(hub, trust.Pin{join.CA})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, l.callTimeout())
	defer cancel()
	resp, err := conn.Enroll(ctx, &agentv1.EnrollRequest{
		Token: join.Reveal(), CertificateRequest: request, Name: l.Name, FallbackName: l.Observer.FirstNode(),
	})
	err = conn.close(err)
	switch status.Code(err) {
	case codes.Unauthenticated, codes.PermissionDenied, codes.AlreadyExists, codes.InvalidArgument:
		return nil, refusedError{describe(err)}
	}
	if errors.Is(err, errWrongHub) {
		return nil, fmt.Errorf("%w that the join token names; %s, or use a token from that hub", err, checkAddress)
	}
	return resp, err
}

func newKey() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}

func certificateRequest(keyPEM []byte) ([]byte, error) {
	block, _ := pem.Decode(keyPEM)
	if block == nil {
		return nil, errors.New("there is no key")
	}
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		return nil, err
	}
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
}

// renewExpired renews a certificate that is too old to open a link with.
func (l *Link) renewExpired(ctx context.Context, hub string) error {
	conn, err := l.dial(hub, l.identity.pin, l.identity.pair)
	if err != nil {
		return err
	}
	return conn.close(l.renew(ctx, conn))
}

func (l *Link) renew(ctx context.Context, conn *connection) error {
	ctx, cancel := context.WithTimeout(ctx, l.callTimeout())
	defer cancel()
	resp, err := conn.Renew(ctx, &agentv1.RenewRequest{})
	if err != nil {
		return err
	}
	renewed := l.identity.Identity
	renewed.Certificate = encodeCertificate(resp.GetCertificate())
	if err := l.adopt(renewed); err != nil {
		return err
	}
	l.Log.Info("certificate renewed", "until", l.identity.pair.Leaf.NotAfter)
	return nil
}

// adopt starts to use a changed identity for the same key. upkeep stores it.
func (l *Link) adopt(identity Identity) error {
	parsed, err := parseIdentity(identity)
	if err != nil {
		return fmt.Errorf("reading the hub's answer: %w", err)
	}
	parsed.unsaved = true
	l.identity = parsed
	return nil
}

// upkeep takes the hub's CA bundle, renews for a new CA or at half-life by the hub's clock, and stores the result.
func (l *Link) upkeep(ctx context.Context, conn *connection, bundle []byte, hubNow time.Time) error {
	if next := l.identity.Identity; !bytes.Equal(next.CABundle, bundle) {
		next.CABundle = bundle
		if err := l.adopt(next); err != nil {
			return err
		}
	}
	if l.identity.superseded || hubNow.After(l.identity.halfLife()) {
		if err := l.renew(ctx, conn); err != nil {
			return err
		}
	}
	if !l.identity.unsaved {
		return nil
	}
	err := l.Keeper.SaveIdentity(ctx, l.identity.Identity)
	l.identity.unsaved = err != nil
	return err
}
