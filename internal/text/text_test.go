package text

import (
	"testing"
	"unicode/utf8"
)

func TestClipKeepsValidText(t *testing.T) {
	for limit := 3; limit < 20; limit++ {
		if got := Clip("blå\xff\x00bær日本語です", limit); len(got) > limit || !utf8.ValidString(got) {
			t.Errorf("limit %d gives %q", limit, got)
		}
	}
}

func TestPrintable(t *testing.T) {
	if got, want := Printable("blå 日本\x1b[2J\n\u202e"), `blå 日本\x1b[2J\n\u202e`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
