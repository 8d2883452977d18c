package source

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/towline-io/towline/internal/manifest"
)

const (
	helmHook       = "helm.sh/hook"
	helmHookWeight = "helm.sh/hook-weight"
)

// convertHooks returns each document of a chart's output as a file, with Towline's annotations on
// its install and upgrade hooks. Other hooks are left out.
func convertHooks(output manifest.File) (files []manifest.File, warnings []string, _ error) {
	for doc, err := range manifest.Documents(output) {
		if err != nil {
			return nil, nil, err
		}
		fields, _ := manifest.Decode(doc.JSON) // What is no object is no hook, and is refused when it is parsed.
		events, _, _ := unstructured.NestedString(fields, "metadata", "annotations", helmHook)
		switch phase := phaseOf(events); {
		case phase != "":
			if doc.JSON, err = annotate(fields, phase); err != nil {
				return nil, nil, err
			}
		case events != "":
			object := unstructured.Unstructured{Object: fields}
			warnings = append(warnings, fmt.Sprintf("%s %s is left out: it is a %s hook, and only install and upgrade hooks are run",
				object.GetKind(), object.GetName(), events))
			continue
		}
		files = append(files, manifest.File{Name: doc.Origin, Data: doc.JSON})
	}
	return files, warnings, nil
}

// phaseOf returns the value of Towline's annotation for a list of Helm's events, or "" if there is none.
func phaseOf(events string) string {
	events = strings.ToLower(events)
	switch {
	case strings.Contains(events, "pre-install") || strings.Contains(events, "pre-upgrade"):
		return manifest.HookBefore
	case strings.Contains(events, "post-install") || strings.Contains(events, "post-upgrade"):
		return manifest.HookAfter
	}
	return ""
}

func annotate(fields map[string]any, phase string) ([]byte, error) {
	field, _, _ := unstructured.NestedFieldNoCopy(fields, "metadata", "annotations")
	annotations, _ := field.(map[string]any)
	annotations[manifest.HookAnnotation] = phase
	// Helm too takes a weight that is no number for zero.
	if weight, _ := strconv.Atoi(fmt.Sprint(annotations[helmHookWeight])); weight != 0 {
		annotations[manifest.HookWeightAnnotation] = strconv.Itoa(weight)
	}
	return json.Marshal(fields)
}
