package server

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/towline-io/towline/internal/protocol/trust"
)

const (
	// reloadInterval is how often, at most, the files of --tls-cert and --tls-key are read again.
	reloadInterval = time.Second
	// systemCA is the value of --https-ca for a certificate that clients trust already.
	systemCA = "system"
)

// httpsIdentity is how the HTTPS port differs from the hub's own identity, if it does.
type httpsIdentity struct {
	files *certificateFiles
	// ca is what --https-ca names, if hasCA.
	ca    []byte
	hasCA bool
}

func loadHTTPSIdentity(settings Settings, log hclog.Logger) (id httpsIdentity, err error) {
	if settings.TLSCert != "" {
		id.files = &certificateFiles{cert: settings.TLSCert, key: settings.TLSKey, log: log}
		if err := id.files.load(); err != nil {
			return id, fmt.Errorf("--tls-cert and --tls-key: %w; give a PEM chain and its PEM key", err)
		}
	}
	id.hasCA = settings.HTTPSCA != ""
	if id.hasCA && settings.HTTPSCA != systemCA {
		if id.ca, err = trust.ReadCertificates(settings.HTTPSCA); err != nil {
			return id, fmt.Errorf("--https-ca: %w", err)
		}
	}
	return id, nil
}

func (id httpsIdentity) tlsConfig(own getCertificate) *tls.Config {
	// Load balancers are slow to take up TLS 1.3.
	config := &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}}
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return own() }
	if id.files != nil {
		config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return id.files.get(), nil }
	}
	return config
}

// bundle returns the CAs that clients of the port should trust, which are empty for the system's.
func (id httpsIdentity) bundle(own []byte) []byte {
	switch {
	case id.hasCA:
		return id.ca
	case id.files != nil:
		return id.files.root()
	}
	return own
}

// certificateFiles is a certificate that follows its files. While they are no pair, as halfway
// through a renewal, it stays what it was.
type certificateFiles struct {
	cert, key string
	log       hclog.Logger

	mu      sync.Mutex
	current *tls.Certificate
	read    time.Time
	problem string
}

func (c *certificateFiles) load() error {
	c.read = time.Now()
	pair, err := tls.LoadX509KeyPair(c.cert, c.key)
	if err != nil {
		return err
	}
	if c.current != nil && !c.current.Leaf.Equal(pair.Leaf) {
		c.log.Info("certificate reloaded", "until", pair.Leaf.NotAfter)
	}
	c.current, c.problem = &pair, ""
	return nil
}

func (c *certificateFiles) get() *tls.Certificate {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.read) > reloadInterval {
		if err := c.load(); err != nil && err.Error() != c.problem {
			c.problem = err.Error()
			c.log.Warn("cannot reload the certificate, so serving the one before", "error", err)
		}
	}
	return c.current
}

// root returns the end of the chain if that signs itself. A public CA's chain stops short of that.
func (c *certificateFiles) root() []byte {
	chain := c.get().Certificate
	last, err := x509.ParseCertificate(chain[len(chain)-1])
	if err != nil || !bytes.Equal(last.RawIssuer, last.RawSubject) {
		return nil
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: last.Raw})
}
