package ca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"time"
)

// lifetime outlasts the hardware that agents run on.
const lifetime = 20 * 365 * 24 * time.Hour

// Generation is one CA of a hub, which has a new one at each rotation. Certificates are DER.
type Generation struct {
	// Number counts from 1.
	Number      int32
	Certificate []byte
	// Endorsement is the same key and name, signed by the generation before. A hub presents these in a
	// chain, so whoever knows only an earlier CA, such as an agent that has been offline, can still verify it.
	Endorsement []byte
	// Retired is no longer trusted, by the hub or by agents that hear from it.
	Retired bool
}

// Generate returns a hub's first CA, and its key in DER.
func Generate(now time.Time) (Generation, []byte, error) { return generate(nil, now) }

// Successor returns the next CA after the one that signs, and its key in DER.
func (c *CA) Successor(now time.Time) (Generation, []byte, error) { return generate(c, now) }

func generate(before *CA, now time.Time) (g Generation, key []byte, _ error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return g, nil, err
	}
	g.Number = 1
	if before != nil {
		g.Number = before.Number() + 1
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: fmt.Sprint("Towline CA ", g.Number)},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}
	if g.Certificate, err = x509.CreateCertificate(rand.Reader, template, template, private.Public(), private); err != nil {
		return g, nil, err
	}
	if before != nil {
		if g.Endorsement, err = x509.CreateCertificate(rand.Reader, template, before.certs[0], private.Public(), before.key); err != nil {
			return g, nil, err
		}
	}
	key, err = x509.MarshalECPrivateKey(private)
	return g, key, err
}
