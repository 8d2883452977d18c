package source

import (
	"encoding/json"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// The types here are the distribution file as it is written. Errors are made from their tags: see package shape.

type typeMeta struct {
	APIVersion string `json:"apiVersion" want:"towline.io/v1"`
	Kind       string `json:"kind" want:"Distribution"`
}

type distributionFile struct {
	typeMeta
	Metadata struct {
		Name   string            `json:"name"`
		Labels map[string]string `json:"labels"`
	} `json:"metadata"`
	Spec fileSpec `json:"spec"`
}

type fileSpec struct {
	Targets struct {
		AllClusters     bool     `json:"allClusters"`
		ClusterNames    []string `json:"clusterNames"`
		ClusterSelector string   `json:"clusterSelector" want:"text such as env=prod"`
	} `json:"targets"`
	Namespace  string           `json:"namespace"`
	Adopt      bool             `json:"adopt"`
	Substitute bool             `json:"substitute"`
	Sources    []fileSource     `json:"sources"`
	Overrides  []fileOverride   `json:"overrides"`
	Drift      fileDrift        `json:"drift"`
	Health     []fileHealthRule `json:"health"`
	DependsOn  []string         `json:"dependsOn"`
	Rollout    *fileRollout     `json:"rollout"`
}

type fileSource struct {
	Path      string `json:"path"`
	Kustomize string `json:"kustomize"`
	Helm      *Helm  `json:"helm"`
}

type fileOverride struct {
	ClusterSelector string          `json:"clusterSelector" want:"text such as env=prod"`
	Sources         []fileSource    `json:"sources"`
	Target          *objectSelector `json:"target"`
	// Patch is text, or else the patch itself.
	Patch json.RawMessage `json:"patch"`
}

type fileDrift struct {
	Mode   string `json:"mode" want:"correct or report"`
	Ignore []struct {
		objectSelector
		Path string `json:"path" want:"text such as /spec/replicas"`
	} `json:"ignore"`
}

type objectSelector struct {
	Group     string `json:"group"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// request returns all that the file says by itself.
func (f *distributionFile) request() *towlinev1.ApplyDistributionRequest {
	spec := f.Spec
	rollout, _ := spec.Rollout.proto() // It has been checked.
	req := &towlinev1.ApplyDistributionRequest{
		Name:   f.Metadata.Name,
		Labels: f.Metadata.Labels,
		Spec: &towlinev1.DistributionSpec{
			Targets: &towlinev1.Targets{
				AllClusters:     spec.Targets.AllClusters,
				ClusterNames:    spec.Targets.ClusterNames,
				ClusterSelector: spec.Targets.ClusterSelector,
			},
			Namespace:  spec.Namespace,
			Adopt:      spec.Adopt,
			Substitute: spec.Substitute,
			Drift:      spec.Drift.proto(),
			Health:     healthRules(spec.Health),
			DependsOn:  spec.DependsOn,
			Rollout:    rollout,
		},
	}
	for _, override := range spec.Overrides {
		req.Overrides = append(req.Overrides, override.proto())
	}
	return req
}

func (o fileOverride) proto() *towlinev1.Override {
	var patch string
	if json.Unmarshal(o.Patch, &patch) != nil {
		patch = string(o.Patch)
	}
	return &towlinev1.Override{ClusterSelector: o.ClusterSelector, Target: o.Target.proto(), Patch: patch}
}

func (d fileDrift) proto() *towlinev1.Drift {
	drift := &towlinev1.Drift{Mode: DriftModes[d.Mode]}
	for _, rule := range d.Ignore {
		drift.Ignore = append(drift.Ignore, &towlinev1.IgnoredField{Objects: rule.proto(), Path: rule.Path})
	}
	return drift
}

func (s *objectSelector) proto() *towlinev1.ObjectSelector {
	if s == nil {
		return nil
	}
	return &towlinev1.ObjectSelector{Group: s.Group, Kind: s.Kind, Namespace: s.Namespace, Name: s.Name}
}
