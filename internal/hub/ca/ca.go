// Package ca is the hub's certificate authority.
package ca

import (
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
	"sync"
	"time"

	"github.com/towline-io/towline/internal/trust"
)

const (
	// lifetime outlasts the hardware that agents run on.
	lifetime = 20 * 365 * 24 * time.Hour
	// serverLifetime is how far ahead an agent's clock may be, at twice that. The key is never stored.
	serverLifetime = 90 * 24 * time.Hour
	// backdate lets ordinary TLS clients with slow clocks accept a new certificate.
	backdate = 24 * time.Hour
)

// CA issues and checks certificates.
type CA struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// Generate returns a new CA's certificate and key, in DER.
func Generate(now time.Time) (cert, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "Towline CA"},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	if cert, err = x509.CreateCertificate(rand.Reader, template, template, private.Public(), private); err != nil {
		return nil, nil, err
	}
	key, err = x509.MarshalECPrivateKey(private)
	return cert, key, err
}

// Load returns the CA for what Generate made.
func Load(cert, key []byte) (*CA, error) {
	parsed, err := x509.ParseCertificate(cert)
	if err != nil {
		return nil, fmt.Errorf("reading the CA certificate: %w", err)
	}
	private, err := x509.ParseECPrivateKey(key)
	if err != nil {
		return nil, fmt.Errorf("reading the CA key: %w", err)
	}
	return &CA{cert: parsed, key: private}, nil
}

// Bundle returns the certificates that clients should trust, as PEM.
func (c *CA) Bundle() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.cert.Raw})
}

// Fingerprint returns what join tokens carry.
func (c *CA) Fingerprint() trust.Fingerprint { return trust.FingerprintOf(c.cert) }

// IssueAgent returns the certificate of a cluster's agent, in DER.
func (c *CA) IssueAgent(cluster string, key crypto.PublicKey, from, until time.Time) ([]byte, error) {
	return x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:     pkix.Name{CommonName: cluster},
		URIs:        []*url.URL{trust.ClusterURI(cluster)},
		NotBefore:   from,
		NotAfter:    until,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, c.cert, key, c.key)
}

// VerifyAgent returns the cluster that a certificate from this CA names. It does not check for
// expiry, since an expired certificate may still be renewed.
func (c *CA) VerifyAgent(cert *x509.Certificate) (string, error) {
	if err := cert.CheckSignatureFrom(c.cert); err != nil {
		return "", errors.New("the client certificate is not from this hub's CA")
	}
	cluster, ok := trust.ClusterName(cert)
	if !ok {
		return "", errors.New("the client certificate is not an agent's")
	}
	return cluster, nil
}

// ServerConfig returns the TLS configuration of a hub that is known by these host names and
// addresses. It replaces its certificate at half-life.
func (c *CA) ServerConfig(hosts []string, now func() time.Time) *tls.Config {
	var (
		mu      sync.Mutex
		current *tls.Certificate
		renewAt time.Time
	)
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			mu.Lock()
			defer mu.Unlock()
			if at := now(); at.After(renewAt) {
				fresh, err := c.issueServer(hosts, at)
				if err != nil {
					return nil, fmt.Errorf("issuing the hub's certificate: %w", err)
				}
				current, renewAt = fresh, at.Add(serverLifetime/2)
			}
			return current, nil
		},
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
	leaf, err := x509.CreateCertificate(rand.Reader, template, c.cert, key.Public(), c.key)
	if err != nil {
		return nil, err
	}
	// The CA goes along, since an agent that is enrolling has only its fingerprint.
	return &tls.Certificate{Certificate: [][]byte{leaf, c.cert.Raw}, PrivateKey: key}, nil
}
