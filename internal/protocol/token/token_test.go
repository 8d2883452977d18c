package token

import (
	"fmt"
	"strings"
	"testing"

	"github.com/towline-io/towline/internal/protocol/trust"
)

func TestRoundTrip(t *testing.T) {
	join, user := NewJoin(trust.Fingerprint{1, 2, 3}), NewUser()
	if got, err := ParseJoin(join.Reveal() + "\r\n"); got != join || err != nil {
		t.Errorf("the join token came back as %v, %v", got, err)
	}
	if got, err := ParseUser(user.Reveal()); got != user || err != nil {
		t.Errorf("the user token came back as %v, %v", got, err)
	}
	if !user.Matches(user.Hash()) || user.Matches(NewUser().Hash()) || user.Matches(nil) {
		t.Error("a token must match its own hash and no other")
	}
}

func TestTheSecretIsNeverShown(t *testing.T) {
	join := NewJoin(trust.Fingerprint{})
	shown := fmt.Sprintf("%v %s %+v", join, join, join)
	for cut := range len(join.Reveal()) {
		_, err := ParseJoin(join.Reveal()[:cut])
		if err == nil {
			t.Fatalf("the first %d characters pass for a token", cut)
		}
		shown += err.Error()
	}
	_, err := ParseUser(join.Reveal())
	shown += err.Error()
	if strings.Contains(shown, join.secret) {
		t.Errorf("the secret is in %q", shown)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"", "tlu__", " " + NewUser().Reveal() + "\n", NewJoin(trust.Fingerprint{1}).Reveal()} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		user, userErr := ParseUser(text)
		join, joinErr := ParseJoin(text)
		switch {
		case userErr == nil && (joinErr == nil || user.Reveal() != strings.TrimSpace(text)):
			t.Fatalf("%q is read as the user's token %q", text, user.Reveal())
		case userErr == nil && strings.Contains(Redact(text), "_"+user.secret), joinErr == nil && strings.Contains(Redact(text), "_"+join.secret):
			t.Fatalf("%q is redacted as %q", text, Redact(text))
		}
		if again, err := ParseJoin(join.Reveal()); joinErr == nil && (err != nil || again != join) {
			t.Fatalf("%q is read back as another token (%v)", text, err)
		}
	})
}
