package ca

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/towline-io/towline/internal/protocol/trust"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCA() *CA {
	first, key, err := Generate(start)
	return must(Load([]Generation{first}, must(key, err)))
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
		"our hub":                  {[]*x509.Certificate{hubOf(ours), ours.certs[0]}, start, true},
		"our hub, by a slow clock": {[]*x509.Certificate{hubOf(ours), ours.certs[0]}, time.Unix(0, 0), true},
		"our hub, expired":         {[]*x509.Certificate{hubOf(ours), ours.certs[0]}, start.Add(2 * serverLifetime), false},
		"their hub":                {[]*x509.Certificate{hubOf(theirs), theirs.certs[0]}, start, false},
		"their hub, with our CA":   {[]*x509.Certificate{hubOf(theirs), theirs.certs[0], ours.certs[0]}, start, false},
		"our agent":                {[]*x509.Certificate{agent, ours.certs[0]}, start, false},
		"our CA alone":             {[]*x509.Certificate{ours.certs[0]}, start, false},
	} {
		if err := (trust.Pin{ours.Fingerprint()}).VerifyHub(c.chain, c.at); (err == nil) != c.want {
			t.Errorf("%s: %v", name, err)
		}
	}

	if name, err := ours.VerifyAgent(agent); name != "hub" || err != nil {
		t.Errorf("our agent is %q, %v", name, err)
	}
	for name, cert := range map[string]*x509.Certificate{"our hub": hubOf(ours), "our CA": ours.certs[0]} {
		if _, err := ours.VerifyAgent(cert); err == nil {
			t.Errorf("%s passes for an agent", name)
		}
	}
}

func TestTheHubsCertificateIsReplacedAtHalfLife(t *testing.T) {
	now := start
	c := newCA()
	certificate := ServerCertificate(func() *CA { return c }, nil, func() time.Time { return now })
	first := must(certificate())
	if now = start.Add(serverLifetime / 3); must(certificate()) != first {
		t.Error("it was replaced early")
	}
	if now = start.Add(serverLifetime * 2 / 3); must(certificate()) == first {
		t.Error("it was not replaced")
	}
}

func TestWhoeverKnowsAnEarlierCACanVerifyTheHub(t *testing.T) {
	lineage := []*CA{newCA()}
	for i := range maxEndorsements + 1 {
		next, key, err := lineage[i].Successor(start.Add(time.Duration(i) * 100 * 24 * time.Hour))
		lineage = append(lineage, must(Load(append([]Generation{next}, lineage[i].generations...), must(key, err))))
	}
	now := start.Add(maxEndorsements * 100 * 24 * time.Hour)
	var chain []*x509.Certificate
	between := x509.NewCertPool()
	for _, der := range must(lineage[len(lineage)-1].issueServer([]string{"hub"}, now)).Certificate {
		chain = append(chain, must(x509.ParseCertificate(der)))
		between.AddCert(chain[len(chain)-1])
	}
	for i, known := range lineage {
		roots := x509.NewCertPool()
		roots.AddCert(known.certs[0])
		_, ordinaryErr := chain[0].Verify(x509.VerifyOptions{DNSName: "hub", Roots: roots, Intermediates: between, CurrentTime: now})
		for _, at := range []time.Time{now, time.Unix(0, 0)} {
			if err := (trust.Pin{known.Fingerprint()}).VerifyHub(chain, at); (err == nil) != (i > 0) || (ordinaryErr == nil) != (i > 0) {
				t.Errorf("with CA %d, an agent gets %v, and an ordinary client %v", known.Number(), err, ordinaryErr)
			}
		}
	}
}
