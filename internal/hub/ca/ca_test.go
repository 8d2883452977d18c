package ca

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/towline-io/towline/internal/trust"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCA() *CA {
	cert, key, err := Generate(start)
	return must(Load(cert, must(key, err)))
}

func TestOnlyAHubPassesForAHub(t *testing.T) {
	ours, theirs := newCA(), newCA()
	hubOf := func(c *CA) *x509.Certificate {
		return must(x509.ParseCertificate(must(c.issueServer(nil, start)).Certificate[0]))
	}
	agent := must(x509.ParseCertificate(must(ours.IssueAgent("hub", theirs.key.Public(), start, start.Add(time.Hour)))))
	for name, c := range map[string]struct {
		chain []*x509.Certificate
		at    time.Time
		want  bool
	}{
		"our hub":                  {[]*x509.Certificate{hubOf(ours), ours.cert}, start, true},
		"our hub, by a slow clock": {[]*x509.Certificate{hubOf(ours), ours.cert}, time.Unix(0, 0), true},
		"our hub, expired":         {[]*x509.Certificate{hubOf(ours), ours.cert}, start.Add(2 * serverLifetime), false},
		"their hub":                {[]*x509.Certificate{hubOf(theirs), theirs.cert}, start, false},
		"their hub, with our CA":   {[]*x509.Certificate{hubOf(theirs), theirs.cert, ours.cert}, start, false},
		"our agent":                {[]*x509.Certificate{agent, ours.cert}, start, false},
		"our CA alone":             {[]*x509.Certificate{ours.cert}, start, false},
	} {
		if err := (trust.Pin{ours.Fingerprint()}).VerifyHub(c.chain, c.at); (err == nil) != c.want {
			t.Errorf("%s: %v", name, err)
		}
	}

	if name, err := ours.VerifyAgent(agent); name != "hub" || err != nil {
		t.Errorf("our agent is %q, %v", name, err)
	}
	for name, cert := range map[string]*x509.Certificate{"our hub": hubOf(ours), "our CA": ours.cert} {
		if _, err := ours.VerifyAgent(cert); err == nil {
			t.Errorf("%s passes for an agent", name)
		}
	}
}

func TestTheHubsCertificateIsReplacedAtHalfLife(t *testing.T) {
	now := start
	config := newCA().ServerConfig(nil, func() time.Time { return now })
	first := must(config.GetCertificate(nil))
	if now = start.Add(serverLifetime / 3); must(config.GetCertificate(nil)) != first {
		t.Error("it was replaced early")
	}
	if now = start.Add(serverLifetime * 2 / 3); must(config.GetCertificate(nil)) == first {
		t.Error("it was not replaced")
	}
}
