// Package trust says how a hub and its agents recognise each other in certificates.
//
// A hub is whoever has a server certificate from the pinned CA with the URI towline://hub. Host
// names play no part, so a hub can move. An agent has a client certificate with the URI
// towline://cluster/NAME, and so cannot pose as a hub.
package trust

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
)

const scheme = "towline"

// ErrWrongCA is the failure of a handshake with a server whose certificate is not from a pinned CA.
var ErrWrongCA = errors.New("the server's certificate is not from the expected CA")

// Fingerprint is the SHA-256 of a public key in PKIX form.
type Fingerprint [sha256.Size]byte

// FingerprintOf returns the fingerprint of a certificate's key.
func FingerprintOf(cert *x509.Certificate) Fingerprint {
	return sha256.Sum256(cert.RawSubjectPublicKeyInfo)
}

// HubURI is the identity in a hub's certificate.
func HubURI() *url.URL { return &url.URL{Scheme: scheme, Host: "hub"} }

// ClusterURI is the identity in the certificate of a cluster's agent.
func ClusterURI(name string) *url.URL {
	return &url.URL{Scheme: scheme, Host: "cluster", Path: "/" + name}
}

// ClusterName returns the cluster that an agent's certificate names.
func ClusterName(cert *x509.Certificate) (string, bool) {
	if len(cert.URIs) != 1 {
		return "", false
	}
	return strings.CutPrefix(cert.URIs[0].String(), ClusterURI("").String())
}

// Pin is the CAs that a client accepts, by fingerprint. A hub presents its CA with its certificate.
type Pin []Fingerprint

// PinBundle returns the pin for the CA certificates in a PEM bundle.
func PinBundle(bundle []byte) (Pin, error) {
	var pin Pin
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, errDamaged
		}
		pin = append(pin, FingerprintOf(cert))
	}
	if len(pin) == 0 {
		return nil, errors.New("the CA bundle holds no PEM certificate")
	}
	return pin, nil
}

// TLSConfig returns a client configuration that accepts only a hub under this pin.
func (p Pin) TLSConfig(now func() time.Time) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection replaces the check by host name.
		VerifyConnection:   func(state tls.ConnectionState) error { return p.VerifyHub(state.PeerCertificates, now()) },
	}
}

// VerifyHub checks a server's chain, leaf first.
func (p Pin) VerifyHub(chain []*x509.Certificate, now time.Time) error {
	at := slices.IndexFunc(chain, func(cert *x509.Certificate) bool { return slices.Contains(p, FingerprintOf(cert)) })
	if at < 1 {
		return ErrWrongCA
	}
	// Between them are the CAs that have followed the pinned one.
	leaf := chain[0]
	roots, later := x509.NewCertPool(), x509.NewCertPool()
	for _, cert := range chain[1:at] {
		later.AddCert(cert)
	}
	roots.AddCert(chain[at])
	// A clock that is behind, as on a board with no battery, must not keep an agent from its hub.
	if now.Before(leaf.NotBefore) {
		now = leaf.NotBefore
	}
	_, err := leaf.Verify(x509.VerifyOptions{
		Roots: roots, Intermediates: later, CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	if err != nil {
		return fmt.Errorf("verifying the hub's certificate: %w", err)
	}
	if len(leaf.URIs) != 1 || leaf.URIs[0].String() != HubURI().String() {
		return errors.New("the server's certificate is not a hub's")
	}
	return nil
}
