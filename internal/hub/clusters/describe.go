package clusters

import (
	"bytes"
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/window"
	"github.com/towline-io/towline/internal/text"
)

// describeDifferences says what a user has changed of a cluster. It quotes no value and no secret.
func describeDifferences(before, after *store.Cluster) []string {
	sameValue := func(a, b *towlinev1.Value) bool { return proto.Equal(a, b) }
	parts := slices.Concat(
		describeKeys("value", before.GetValues(), after.GetValues(), sameValue),
		describeKeys("secret", before.Secrets, after.Secrets, bytes.Equal),
		describeLabels(before.GetLabels(), after.GetLabels()),
	)
	if before.GetMode() != after.GetMode() {
		parts = append(parts, "mode "+text.Word(after.GetMode()))
	}
	if before.GetTimeZone() != after.GetTimeZone() {
		parts = append(parts, "time zone "+cmp.Or(after.GetTimeZone(), "UTC"))
	}
	if windows := window.FormatAll(after.GetWindows()); windows != window.FormatAll(before.GetWindows()) {
		parts = append(parts, "windows "+cmp.Or(windows, "removed"))
	}
	if before.GetPurging() && !after.GetPurging() {
		parts = append(parts, "purge called off")
	}
	slices.Sort(parts)
	return parts
}

func describeKeys[V any](noun string, before, after map[string]V, equal func(a, b V) bool) []string {
	parts := describeRemoved(noun, before, after)
	for key, value := range after {
		if !equal(before[key], value) {
			parts = append(parts, noun+" "+key+" set")
		}
	}
	return parts
}

func describeLabels(before, after map[string]string) []string {
	parts := describeRemoved("label", before, after)
	for key, value := range after {
		if was, had := before[key]; !had || was != value {
			parts = append(parts, "label "+key+"="+value)
		}
	}
	return parts
}

func describeRemoved[V any](noun string, before, after map[string]V) (parts []string) {
	for key := range before {
		if _, kept := after[key]; !kept {
			parts = append(parts, noun+" "+key+" removed")
		}
	}
	return parts
}
