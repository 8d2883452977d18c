package source

import (
	"fmt"
	"regexp"
	"strings"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/text/shape"
)

// explainFailure says why Kustomize has failed. For a field of the wrong shape, its own error names Go types
// and often not the file, so the files that it has read are searched for such a field first.
func explainFailure(err error, read []manifest.File) string {
	for _, file := range read {
		check := checkResources
		if isKustomization(file.Name) {
			check = checkKustomization
		}
		if mistake := check(file); mistake != nil {
			return mistake.Error()
		}
	}
	return brief(err)
}

// checkKustomization names the field for which Kustomize refuses a kustomization, if it does.
func checkKustomization(file manifest.File) error {
	if new(types.Kustomization).Unmarshal(file.Data) != nil {
		for doc, err := range manifest.Documents(file) {
			if err != nil {
				return err
			}
			if err := shape.Check[types.Kustomization](valueOf(doc.JSON), shape.Options{IgnoreCase: true}); err != nil {
				return fmt.Errorf("%s: %w", doc.Origin, err)
			}
		}
	}
	return nil
}

// objectHead is the part of an object that Kustomize reads whatever its kind.
type objectHead struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name        string            `json:"name"`
		Namespace   string            `json:"namespace"`
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
}

// checkResources checks the objects in a file. It skips other documents, which may be patches or input for a ConfigMap.
func checkResources(file manifest.File) error {
	for doc := range manifest.Documents(file) {
		fields, _ := valueOf(doc.JSON).(map[string]any)
		if fields["apiVersion"] == nil || fields["kind"] == nil {
			continue
		}
		if err := shape.Check[objectHead](fields, shape.Options{AllowUnknown: true}); err != nil {
			return fmt.Errorf("%s: %w", doc.Origin, err)
		}
	}
	return nil
}

// quotation matches where Kustomize's errors go on to print an object or a value, which may be a Secret's.
var quotation = regexp.MustCompile("(?s)(map\\[|\\{\\\\?\"|`| in object | \\[?(?:apiVersion|kind|data|stringData):).*")

// anchor matches the name of an anchor, which may be a password that starts with a star.
var anchor = regexp.MustCompile(`anchor '[^']*'`)

func brief(err error) string {
	message := shape.Reword(strings.TrimSpace(err.Error()))
	message = anchor.ReplaceAllString(message, "anchor")
	return quotation.ReplaceAllString(message, "…")
}
