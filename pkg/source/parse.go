package source

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	kjson "k8s.io/apimachinery/pkg/util/json"
	strictjson "sigs.k8s.io/json"

	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol/healthrule"
	"github.com/towline-io/towline/internal/text/shape"
)

func parseDistribution(source manifest.File) (*distributionFile, error) {
	var file *distributionFile
	for doc, err := range manifest.Documents(source) {
		if err != nil {
			return nil, err
		}
		if file != nil {
			return nil, fmt.Errorf("%s: a distribution file holds one document; "+
				"put objects in files of their own, and name them in spec.sources", doc.Origin)
		}
		if err := checkType(doc); err != nil {
			return nil, doc.Explain(err)
		}
		if doc.Repeated != nil {
			return nil, fmt.Errorf("%s: %s; remove one", doc.Origin, doc.Repeated)
		}
		if file, err = decodeDistribution(doc.JSON); err != nil {
			return nil, fmt.Errorf("%s: %w; `towline apply --help` shows the fields", doc.Origin, doc.Explain(err))
		}
	}
	if file == nil {
		return nil, ErrNotDistribution
	}
	return file, nil
}

// checkType tells a distribution file from a manifest, and refuses one whose apiVersion or kind is wrong.
func checkType(doc manifest.Document) error {
	var head struct{ APIVersion, Kind any }
	if json.Unmarshal(doc.JSON, &head) != nil {
		return ErrNotDistribution
	}
	version, _ := head.APIVersion.(string)
	switch {
	case head.Kind != kindDistribution && !strings.HasPrefix(version, apiGroup):
		return ErrNotDistribution
	case version != apiVersion:
		return fmt.Errorf("%s: in a distribution file, %w", doc.Origin, badValue("apiVersion", apiVersion, head.APIVersion))
	case head.Kind != kindDistribution:
		return fmt.Errorf("%s: in a distribution file, %w", doc.Origin, badValue("kind", kindDistribution, head.Kind))
	}
	return nil
}

func decodeDistribution(data []byte) (*distributionFile, error) {
	file, err := decodeStrictly[distributionFile](data)
	if err != nil {
		return nil, err
	}
	return file, file.Spec.check()
}

// decodeStrictly decodes a document, and refuses what a T has no place for.
func decodeStrictly[T any](data []byte) (*T, error) { return decodeStrictlyAt[T]("", data) }

// decodeStrictlyAt is decodeStrictly for the part of a document at a path.
func decodeStrictlyAt[T any](path string, data []byte) (*T, error) {
	fields, err := manifest.Decode(data)
	if err != nil {
		return nil, errors.New("a number is out of range")
	}
	if err := shape.Check[T](fields, shape.Options{Path: path}); err != nil {
		return nil, err
	}
	// The check has seen only the last value of a field that is there twice. That is all that can be wrong here.
	file := new(T)
	duplicates, err := strictjson.UnmarshalStrict(data, file)
	if err != nil {
		return nil, errors.New("a field is there twice")
	}
	if len(duplicates) > 0 {
		return nil, duplicates[0]
	}
	return file, nil
}

// badValue is the error for a setting that is never a secret, so that it can be quoted.
func badValue(path, want string, found any) error {
	switch found := found.(type) {
	case string:
		return fmt.Errorf("%s must be %s, but it is %.40q", path, want, found)
	case int64, float64:
		return fmt.Errorf("%s must be %s, but it is the number %v", path, want, found)
	}
	return shape.Mismatch(path, want, found)
}

// valueOf decodes JSON that can hold any sort of value. It is nil for a field that is not set.
func valueOf(raw json.RawMessage) any {
	var value any
	_ = kjson.Unmarshal(raw, &value) // It is empty, or was read as JSON before.
	return value
}

// check refuses what the hub would never get to see.
func (s fileSpec) check() error {
	if _, known := DriftModes[s.Drift.Mode]; !known && s.Drift.Mode != "" {
		return badValue("spec.drift.mode", "correct or report", s.Drift.Mode)
	}
	// The hub checks these too, but cannot name the file.
	if wrong := healthrule.Check(healthRules(s.Health)); wrong != nil {
		return wrong
	}
	if _, err := s.Rollout.proto(); err != nil {
		return err
	}
	if err := checkSources("spec", s.Sources); err != nil {
		return err
	}
	for i, override := range s.Overrides {
		if err := override.check(fmt.Sprintf("spec.overrides[%d]", i)); err != nil {
			return err
		}
	}
	return nil
}

func (o fileOverride) check(path string) error {
	switch patch := valueOf(o.Patch); patch.(type) {
	case bool, int64, float64:
		return shape.Mismatch(path+".patch", "a map to merge, a list of JSON patch operations, or either as text", patch)
	}
	return checkSources(path, o.Sources)
}

func checkSources(path string, sources []fileSource) error {
	for i, source := range sources {
		if err := source.check(fmt.Sprintf("%s.sources[%d]", path, i)); err != nil {
			return err
		}
	}
	return nil
}

func (s fileSource) check(path string) error {
	var given []string
	if s.Path != "" {
		given = append(given, "path")
	}
	if s.Kustomize != "" {
		given = append(given, "kustomize")
	}
	if s.Helm != nil {
		given = append(given, "helm")
	}
	switch {
	case len(given) == 0:
		return fmt.Errorf("%s must have exactly one of path, kustomize and helm, but it has none", path)
	case len(given) > 1:
		return fmt.Errorf("%s must have exactly one of path, kustomize and helm, but it has %s", path, strings.Join(given, " and "))
	case s.Path == Stdin:
		return badValue(path+".path", "a file or a folder", s.Path)
	case s.Helm != nil && s.Helm.Chart == "":
		return fmt.Errorf("%s.helm has no chart", path)
	case s.Helm != nil && s.Helm.KubeVersion != "" && !isKubeVersion(s.Helm.KubeVersion):
		return badValue(path+".helm.kubeVersion", `a version such as "1.33"`, s.Helm.KubeVersion)
	}
	return nil
}
