package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
)

// choice is a flag that takes one of a few words.
type choice[T comparable] struct {
	value   *T
	options map[string]T
}

func (c choice[T]) Type() string { return strings.Join(slices.Sorted(maps.Keys(c.options)), "|") }

func (c choice[T]) String() string {
	for word, value := range c.options {
		if value == *c.value {
			return word
		}
	}
	return ""
}

func (c choice[T]) Set(word string) error {
	value, ok := c.options[strings.ToLower(word)]
	if !ok {
		return fmt.Errorf("use one of %s", c.Type())
	}
	*c.value = value
	return nil
}

// lifetime is a flag for a duration that may be written in days. It is nil until it is set.
type lifetime struct{ value **durationpb.Duration }

func (lifetime) Type() string   { return "duration" }
func (lifetime) String() string { return "" }

func (l lifetime) Set(s string) error {
	d, err := parseLifetime(s)
	if err != nil {
		return errors.New("write it as in 30m, 12h or 7d")
	}
	*l.value = durationpb.New(d)
	return nil
}

func parseLifetime(s string) (time.Duration, error) {
	digits, inDays := strings.CutSuffix(s, "d")
	if !inDays {
		return time.ParseDuration(s)
	}
	days, err := strconv.ParseUint(digits, 10, 16)
	return time.Duration(days) * 24 * time.Hour, err
}

// pairs is a flag that can be repeated, each time with key=value.
type pairs[V any] struct {
	values *map[string]V
	parse  func(string) V
	// separator, if set, lets one flag have several pairs.
	separator string
}

func (pairs[V]) Type() string   { return "key=value" }
func (pairs[V]) String() string { return "" }

func (p pairs[V]) Set(s string) error {
	for pair := range strings.SplitSeq(s, cmp.Or(p.separator, "\x00")) {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return errors.New("write it as key=value")
		}
		if *p.values == nil {
			*p.values = map[string]V{}
		}
		(*p.values)[key] = p.parse(value)
	}
	return nil
}

// textPairs returns a flag that takes a=b,c=d.
func textPairs(values *map[string]string) pairs[string] {
	return pairs[string]{values: values, parse: func(s string) string { return s }, separator: ","}
}

func labelFlag(flags *pflag.FlagSet, labels *map[string]string, usage string) {
	flags.Var(textPairs(labels), "label", usage)
}

func valueFlags(flags *pflag.FlagSet, values *map[string]*towlinev1.Value) {
	flags.Var(pairs[*towlinev1.Value]{values: values, parse: manifest.Typed}, "value",
		"a value to set; 3, 0.5 and true are typed, and anything else is text")
	flags.Var(pairs[*towlinev1.Value]{values: values, parse: manifest.Text}, "string-value",
		"a value to set as text, whatever it looks like")
}

func modeFlag(flags *pflag.FlagSet, mode *towlinev1.ClusterMode) {
	modes := map[string]towlinev1.ClusterMode{
		"active":      towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE,
		"suspended":   towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED,
		"maintenance": towlinev1.ClusterMode_CLUSTER_MODE_MAINTENANCE,
	}
	flags.Var(choice[towlinev1.ClusterMode]{mode, modes}, "mode", "only an active cluster's workloads are changed")
}
