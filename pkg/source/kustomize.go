package source

import (
	"errors"
	"fmt"
	"os"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/text"
)

// Kustomize returns what `kubectl kustomize` makes of a folder. As there, no plugin runs.
func Kustomize(dir string) (*towlinev1.ManifestFile, error) {
	files := &guardedFiles{FileSystem: filesys.MakeFsOnDisk(), room: 4 * manifest.MaxBytes}
	data, err := build(files, dir)
	if files.refusal != nil {
		return nil, fmt.Errorf("kustomize %s: %s", dir, files.refusal.Error())
	}
	if err != nil {
		return nil, fmt.Errorf("kustomize %s: %s", dir, explainFailure(err, files.read))
	}
	return newFile("kustomize "+dir, data), nil
}

func build(files filesys.FileSystem, dir string) (_ []byte, err error) {
	defer func() {
		if recover() != nil { // Kustomize panics on some lists that stand where a map should.
			err = errors.New("it cannot read one of the objects; look for a list where a map should be")
		}
	}()
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(files, dir)
	if err != nil {
		return nil, err
	}
	return resources.AsYaml()
}

// guardedFiles gives Kustomize files as Towline would read them itself.
type guardedFiles struct {
	filesys.FileSystem
	room int64
	// refusal is kept, since Kustomize takes a file that it cannot read for a folder, or a URL.
	refusal error
	// read has the YAML and JSON files that Kustomize has asked for.
	read []manifest.File
}

func (g *guardedFiles) ReadFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	g.room -= info.Size()
	if g.room < 0 || info.Size() > manifest.MaxBytes {
		g.refusal = fmt.Errorf("%s: %w", path, manifest.ErrTooLarge)
		return nil, g.refusal
	}
	if !isManifest(path) && !isKustomization(path) {
		return g.FileSystem.ReadFile(path)
	}
	data, err := text.ReadFile(path, manifest.MaxBytes)
	file := manifest.File{Name: path, Data: data}
	for _, problem := range manifest.Documents(file) {
		// Any other problem is Kustomize's to judge: the file may only be input for a ConfigMap.
		if errors.Is(problem, manifest.ErrAliases) {
			g.refusal = problem
			return nil, problem
		}
	}
	g.read = append(g.read, file)
	return data, err
}
