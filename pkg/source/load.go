package source

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
)

// Options say how sources are read.
type Options struct {
	// AllowEmpty accepts a source with no object beside others. The hub sees only all of them together.
	AllowEmpty bool
}

// checkSource refuses a source that has come out empty, which is more often a mistake than a wish.
func (o Options) checkSource(name string, files []*towlinev1.ManifestFile) error {
	if o.AllowEmpty {
		return nil
	}
	for _, file := range files {
		for doc, err := range manifest.Documents(manifest.File{Name: file.GetName(), Data: file.GetData()}) {
			var list struct{ Items *[]json.RawMessage }
			if err != nil || json.Unmarshal(doc.JSON, &list) != nil || list.Items == nil || len(*list.Items) > 0 {
				return nil // What is wrong with a document is the hub's to say.
			}
		}
	}
	return fmt.Errorf("%s holds no object, which would prune all that it had; check it, or add --allow-empty", name)
}

// ReadAll reads files, folders and [Stdin] as [Read] does, and then Kustomize's output for a folder unless that is empty.
func ReadAll(stdin io.Reader, paths []string, kustomization string, options Options) (*towlinev1.Manifests, error) {
	r, several := reader{manifests: &towlinev1.Manifests{}, room: manifest.MaxBytes}, len(paths) > 1 || len(paths) > 0 && kustomization != ""
	options.AllowEmpty = options.AllowEmpty || !several
	for _, path := range paths {
		from := len(r.manifests.GetFiles())
		if err := r.read(stdin, path); err != nil {
			return nil, err
		}
		if err := options.checkSource(path, r.manifests.GetFiles()[from:]); err != nil {
			return nil, err
		}
	}
	if kustomization == "" {
		return r.manifests, nil
	}
	rendered, err := Kustomize(kustomization)
	if err != nil {
		return nil, err
	}
	r.manifests.Files = append(r.manifests.Files, rendered)
	return r.manifests, options.checkSource(rendered.GetName(), []*towlinev1.ManifestFile{rendered})
}

// loader reads the sources of one distribution file.
type loader struct {
	file     *distributionFile
	path     string
	options  Options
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
			from     = len(r.manifests.GetFiles())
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
		// The file may well lie in the folder that it names.
		r.manifests.Files = slices.DeleteFunc(r.manifests.Files, func(f *towlinev1.ManifestFile) bool { return f.GetName() == filepath.Clean(l.path) })
		if len(sources) > 1 {
			if err := l.options.checkSource(cmp.Or(rendered.GetName(), l.resolve(s.Path)), r.manifests.GetFiles()[from:]); err != nil {
				return nil, err
			}
		}
	}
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
