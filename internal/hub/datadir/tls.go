package datadir

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/towline-io/towline/internal/text"
)

// maxCABundle is ten times a system's whole store.
const maxCABundle = 4 << 20

var (
	// modesWithoutCA never check the server's certificate.
	modesWithoutCA = []string{"disable", "allow", "prefer"}
	sslModes       = slices.Concat(modesWithoutCA, []string{"require", "verify-ca", "verify-full"})
)

// DatabaseTLS overrides what PostgreSQL's URL says of TLS. That URL often comes from a provider, and cannot be edited.
type DatabaseTLS struct {
	// Mode is an sslmode, and CA is the path of a PEM file. Each may be empty.
	Mode, CA string
}

// addTo returns a URL with the settings added.
func (t DatabaseTLS) addTo(address string) (string, error) {
	if t == (DatabaseTLS{}) {
		return address, nil
	}
	if address == "" {
		return "", errors.New("--database-ca and --database-sslmode are for PostgreSQL; give --database or --database-file too")
	}
	mode := cmp.Or(t.Mode, "verify-full")
	if !slices.Contains(sslModes, mode) {
		return "", fmt.Errorf("--database-sslmode %q is not one of %s", mode, strings.Join(sslModes, ", "))
	}
	address = withSetting(address, "sslmode", mode)
	if t.CA == "" {
		return address, nil
	}
	if slices.Contains(modesWithoutCA, mode) {
		return "", fmt.Errorf("--database-sslmode %s checks no certificate, so --database-ca would do nothing; use verify-full", mode)
	}
	if err := checkCABundle(t.CA); err != nil {
		return "", fmt.Errorf("--database-ca: %w", err)
	}
	return withSetting(address, "sslrootcert", t.CA), nil
}

func checkCABundle(path string) error {
	bundle, err := text.ReadFile(path, maxCABundle)
	if err != nil {
		return err
	}
	if !x509.NewCertPool().AppendCertsFromPEM(bundle) {
		return fmt.Errorf(`%s holds no certificate; give PEM, which starts with "-----BEGIN CERTIFICATE-----"`, path)
	}
	return nil
}

// withSetting puts a setting last in a URL, where it overrides any other of its name.
// Package url cannot do this: it refuses some of PostgreSQL's URLs, and reads others differently.
func withSetting(address, name, value string) string {
	_, rest, _ := strings.Cut(address, "://")
	if at := strings.IndexAny(rest, "@/"); at >= 0 {
		rest = rest[at:] // A password may have a question mark.
	}
	separator := "?"
	switch {
	case strings.HasSuffix(rest, "?"), strings.HasSuffix(rest, "&"):
		separator = ""
	case strings.Contains(rest, "?"):
		separator = "&"
	}
	return address + separator + name + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
}

// certificateAdvice returns the next step for an error about PostgreSQL's certificate, or else nothing.
func certificateAdvice(err error) string {
	switch {
	case errors.As(err, &x509.UnknownAuthorityError{}):
		return "; give --database-ca the CA that signed PostgreSQL's certificate"
	case errors.As(err, &x509.HostnameError{}):
		return "; put the certificate's host in the URL, or check only its CA with --database-sslmode verify-ca"
	}
	return ""
}
