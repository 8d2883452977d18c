package source

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
)

// loader reads the sources of one distribution file.
type loader struct {
	file     *distributionFile
	path     string
	warnings []string
}

func (l *loader) resolve(path string) string {
	if filepath.IsAbs(path) || strings.Contains(path, "://") {
		return path
	}
	return filepath.Join(filepath.Dir(l.path), path)
}

func (l *loader) load(ctx context.Context, sources []fileSource) (*towlinev1.Manifests, error) {
	r := reader{manifests: &towlinev1.Manifests{}, room: manifest.MaxBytes}
	for _, s := range sources {
		var (
			rendered *towlinev1.ManifestFile
			err      error
		)
		switch {
		case s.Helm != nil:
			rendered, err = l.render(ctx, *s.Helm)
		case s.Kustomize != "":
			rendered, err = Kustomize(l.resolve(s.Kustomize))
		default:
			err = r.read(nil, l.resolve(s.Path))
		}
		if err == nil && rendered != nil {
			err = r.add(rendered.GetName(), bytes.NewReader(rendered.GetData()))
		}
		if err != nil {
			return nil, err
		}
	}
	// The file may well lie in the folder that it names.
	r.manifests.Files = slices.DeleteFunc(r.manifests.Files, func(f *towlinev1.ManifestFile) bool { return f.GetName() == filepath.Clean(l.path) })
	return r.manifests, nil
}

func (l *loader) render(ctx context.Context, h Helm) (*towlinev1.ManifestFile, error) {
	if _, err := os.Stat(l.resolve(h.Chart)); h.Repo == "" && (err == nil || isPath(h.Chart)) {
		if h.Chart = l.resolve(h.Chart); !isPath(h.Chart) {
			h.Chart = "." + string(filepath.Separator) + h.Chart
		}
	}
	h.Release, h.ValuesFiles = cmp.Or(h.Release, l.file.Metadata.Name), slices.Clone(h.ValuesFiles)
	for i, path := range h.ValuesFiles {
		h.ValuesFiles[i] = l.resolve(path)
	}
	rendered, warnings, err := h.Render(ctx, HelmOptions{Namespace: l.file.Spec.Namespace, Substitute: l.file.Spec.Substitute})
	l.warnings = append(l.warnings, warnings...)
	return rendered, err
}
