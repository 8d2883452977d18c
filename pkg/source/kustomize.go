package source

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/text"
)

// Kustomize returns what `kubectl kustomize` makes of a folder. As there, no plugin runs.
func Kustomize(dir string) (*towlinev1.ManifestFile, error) {
	files := &guardedFiles{FileSystem: filesys.MakeFsOnDisk(), room: 4 * manifest.MaxBytes}
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(files, dir)
	var data []byte
	if err == nil {
		data, err = resources.AsYaml()
	}
	if err = cmp.Or(files.refusal, err); err != nil {
		return nil, fmt.Errorf("kustomize %s: %s", dir, brief(err))
	}
	return newFile("kustomize "+dir, data), nil
}

// quotation matches where Kustomize's errors go on to print an object or a value, which may be a Secret's.
var quotation = regexp.MustCompile("(?s)(map\\[|\\{\\\\?\"|`| in object | \\[?(?:apiVersion|kind|data|stringData):).*")

// anchor matches the name of an anchor, which may be a password that starts with a star.
var anchor = regexp.MustCompile(`anchor '[^']*'`)

func brief(err error) string {
	return quotation.ReplaceAllString(anchor.ReplaceAllString(strings.TrimSpace(err.Error()), "anchor"), "…")
}

// guardedFiles gives Kustomize files as Towline would read them itself.
type guardedFiles struct {
	filesys.FileSystem
	room int64
	// refusal is kept, since Kustomize takes a file that it cannot read for a folder, or a URL.
	refusal error
}

func (g *guardedFiles) ReadFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if g.room -= info.Size(); g.room < 0 || info.Size() > manifest.MaxBytes {
		g.refusal = fmt.Errorf("%s: %w", path, manifest.ErrTooLarge)
		return nil, g.refusal
	}
	if !isManifest(path) && !isKustomization(path) {
		return g.FileSystem.ReadFile(path)
	}
	data, err := text.ReadFile(path, manifest.MaxBytes)
	for _, problem := range manifest.Documents(manifest.File{Name: path, Data: data}) {
		// Any other problem is Kustomize's to judge: the file may only be input for a ConfigMap.
		if errors.Is(problem, manifest.ErrAliases) {
			g.refusal = problem
			return nil, problem
		}
	}
	return data, err
}
