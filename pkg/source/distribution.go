package source

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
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
		Namespace string `json:"namespace"`
		Adopt     bool   `json:"adopt"`
		Sources   []struct {
			Path string `json:"path"`
		} `json:"sources"`
	} `json:"spec"`
}

// ReadDistribution reads a distribution file, and the manifests that it names. Their paths are
// relative to the file, or to the working folder if path is [Stdin]. Unknown fields are errors.
func ReadDistribution(stdin io.Reader, path string) (*towlinev1.ApplyDistributionRequest, error) {
	read, err := Read(stdin, path)
	if err != nil {
		return nil, err
	}
	if len(read.GetFiles()) != 1 {
		return nil, ErrNotDistribution
	}
	name := read.GetFiles()[0].GetName()
	file, err := parseDistribution(manifest.File{Name: name, Data: read.GetFiles()[0].GetData()})
	if err != nil {
		return nil, err
	}

	var paths []string
	for i, source := range file.Spec.Sources {
		if source.Path == "" || source.Path == Stdin {
			return nil, fmt.Errorf("%s: spec.sources[%d].path must name a file or a folder", name, i)
		}
		if !filepath.IsAbs(source.Path) {
			source.Path = filepath.Join(filepath.Dir(name), source.Path)
		}
		paths = append(paths, source.Path)
	}
	manifests, err := Read(nil, paths...)
	if err != nil {
		return nil, err
	}
	// The file may well lie in the folder that it names.
	manifests.Files = slices.DeleteFunc(manifests.Files, func(f *towlinev1.ManifestFile) bool { return f.GetName() == filepath.Clean(name) })

	targets := file.Spec.Targets
	return &towlinev1.ApplyDistributionRequest{
		Name: file.Metadata.Name, Labels: file.Metadata.Labels, Manifests: manifests,
		Spec: &towlinev1.DistributionSpec{
			Targets:   &towlinev1.Targets{AllClusters: targets.AllClusters, ClusterNames: targets.ClusterNames, ClusterSelector: targets.ClusterSelector},
			Namespace: file.Spec.Namespace, Adopt: file.Spec.Adopt,
		},
	}, nil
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
		if err != nil {
			return nil, fmt.Errorf("%s: %w; `towline apply --help` shows the fields", doc.Origin, err)
		}
	}
	if file == nil {
		return nil, ErrNotDistribution
	}
	return file, nil
}
