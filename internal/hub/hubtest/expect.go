package hubtest

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"
)

// Invalid ends the test unless err is INVALID_ARGUMENT, its BadRequest names one field, and its message has all of some parts.
func Invalid(t testing.TB, err error, field string, parts ...string) {
	t.Helper()
	if status.Code(err) != codes.InvalidArgument {
		t.Fatalf("got the error %v, want the field %s refused with %q", err, field, parts)
	}
	var fields []string
	for _, detail := range status.Convert(err).Details() {
		badRequest, _ := detail.(*errdetails.BadRequest)
		for _, violation := range badRequest.GetFieldViolations() {
			fields = append(fields, violation.GetField())
		}
	}
	if !slices.Equal(fields, []string{field}) {
		t.Fatalf("the error %v names the fields %q, want %s", err, fields, field)
	}
	Contains(t, status.Convert(err).Message(), parts...)
}

// RefusedFor is [Refused] for an error with a reason, written as programs get it, such as "TOKEN_SPENT".
func RefusedFor(t testing.TB, err error, code codes.Code, reason string, parts ...string) {
	t.Helper()
	Refused(t, err, code, parts...)
	for _, detail := range status.Convert(err).Details() {
		if info, _ := detail.(*errdetails.ErrorInfo); info.GetReason() == reason {
			return
		}
	}
	t.Fatalf("the error %v has the details %v, want the reason %s", err, status.Convert(err).Details(), reason)
}

// Lacks ends the test if a text has any of some parts.
func Lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Fatalf("%q is in %q", part, text)
		}
	}
}

// EqualList ends the test unless got has exactly the wanted items, in their order.
func EqualList[T comparable](t testing.TB, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

// EqualMessage ends the test unless got is the message that want writes in YAML.
func EqualMessage(t testing.TB, got proto.Message, want string) {
	t.Helper()
	if !proto.Equal(got, FromYAML(t, got.ProtoReflect().New().Interface(), want)) {
		t.Fatalf("got {%v}, want %s", got, want)
	}
}

// FromYAML merges into a message the fields that a text has, in the JSON form of protobuf. It returns that message.
func FromYAML[M proto.Message](t testing.TB, into M, text string) M {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	Check(t, err)
	fields := into.ProtoReflect().New().Interface()
	Check(t, protojson.Unmarshal(data, fields))
	proto.Merge(into, fields)
	return into
}

// Map returns one thing about each item of a list, such as its name.
func Map[T, U any](items []T, get func(T) U) []U {
	mapped := make([]U, len(items))
	for i, item := range items {
		mapped[i] = get(item)
	}
	return mapped
}
