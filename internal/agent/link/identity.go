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
	return &credential{Identity: identity, pair: pair, pin: pin, superseded: !bytes.Equal(pair.Leaf.AuthorityKeyId, signer.SubjectKeyId)}, nil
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
// that the identity did not come from, and the hub has turned that down or it has another name.
func (l *Link) establish(ctx context.Context, hub string) error {
	stored, err := l.Keeper.LoadIdentity(ctx)
	if err != nil {
		return err
	}
	if l.identity, err = parseIdentity(stored); err != nil && len(stored.Certificate) > 0 {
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
		return refusedError{ErrNoPapers.Error()}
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

// doubtful reports whether the identity at hand may need replacing.
func (l *Link) doubtful() bool { return l.turnedDown || l.Name != "" && l.Name != l.identity.cluster() }

func (l *Link) enrol(ctx context.Context, hub string, stored Identity, join token.Join) error {
	request, err := certificateRequest(stored.NextKey)
	if err != nil || stored.NextTokenID != join.ID {
		if stored.NextKey, err = newKey(); err != nil {
			return err
		}
		if request, err = certificateRequest(stored.NextKey); err != nil {
			return err
		}
		stored.NextTokenID = join.ID
		if err := l.Keeper.SaveIdentity(ctx, stored); err != nil {
			return err
		}
	}

	conn, err := l.dial(hub, trust.Pin{join.CA})
	if err != nil {
		return err
	}
	callCtx, cancel := context.WithTimeout(ctx, l.patience())
	defer cancel()
	resp, err := conn.Enroll(callCtx, &agentv1.EnrollRequest{
		Token: join.Reveal(), CertificateRequest: request, Name: l.Name, FallbackName: l.Observer.FirstNode(),
	})
	switch err = conn.close(err); status.Code(err) {
	case codes.OK:
	case codes.Unauthenticated, codes.PermissionDenied, codes.AlreadyExists, codes.InvalidArgument:
		return refusedError{describe(err)}
	default:
		if errors.Is(err, errWrongHub) {
			err = fmt.Errorf("%w that the join token names; check --hub, which must start with wss:// if a proxy ends TLS, or use a token from that hub", err)
		}
		return err
	}

	identity, err := parseIdentity(Identity{
		Key: stored.NextKey, Certificate: encodeCertificate(resp.GetCertificate()), CABundle: resp.GetCaBundle(), TokenID: join.ID,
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

func newKey() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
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
	ctx, cancel := context.WithTimeout(ctx, l.patience())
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
