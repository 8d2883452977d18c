package manifest

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// Marker starts every placeholder. Text without it is never touched.
const Marker = "${cluster."

// The path of a placeholder is PathName, or one of the prefixes and a key.
const (
	PathName      = "name"
	LabelsPrefix  = "labels."
	ValuesPrefix  = "values."
	SecretsPrefix = "secrets."
)

var (
	// placeholder also matches one that is escaped with a second '$', or has no end.
	placeholder = regexp.MustCompile(`\$\$\{cluster\.|\$\{cluster\.[^}]*\}?`)
	wellFormed  = regexp.MustCompile(`(?s)^\$\{cluster\.(name|(?:labels|values|secrets)\.[A-Za-z0-9_][A-Za-z0-9_./-]*)(:-.*)?\}$`)
)

// Placeholder is one use of something that differs between clusters.
type Placeholder struct {
	Path       string
	Default    string
	HasDefault bool
}

// Values has what placeholders stand for, by path.
type Values map[string]*towlinev1.Value

// Text returns text as a value.
func Text(s string) *towlinev1.Value {
	return &towlinev1.Value{Kind: &towlinev1.Value_StringValue{StringValue: s}}
}

// Typed gives a type only to what would be written back the same, so 0755 and 1.10 stay text.
func Typed(s string) *towlinev1.Value {
	if n, err := strconv.ParseInt(s, 10, 64); err == nil && strconv.FormatInt(n, 10) == s {
		return &towlinev1.Value{Kind: &towlinev1.Value_IntValue{IntValue: n}}
	}
	if f, err := strconv.ParseFloat(s, 64); err == nil && f != math.Trunc(f) && !math.IsNaN(f) && strconv.FormatFloat(f, 'f', -1, 64) == s {
		return &towlinev1.Value{Kind: &towlinev1.Value_DoubleValue{DoubleValue: f}}
	}
	if s == "true" || s == "false" {
		return &towlinev1.Value{Kind: &towlinev1.Value_BoolValue{BoolValue: s == "true"}}
	}
	return Text(s)
}

// forms returns a value as it is in JSON, and as text.
func forms(value *towlinev1.Value) (typed any, text string) {
	switch kind := value.GetKind().(type) {
	case *towlinev1.Value_IntValue:
		return kind.IntValue, strconv.FormatInt(kind.IntValue, 10)
	case *towlinev1.Value_BoolValue:
		return kind.BoolValue, strconv.FormatBool(kind.BoolValue)
	case *towlinev1.Value_DoubleValue:
		return kind.DoubleValue, strconv.FormatFloat(kind.DoubleValue, 'f', -1, 64)
	}
	return value.GetStringValue(), value.GetStringValue()
}

// Format returns a value as it goes into text.
func Format(value *towlinev1.Value) string {
	_, text := forms(value)
	return text
}

// Placeholders returns the placeholders of an object, or why they cannot be replaced. Errors name
// fields and quote no value.
func Placeholders(object map[string]any) ([]Placeholder, error) {
	var found []Placeholder
	s := newSubstitution(object, func(p Placeholder) (*towlinev1.Value, error) {
		found = append(found, p)
		return Text("x"), nil
	})
	if _, err := s.walk(runtime.DeepCopyJSON(object), nil); err != nil {
		return nil, err
	}
	if data, _ := object["data"].(map[string]any); s.isSecret {
		for _, key := range slices.Sorted(maps.Keys(data)) {
			if encoded, _ := data[key].(string); HidesPlaceholder(encoded) {
				return nil, fmt.Errorf("data.%s has a placeholder in base64, where it cannot be replaced; put it in stringData", key)
			}
		}
	}
	return found, nil
}

// HidesPlaceholder reports whether text is the base64 of something with a placeholder.
func HidesPlaceholder(text string) bool {
	decoded, err := base64.StdEncoding.DecodeString(text)
	return err == nil && bytes.Contains(decoded, []byte(Marker))
}

// Substitute replaces an object's placeholders, in place. It works on strings that are parsed
// already, so no value can change the object's structure, and it never looks into what it puts in.
func Substitute(object map[string]any, values Values) error {
	_, err := newSubstitution(object, func(p Placeholder) (*towlinev1.Value, error) {
		switch value := values[p.Path]; {
		case value != nil:
			return value, nil
		case !p.HasDefault:
			return nil, fmt.Errorf("the cluster has no %s", p.Path)
		case strings.HasPrefix(p.Path, ValuesPrefix):
			return Typed(p.Default), nil
		}
		return Text(p.Default), nil
	}).walk(object, nil)
	return err
}

