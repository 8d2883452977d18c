// Package flagerr puts the errors of flags into plain words. Those of pflag's own types name the Go function
// that has failed, as in "strconv.ParseInt".
package flagerr

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"
)

const wholeNumber = "a whole number that is not too large"

// wants says what a flag takes, by the name of its type in pflag.
var wants = map[string]string{
	"bool":           "true or false",
	"int":            wholeNumber,
	"int32":          wholeNumber,
	"int64":          wholeNumber,
	"duration":       "a duration such as 90s, 10m or 48h",
	"stringSlice":    "values with commas between them, and no stray quotes",
	"stringToString": "key=value",
}

// Reword returns an error from parsing flags, with the flag's name and what it takes.
func Reword(err error) error {
	invalid, ok := errors.AsType[*pflag.InvalidValueError](err)
	if !ok {
		return err
	}
	flag := invalid.GetFlag()
	if want, known := wants[flag.Value.Type()]; known {
		return fmt.Errorf("--%s must be %s, but it is %q", flag.Name, want, invalid.GetValue())
	}
	return fmt.Errorf("--%s cannot be %q: %w", flag.Name, invalid.GetValue(), invalid.Unwrap())
}
