package drift

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWrittenByTowline(t *testing.T) {
	copied := liveObject(t, "{}")
	Mark(copied.Object)
	if !WrittenByTowline(copied) {
		t.Error("the label does not count")
	}
	for manager, want := range map[string]bool{"towline": true, "towline/app": true, "towline-other": false, "helm": false} {
		if got := WrittenByTowline(liveObject(t, "{}", applied(manager, "{}"))); got != want {
			t.Errorf("with the manager %s it is %t", manager, got)
		}
	}
}

func TestOwnsAnnotation(t *testing.T) {
	live := liveObject(t, "{}", applied("one", `{"f:metadata":{"f:annotations":{"f:a/b":{}}}}`), applied("other", `{"f:data":{}}`))
	if !OwnsAnnotation(live, "one", "a/b") || OwnsAnnotation(live, "other", "a/b") {
		t.Error("the annotation is not the one manager's alone")
	}
}

func TestTakeOverPatch(t *testing.T) {
	const (
		a    = `{"f:a":{}}`
		b    = `{"f:b":{}}`
		both = `{"f:a":{},"f:b":{}}`
	)
	ours := applied("towline", a)
	for _, c := range []struct {
		name    string
		managed []string
		// want has each manager's fields after the patch, or is nil for no patch.
		want map[string]string
	}{
		{"a deployer's fields become Towline's", []string{updated("helm", both), ours}, map[string]string{"towline": both}},
		{
			"a person keeps what the manifest lacks", []string{updated("kubectl-edit", both), ours},
			map[string]string{"towline": a, "kubectl-edit": b},
		},
		{"a person with nothing left is dropped", []string{updated("kubectl-edit", a), ours}, map[string]string{"towline": a}},
		{
			"a deployer's fields in another API version cannot be merged",
			[]string{"{manager: helm, operation: Update, apiVersion: v2, fieldsV1: " + both + "}", ours},
			map[string]string{"towline": a, "helm": b},
		},
		{
			"a controller keeps all", []string{updated("operator", both), updated("helm", a), ours},
			map[string]string{"towline": a, "operator": both},
		},
		{"only controllers and subresources", []string{updated("operator", both), updated("kubectl scale", b), ours}, nil},
		{"Towline has applied nothing", []string{updated("helm", both)}, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			live := liveObject(t, "apiVersion: v1", c.managed...)
			live.SetResourceVersion("7")
			patch, err := TakeOverPatch(live)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(c.want, fieldsAfter(t, patch)); diff != "" {
				t.Errorf("the managers' fields (-want +got):\n%s", diff)
			}
		})
	}
}

// fieldsAfter returns each manager's fields in a patch, which must be for the resource version 7.
func fieldsAfter(t *testing.T, patch []byte) map[string]string {
	t.Helper()
	if patch == nil {
		return nil
	}
	var change struct{ Metadata metav1.ObjectMeta }
	if err := json.Unmarshal(patch, &change); err != nil {
		t.Fatal(err)
	}
	if change.Metadata.ResourceVersion != "7" {
		t.Errorf("the patch would apply to another version of the object: %s", patch)
	}
	fields := map[string]string{}
	for _, entry := range change.Metadata.ManagedFields {
		fields[entry.Manager] = string(entry.FieldsV1.GetRawBytes())
	}
	return fields
}
