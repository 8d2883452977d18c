// Package text makes strings from users and agents fit to store and to show.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"google.golang.org/protobuf/reflect/protoreflect"
)

const ellipsis = "…"

// Clip returns s as valid UTF-8 of at most limit bytes, ending in an ellipsis if it was cut.
// NUL bytes, which SQL text cannot hold, are dropped.
func Clip(s string, limit int) string {
	s = strings.ToValidUTF8(strings.ReplaceAll(s, "\x00", ""), "\uFFFD")
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit-len(ellipsis)], "") + ellipsis
}

// Printable escapes whatever a terminal would act on instead of showing, newlines and tabs too.
func Printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// List joins the first few items for a message, and counts the rest.
func List(items []string) string {
	const few = 10
	if len(items) <= few {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:few], ", "), len(items)-few)
}

// Count returns "1 cluster" or "2 clusters".
func Count[N ~int | ~int32 | ~int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Word returns the last word of an enum value's name in lower case: "active" for CLUSTER_MODE_ACTIVE.
func Word(enum fmt.Stringer) string {
	name := enum.String()
	return strings.ToLower(name[strings.LastIndexByte(name, '_')+1:])
}

// Words returns all of an enum value's own words in lower case: "rolled back" for ROLLOUT_STATE_ROLLED_BACK.
func Words(enum interface {
	fmt.Stringer
	protoreflect.Enum
}) string {
	prefix := strings.TrimSuffix(string(enum.Descriptor().Values().Get(0).Name()), "UNSPECIFIED")
	return strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(enum.String(), prefix), "_", " "))
}

// Title is [Word] with a capital: "Healthy" for DELIVERY_STATE_HEALTHY.
func Title(enum fmt.Stringer) string {
	word := Word(enum)
	return strings.ToUpper(word[:1]) + word[1:]
}
