package source

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	strictjson "sigs.k8s.io/json"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
)

// ErrNotDistribution is the answer of ReadDistribution for anything but a distribution file.
var ErrNotDistribution = errors.New("not a distribution file")

type typeMeta struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
}

type distributionFile struct {
	typeMeta
	Metadata struct {
		Name   string            `json:"name"`
		Labels map[string]string `json:"labels"`
	} `json:"metadata"`
	Spec struct {
		Targets struct {
			AllClusters     bool     `json:"allClusters"`
			ClusterNames    []string `json:"clusterNames"`
			ClusterSelector string   `json:"clusterSelector"`
		} `json:"targets"`
		Namespace  string       `json:"namespace"`
		Adopt      bool         `json:"adopt"`
		Substitute bool         `json:"substitute"`
		Sources    []fileSource `json:"sources"`
		Overrides  []struct {
			ClusterSelector string          `json:"clusterSelector"`
			Sources         []fileSource    `json:"sources"`
			Target          *objectSelector `json:"target"`
			// Patch is text, or else the patch itself.
			Patch json.RawMessage `json:"patch"`
		} `json:"overrides"`
		Drift struct {
			Mode   string `json:"mode"`
			Ignore []struct {
				objectSelector
				Path string `json:"path"`
			} `json:"ignore"`
		} `json:"drift"`
		DependsOn []string     `json:"dependsOn"`
		Rollout   *fileRollout `json:"rollout"`
	} `json:"spec"`
}

type fileSource struct {
	Path      string `json:"path"`
	Kustomize string `json:"kustomize"`
	Helm      *Helm  `json:"helm"`
}

type objectSelector struct {
	Group     string `json:"group"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (s *objectSelector) proto() *towlinev1.ObjectSelector {
	if s == nil {
		return nil
	}
	return &towlinev1.ObjectSelector{Group: s.Group, Kind: s.Kind, Namespace: s.Namespace, Name: s.Name}
}

// DriftModes has the modes by the words that files and flags use.
var DriftModes = map[string]towlinev1.DriftMode{"correct": towlinev1.DriftMode_DRIFT_MODE_CORRECT, "report": towlinev1.DriftMode_DRIFT_MODE_REPORT}

// ReadDistribution reads a distribution file, and the sources that it names. Their paths are
// relative to the file, or to the working folder if path is [Stdin]. Unknown fields are errors.
func ReadDistribution(ctx context.Context, stdin io.Reader, path string, options Options) (_ *towlinev1.ApplyDistributionRequest, warnings []string, _ error) {
	read, err := Read(stdin, path)
	if err != nil {
		return nil, nil, err
	}
	if len(read.GetFiles()) != 1 {
		return nil, nil, ErrNotDistribution
	}
	name := read.GetFiles()[0].GetName()
	file, err := parseDistribution(manifest.File{Name: name, Data: read.GetFiles()[0].GetData()})
	if err != nil {
		return nil, nil, err
	}
	req, l := file.request(), &loader{file: file, path: name, options: options}
	if req.Manifests, err = l.load(ctx, file.Spec.Sources); err != nil {
		return nil, nil, err
	}
	for i, override := range file.Spec.Overrides {
		if override.Sources == nil {
			continue
		}
		if req.Overrides[i].Manifests, err = l.load(ctx, override.Sources); err != nil {
			return nil, nil, err
		}
	}
	return req, slices.Compact(slices.Sorted(slices.Values(l.warnings))), nil
}

// request returns all that the file says by itself.
func (f *distributionFile) request() *towlinev1.ApplyDistributionRequest {
	spec, targets := f.Spec, f.Spec.Targets
	req := &towlinev1.ApplyDistributionRequest{Name: f.Metadata.Name, Labels: f.Metadata.Labels, Spec: &towlinev1.DistributionSpec{
		Targets:   &towlinev1.Targets{AllClusters: targets.AllClusters, ClusterNames: targets.ClusterNames, ClusterSelector: targets.ClusterSelector},
		Namespace: spec.Namespace, Adopt: spec.Adopt, Substitute: spec.Substitute, Drift: &towlinev1.Drift{Mode: DriftModes[spec.Drift.Mode]},
	}}
	req.Spec.DependsOn = spec.DependsOn
	req.Spec.Rollout, _ = spec.Rollout.proto() // It has been checked.
	for _, rule := range spec.Drift.Ignore {
		req.Spec.Drift.Ignore = append(req.Spec.Drift.Ignore, &towlinev1.IgnoredField{Objects: rule.proto(), Path: rule.Path})
	}
	for _, override := range spec.Overrides {
		var patch string
		if json.Unmarshal(override.Patch, &patch) != nil {
			patch = string(override.Patch)
		}
		req.Overrides = append(req.Overrides, &towlinev1.Override{ClusterSelector: override.ClusterSelector, Target: override.Target.proto(), Patch: patch})
	}
	return req
}

func parseDistribution(source manifest.File) (*distributionFile, error) {
	var file *distributionFile
	for doc, err := range manifest.Documents(source) {
		if err != nil {
			return nil, err
		}
		if file != nil {
			return nil, fmt.Errorf("%s: a distribution file holds one document; put objects in files of their own, and name them in spec.sources", doc.Origin)
		}
		var head typeMeta
		if json.Unmarshal(doc.JSON, &head) != nil || head.Kind != "Distribution" && !strings.HasPrefix(head.APIVersion, "towline.io") {
			return nil, ErrNotDistribution
		}
		if head != (typeMeta{"towline.io/v1", "Distribution"}) {
			return nil, fmt.Errorf("%s: a distribution file has the apiVersion towline.io/v1 and the kind Distribution", doc.Origin)
		}
		file = &distributionFile{}
		unknown, err := strictjson.UnmarshalStrict(doc.JSON, file)
		if err == nil && len(unknown) > 0 {
			err = unknown[0]
		}
		if err = cmp.Or(err, file.check()); err != nil {
			return nil, fmt.Errorf("%s: %w; `towline apply --help` shows the fields", doc.Origin, err)
		}
	}
	if file == nil {
		return nil, ErrNotDistribution
	}
	return file, nil
}

// check refuses what the hub would never get to see.
func (f *distributionFile) check() error {
	if _, known := DriftModes[f.Spec.Drift.Mode]; !known && f.Spec.Drift.Mode != "" {
		return errors.New("spec.drift.mode must be correct or report")
	}
	_, err := f.Spec.Rollout.proto()
	err = cmp.Or(err, checkSources("spec", f.Spec.Sources))
	for i, override := range f.Spec.Overrides {
		err = cmp.Or(err, checkSources(fmt.Sprintf("spec.overrides[%d]", i), override.Sources))
	}
	return err
}

func checkSources(field string, sources []fileSource) error {
	for i, s := range sources {
		switch {
		case s.Path != "" && s.Path != Stdin && s.Kustomize == "" && s.Helm == nil:
		case s.Path == "" && s.Kustomize != "" && s.Helm == nil:
		case s.Path == "" && s.Kustomize == "" && s.Helm != nil && s.Helm.Chart != "":
		default:
			return fmt.Errorf("%s.sources[%d] must have exactly one of: a path to a file or a folder, kustomize with a folder, or helm with a chart", field, i)
		}
	}
	return nil
}
