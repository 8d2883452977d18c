package replica

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
)

// ServerName is what a replica asks for in its handshake with another.
const ServerName = "replica.towline.invalid"

// Identity is how replicas know one another: by a key that comes from the key file. It has nothing
// to do with the CA, so a rotation cannot part them, and no CA's key can pose as one.
type Identity struct {
	// Certificate signs itself, and only its key counts.
	Certificate *tls.Certificate
	public      ed25519.PublicKey
}

// NewIdentity returns the identity that has a key.
func NewIdentity(key ed25519.PrivateKey) (Identity, error) {
	public, _ := key.Public().(ed25519.PublicKey)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "Towline replica"}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	return Identity{&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, public}, err
}

// Is reports whether a certificate, whose key has been proved, is a replica's.
func (id Identity) Is(cert *x509.Certificate) bool {
	return cert != nil && id.public.Equal(cert.PublicKey)
}

func (id Identity) clientConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{*id.Certificate},
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection replaces the check by host name.
		VerifyConnection: func(state tls.ConnectionState) error {
			if !id.Is(state.PeerCertificates[0]) {
				return errors.New("the server is not a replica of this hub; check its --peer-advertise")
			}
			return nil
		},
	}
}