type substitution struct {
	lookUp                func(Placeholder) (*towlinev1.Value, error)
	isSecret, isConfigMap bool
	// room is how much more can be put in before no API server would take the object.
	room int
}

func newSubstitution(object map[string]any, lookUp func(Placeholder) (*towlinev1.Value, error)) *substitution {
	core := object["apiVersion"] == "v1"
	return &substitution{
		lookUp:      lookUp,
		isSecret:    core && object["kind"] == "Secret",
		isConfigMap: core && object["kind"] == "ConfigMap",
		room:        MaxObjectBytes,
	}
}

// walk returns a node with its placeholders replaced. at is the keys that lead to it, without indexes.
func (s *substitution) walk(node any, at []string) (_ any, err error) {
	switch node := node.(type) {
	case string:
		if !strings.Contains(node, Marker) {
			return node, nil
		}
		replaced, err := s.replace(node, at)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", strings.Join(at, "."), err)
		}
		return replaced, nil
	case []any:
		for i := range node {
			if node[i], err = s.walk(node[i], at); err != nil {
				return nil, err
			}
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(node)) {
			if strings.Contains(key, Marker) {
				return nil, fmt.Errorf("%s: a key has a placeholder, and only values can", strings.Join(at, "."))
			}
			if node[key], err = s.walk(node[key], append(at, key)); err != nil {
				return nil, err
			}
		}
	}
	return node, nil
}

func (s *substitution) replace(text string, at []string) (any, error) {
	var out strings.Builder
	for rest := text; ; {
		span := placeholder.FindStringIndex(rest)
		if span == nil {
			return out.String() + rest, nil
		}
		written := rest[span[0]:span[1]]
		out.WriteString(rest[:span[0]])
		rest = rest[span[1]:]
		if written == "$"+Marker {
			out.WriteString(Marker)
			continue
		}
		value, err := s.valueOf(written, at)
		if err != nil {
			return nil, err
		}
		typed, plain := forms(value)
		s.room -= len(plain)
		if s.room < 0 {
			return nil, errors.New("its values make the object larger than 3 MiB")
		}
		if written == text && !s.holdsText(at) {
			return typed, nil
		}
		out.WriteString(plain)
	}
}

func (s *substitution) valueOf(written string, at []string) (*towlinev1.Value, error) {
	match := wellFormed.FindStringSubmatch(written)
	switch {
	case match == nil || strings.Contains(match[2], "${"):
		return nil, errors.New("a placeholder is not one of ${cluster.name}, ${cluster.labels.KEY}, " +
			"${cluster.values.KEY} and ${cluster.secrets.KEY}, with or without :-DEFAULT; " +
			"to keep the text as it is, start it with $$")
	case s.isSecret && at[0] == "data" || s.isConfigMap && at[0] == "binaryData":
		return nil, errors.New("a placeholder cannot stand in base64; put it in a Secret's stringData, or a ConfigMap's data")
	case strings.HasPrefix(match[1], SecretsPrefix) && (!s.isSecret || at[0] != "stringData"):
		return nil, fmt.Errorf("${cluster.%s} can be used only in a Secret's stringData", match[1])
	}
	return s.lookUp(Placeholder{Path: match[1], Default: strings.TrimPrefix(match[2], ":-"), HasDefault: match[2] != ""})
}

// holdsText reports whether a field is one in which Kubernetes takes no number and no boolean.
func (s *substitution) holdsText(at []string) bool {
	field, parent := at[len(at)-1], at[max(len(at)-2, 0)]
	return (s.isSecret || s.isConfigMap) && field != "immutable" || at[0] == "metadata" ||
		field == "args" || field == "command" || parent == "env" && field == "value" ||
		slices.Contains([]string{"labels", "annotations", "selector", "matchLabels", "matchExpressions", "nodeSelector"}, parent)
}

// MapPlaceholders returns text with each placeholder as fn gives it.
func MapPlaceholders(text string, fn func(string) string) string {
	return placeholder.ReplaceAllStringFunc(text, func(written string) string {
		if written == "$"+Marker {
			return written
		}
		return fn(written)
	})
}
