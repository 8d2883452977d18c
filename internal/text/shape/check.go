package shape

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Options say how lenient the decoder is that [Check] speaks for.
type Options struct {
	// IgnoreCase matches the names of fields in any case, as encoding/json does.
	IgnoreCase bool
	// AllowUnknown skips fields that the type does not have.
	AllowUnknown bool
	// Path is where the value is in its document, if it is not the whole of it.
	Path string
}

// Check returns an error for the first part of a document that would not decode into a T, which is a struct
// with json tags. A field's `want` tag replaces the usual words for what the field takes. Null fits any
// field, and any value fits a type that decodes itself.
func Check[T any](document any, options Options) error {
	return options.check(document, field{Type: reflect.TypeFor[T]()}, options.Path)
}

// field is a place in a document that holds a value.
type field struct {
	reflect.Type
	name, want string
}

func (o Options) check(value any, f field, path string) error {
	f.Type = dereference(f.Type)
	if value == nil || takesAnything(f.Type) {
		return nil
	}
	if !fits(value, f.Kind()) {
		return f.mismatch(cmp.Or(path, "the document"), value)
	}
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			if err := o.check(item, field{Type: f.Elem()}, fmt.Sprintf("%s[%d]", path, i)); err != nil {
				return err
			}
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if err := o.checkEntry(key, value[key], f.Type, path); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkEntry checks one key and its value. parent is a map or a struct.
func (o Options) checkEntry(key string, value any, parent reflect.Type, parentPath string) error {
	if parent.Kind() == reflect.Map {
		return o.check(value, field{Type: parent.Elem()}, fmt.Sprintf("%s[%.100q]", parentPath, key))
	}
	path := key
	if parentPath != "" {
		path = parentPath + "." + key
	}
	for _, f := range fieldsOf(parent) {
		if f.name == key || o.IgnoreCase && strings.EqualFold(f.name, key) {
			return o.check(value, f, path)
		}
	}
	if o.AllowUnknown {
		return nil
	}
	return fmt.Errorf("unknown field %.200q; %s takes %s", path, cmp.Or(parentPath, "the document"), fieldNames(parent))
}

func (f field) mismatch(path string, found any) error {
	switch {
	case f.want != "":
		return Mismatch(path, f.want, found)
	case f.Kind() == reflect.String:
		return NotText(path, found)
	}
	return Mismatch(path, describe(f.Type), found)
}

func dereference(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func takesAnything(t reflect.Type) bool {
	return t.Kind() == reflect.Interface || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}

func fits(value any, kind reflect.Kind) bool {
	switch value.(type) {
	case string:
		return kind == reflect.String
	case bool:
		return kind == reflect.Bool
	case []any:
		return kind == reflect.Slice
	case map[string]any:
		return kind == reflect.Map || kind == reflect.Struct
	case int64:
		return kind >= reflect.Int && kind <= reflect.Float64
	}
	return kind == reflect.Float32 || kind == reflect.Float64
}

// describe says what a value of a type looks like in a file.
func describe(t reflect.Type) string {
	t = dereference(t)
	switch t.Kind() {
	case reflect.String:
		return "text"
	case reflect.Bool:
		return "true or false"
	case reflect.Float32, reflect.Float64:
		return "a number"
	case reflect.Map:
		return "a map"
	case reflect.Struct:
		return "a map (with " + fieldNames(t) + ")"
	case reflect.Slice:
		if item := dereference(t.Elem()); item.Kind() == reflect.Struct {
			return "a list of maps (with " + fieldNames(item) + ")"
		}
		return "a list"
	default:
		return "a whole number"
	}
}

// fieldsOf returns the fields of a struct, and those of the structs that it embeds.
func fieldsOf(t reflect.Type) []field {
	var fields []field
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case f.Anonymous && name == "":
			fields = append(fields, fieldsOf(dereference(f.Type))...)
		case f.IsExported() && name != "-":
			fields = append(fields, field{Type: f.Type, name: cmp.Or(name, f.Name), want: f.Tag.Get("want")})
		}
	}
	return fields
}

func fieldNames(t reflect.Type) string {
	var names []string
	for _, f := range fieldsOf(t) {
		names = append(names, f.name)
	}
	return joinWords(names)
}
