// Package ca is the hub's certificate authority.
package ca

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/towline-io/towline/internal/protocol/trust"
)

const (
	// maxEndorsements is how many rotations a client may have missed. Each adds 400 bytes to a handshake.
	maxEndorsements = 16
	// serverLifetime is how far ahead an agent's clock may be, at twice that. The key is never stored.
	serverLifetime = 90 * 24 * time.Hour
	// backdate lets ordinary TLS clients with slow clocks accept a new certificate.
	backdate = 24 * time.Hour
)

// ErrForeign is the failure of a certificate that no trusted CA of this hub has signed.
var ErrForeign = errors.New("the client certificate is not from this hub's CA")

// CA issues and checks certificates. It never changes: a rotation makes another.
type CA struct {
	// generations and their certs are newest first, and key is the newest's.
	generations []Generation
	certs       []*x509.Certificate
	key         *ecdsa.PrivateKey
	bundle      []byte
}

// Load returns the CA of some generations, newest first, with the key of the newest.
func Load(generations []Generation, key []byte) (_ *CA, err error) {
	c := &CA{generations: generations}
	if c.key, err = x509.ParseECPrivateKey(key); err != nil {
		return nil, fmt.Errorf("reading the CA key: %w", err)
	}
	for _, g := range generations {
		cert, err := x509.ParseCertificate(g.Certificate)
		if err != nil {
			return nil, fmt.Errorf("reading the CA certificate: %w", err)
		}
		c.certs = append(c.certs, cert)
		if !g.Retired {
			c.bundle = append(c.bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: g.Certificate})...)
		}
	}
	return c, nil
}

// Bundle returns the certificates that clients should trust, as PEM, with the one that signs first.
func (c *CA) Bundle() []byte { return c.bundle }

// Number returns the number of the generation which signs.
func (c *CA) Number() int32 { return c.generations[0].Number }

// Expires returns the end of the generation which signs.
func (c *CA) Expires() time.Time { return c.certs[0].NotAfter }

// Fingerprint returns what new join tokens carry.
func (c *CA) Fingerprint() trust.Fingerprint { return trust.FingerprintOf(c.certs[0]) }

// Had reports whether a fingerprint is that of any generation.
func (c *CA) Had(fingerprint trust.Fingerprint) bool {
	return slices.ContainsFunc(c.certs, func(cert *x509.Certificate) bool { return trust.FingerprintOf(cert) == fingerprint })
}

// IssueAgent returns the certificate of a cluster's agent, in DER.
func (c *CA) IssueAgent(cluster string, key crypto.PublicKey, from, until time.Time) ([]byte, error) {
	return x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:     pkix.Name{CommonName: cluster},
		URIs:        []*url.URL{trust.ClusterURI(cluster)},
		NotBefore:   from,
		NotAfter:    until,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, c.certs[0], key, c.key)
}

// VerifyAgent returns the cluster that a certificate names, also with ErrForeign. It does not check
// for expiry, since an expired certificate may still be renewed.
func (c *CA) VerifyAgent(cert *x509.Certificate) (string, error) {
	cluster, ok := trust.ClusterName(cert)
	if !ok {
		return "", errors.New("the client certificate is not an agent's")
	}
	for i, issuer := range c.certs {
		if !c.generations[i].Retired && bytes.Equal(cert.RawIssuer, issuer.RawSubject) && cert.CheckSignatureFrom(issuer) == nil {
			return cluster, nil
		}
	}
	return cluster, ErrForeign
}

// ServerCertificate returns the source of the certificate of a hub that is known by these host names
// and addresses. It replaces the certificate at half-life, and whenever current gives another CA.
func ServerCertificate(current func() *CA, hosts []string, now func() time.Time) func() (*tls.Certificate, error) {
	var (
		mu      sync.Mutex
		issuer  *CA
		issued  *tls.Certificate
		renewAt time.Time
	)
	return func() (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if c, at := current(), now(); c != issuer || at.After(renewAt) {
			fresh, err := c.issueServer(hosts, at)
			if err != nil {
				return nil, fmt.Errorf("issuing the hub's certificate: %w", err)
			}
			issuer = c
			issued = fresh
			renewAt = at.Add(serverLifetime / 2)
		}
		return issued, nil
	}
}

func (c *CA) issueServer(hosts []string, now time.Time) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "Towline hub"},
		URIs:        []*url.URL{trust.HubURI()},
		NotBefore:   now.Add(-backdate),
		NotAfter:    now.Add(serverLifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	leaf, err := x509.CreateCertificate(rand.Reader, template, c.certs[0], key.Public(), c.key)
	if err != nil {
		return nil, err
	}
	// Every CA's key goes along, since an agent has only fingerprints.
	chain := [][]byte{leaf}
	for i, g := range c.generations {
		if g.Endorsement == nil || i == maxEndorsements {
			chain = append(chain, g.Certificate)
			break
		}
		chain = append(chain, g.Endorsement)
	}
	return &tls.Certificate{Certificate: chain, PrivateKey: key}, nil
}
