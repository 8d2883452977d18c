// Package shape says what is wrong with a value from a YAML or JSON file, in the words of the person who
// wrote the file. A decoder's own errors name Go types, and may quote a secret. These name only fields.
package shape

import (
	"fmt"
	"strings"
)

// Of describes a decoded value without quoting it, as in "a list".
func Of(value any) string {
	switch value := value.(type) {
	case nil:
		return "empty"
	case string:
		return "text"
	case bool:
		// YAML also reads yes, no, on and off this way, so the file may not have the word.
		return fmt.Sprintf("read as %t", value)
	case []any:
		return "a list"
	case map[string]any:
		return "a map"
	}
	return "a number"
}

// Mismatch returns the error for a field that holds the wrong sort of value.
func Mismatch(path, want string, found any) error {
	return fmt.Errorf("%s must be %s, but it is %s", path, want, Of(found))
}

// NotText is [Mismatch] for a field that takes any text. It suggests quotes where they would help.
func NotText(path string, found any) error {
	err := Mismatch(path, "text", found)
	if isScalar(found) {
		return fmt.Errorf("%w; put it in quotes", err)
	}
	return err
}

func isScalar(value any) bool {
	switch value.(type) {
	case nil, []any, map[string]any:
		return false
	}
	return true
}

// joinWords returns "a, b and c".
func joinWords(words []string) string {
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " and " + words[last]
}
