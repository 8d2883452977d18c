package trust

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/towline-io/towline/internal/text"
)

// errDamaged stands for the errors of the X.509 parser, which tell a user nothing more.
var errDamaged = errors.New("it holds a certificate that is damaged")

// Certificates returns the certificates in a file as plain PEM, and nothing else that it holds. The
// file is PEM, or one certificate in DER, as Windows exports it.
func Certificates(file []byte) ([]byte, error) {
	if _, err := x509.ParseCertificate(file); err == nil {
		return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: file}), nil
	}
	var bundle []byte
	for block, rest := pem.Decode(file); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return nil, errDamaged
		}
		bundle = append(bundle, pem.EncodeToMemory(block)...)
	}
	if bundle == nil {
		return nil, errors.New(`it holds no certificate; give PEM, which starts with "-----BEGIN CERTIFICATE-----"`)
	}
	return bundle, nil
}

// ReadCertificates is [Certificates] for the file at a path.
func ReadCertificates(path string) ([]byte, error) {
	data, err := text.ReadFile(path, 4<<20) // Ten times a system's whole store.
	if err != nil {
		return nil, err
	}
	if data, err = Certificates(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}
