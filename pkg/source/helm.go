package source

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/shape"
)

// Helm is a chart and its values.
type Helm struct {
	// Chart is a folder, an archive, an oci:// reference, or a name in Repo or in a repository that helm knows.
	Chart   string `json:"chart"`
	Repo    string `json:"repo"`
	Version string `json:"version"`
	// PlainHTTP is for a registry that has no TLS.
	PlainHTTP bool   `json:"plainHTTP"`
	Release   string `json:"release"`
	// ValuesFiles are read in order, and Values last.
	ValuesFiles []string       `json:"valuesFiles"`
	Values      map[string]any `json:"values"`
	// KubeVersion and APIVersions are what the chart is told of the clusters.
	KubeVersion string   `json:"kubeVersion"`
	APIVersions []string `json:"apiVersions"`
}

// HelmOptions are the settings of a distribution that bear on a chart.
type HelmOptions struct {
	Namespace  string
	Substitute bool
}

// Render runs `helm template` from PATH, with CRDs and without tests. Install and upgrade hooks become
// Towline's hooks, and others are left out with a warning. It refuses a chart that renders differently
// each time, and one that changes or drops a placeholder in its values.
func (h Helm) Render(ctx context.Context, options HelmOptions) (_ *towlinev1.ManifestFile, warnings []string, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("the chart %s: %w", h.Chart, err)
		}
	}()
	dir, err := os.MkdirTemp("", "towline-helm-")
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	r := &helmRun{Helm: h, namespace: cmp.Or(options.Namespace, "default"), dir: dir}
	if err := r.readValues(); err != nil {
		return nil, nil, err
	}
	if err := r.fetch(ctx); err != nil {
		return nil, nil, err
	}
	objects, warnings, err := r.template(ctx, r.layers, "UTC")
	if err != nil {
		return nil, nil, err
	}
	if err := r.checkRepeats(ctx, objects); err != nil {
		return nil, nil, err
	}
	if options.Substitute {
		if err := r.checkPlaceholders(ctx); err != nil {
			return nil, nil, err
		}
	}
	var data []byte
	for _, object := range objects {
		data = append(append(data, object.JSON...), '\n')
	}
	return newFile("helm "+h.Chart, data), warnings, nil
}

// helmRun is one Render.
type helmRun struct {
	Helm
	namespace, dir string
	// layers has each set of values, in order.
	layers []map[string]any
}

func (r *helmRun) readValues() error {
	for _, path := range r.ValuesFiles {
		data, err := text.ReadFile(path, manifest.MaxBytes)
		if err != nil {
			return err
		}
		for doc, err := range manifest.Documents(manifest.File{Name: path, Data: data}) {
			if err != nil {
				return err
			}
			layer, err := manifest.Decode(doc.JSON)
			if err != nil {
				return fmt.Errorf("%s: %w", doc.Origin, badValues(doc.JSON))
			}
			r.layers = append(r.layers, layer)
		}
	}
	if r.Values != nil {
		r.layers = append(r.layers, r.Values)
	}
	return nil
}

// badValues says why a document of a values file cannot be decoded.
func badValues(document json.RawMessage) error {
	if bytes.HasPrefix(document, []byte("{")) {
		return errors.New("a number is out of range")
	}
	return shape.Mismatch("the document", "a map of values", valueOf(document))
}

// fetch makes the chart a local one, so that it is fetched once and every render has the same.
func (r *helmRun) fetch(ctx context.Context) error {
	if _, err := os.Stat(r.Chart); r.Repo == "" && (err == nil || isPath(r.Chart)) {
		if err == nil && r.Version != "" {
			err = errors.New("it is local, so it has only the version that it has; leave version out")
		}
		return err
	}
	args := []string{
		"pull", "--destination=" + r.dir, "--repo=" + r.Repo, "--version=" + r.Version,
		fmt.Sprint("--plain-http=", r.PlainHTTP), "--", r.Chart,
	}
	if _, err := helm(ctx, "UTC", args...); err != nil {
		return err
	}
	archives, err := os.ReadDir(r.dir)
	if err != nil {
		return err
	}
	if len(archives) != 1 {
		return errors.New("helm pull left no archive")
	}
	r.Chart = filepath.Join(r.dir, archives[0].Name())
	return nil
}

func isPath(chart string) bool { return filepath.IsAbs(chart) || strings.HasPrefix(chart, ".") }

func (r *helmRun) template(ctx context.Context, layers []map[string]any, zone string) ([]manifest.Object, []string, error) {
	args := []string{"template", "--include-crds", "--skip-tests", "--namespace=" + r.namespace}
	if r.KubeVersion != "" {
		args = append(args, "--kube-version="+r.KubeVersion)
	}
	for _, version := range r.APIVersions {
		args = append(args, "--api-versions="+version)
	}
	for i, layer := range layers {
		data, err := yaml.Marshal(layer)
		if err != nil {
			return nil, nil, err
		}
		path := filepath.Join(r.dir, fmt.Sprintf("values-%d.yaml", i+1))
		if err := os.WriteFile(path, data, 0o600); err != nil {
			return nil, nil, err
		}
		args = append(args, "--values="+path)
	}
	output, err := helm(ctx, zone, append(args, "--", r.Release, r.Chart)...)
	if err != nil {
		return nil, nil, err
	}
	converted, warnings, err := convertHooks(manifest.File{Name: "the output of helm template", Data: output})
	if err != nil {
		return nil, nil, err
	}
	objects, err := manifest.Parse(converted, r.namespace)
	return objects, warnings, err
}

// helm runs helm in a time zone, and returns its output.
func helm(ctx context.Context, zone string, args ...string) ([]byte, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "helm", args...) //nolint:gosec // No shell is involved, and what the file says comes after "=" or "--".
	cmd.Env = append(os.Environ(), "TZ="+zone)
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	err = cmd.Start()
	if errors.Is(err, exec.ErrNotFound) {
		return nil, errors.New("a chart needs helm, which is not on PATH; install it")
	}
	if err != nil {
		return nil, err
	}
	output, readErr := io.ReadAll(io.LimitReader(stdout, manifest.MaxBytes+1))
	if len(output) > manifest.MaxBytes {
		stop()
		readErr = manifest.ErrTooLarge
	}
	if err := cmd.Wait(); err != nil && readErr == nil {
		said, _, _ := strings.Cut(stderr.String(), "Use --debug flag")
		said = strings.Join(strings.Fields(said), " ")
		said = text.Clip(shape.Reword(said), 2<<10)
		return nil, fmt.Errorf("helm %s: %s", args[0], cmp.Or(said, err.Error()))
	}
	return output, readErr
}
