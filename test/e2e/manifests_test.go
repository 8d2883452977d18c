package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// TestRealManifests ships each set of third-party manifests to a real member, unedited. A set is a
// folder below $TOWLINE_TEST_MANIFESTS; those with a kustomization or a chart are not plain YAML.
func TestRealManifests(t *testing.T) {
	dir := os.Getenv("TOWLINE_TEST_MANIFESTS")
	if dir == "" {
		t.Skip("TOWLINE_TEST_MANIFESTS does not name a folder of third-party manifests")
	}
	entries, err := os.ReadDir(dir)
	check(t, err)
	// These install webhooks and APIServices, so they cannot share a member.
	s := newFleet(t, "--heartbeat=15s").join(ownMember(t, 1), "site")

	shipped := 0
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(dir, entry.Name())
		if !entry.IsDir() || !isPlainYAML(t, path) {
			continue
		}
		shipped++
		s.succeeds("", "apply", name, "-f", path, "-n", name, "--cluster", s.name, "--wait")
		// kubectl says what the files hold, and that all of it is there. Jobs clean up after themselves.
		objects := all(t, s.api.ListObjects(t.Context(), &towlinev1.ListObjectsRequest{Distribution: name, Cluster: s.name}))
		s.ns = name
		want := s.kubectl("", "create", "--dry-run=client", "--validate=false", "--namespace=", "-R", "-f", path, "-o", "name")
		equal(t, "the number of objects of "+name, len(objects), len(strings.Fields(want)))
		var present []string
		for _, o := range objects {
			if o.GetKind() != "Job" {
				present = append(present, fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %q, namespace: %q}}", o.GetApiVersion(), o.GetKind(), o.GetName(), o.GetNamespace()))
			}
		}
		found := s.kubectl("---\n"+documents(present...), "get", "--namespace=", "-f", "-", "-o", "name")
		equal(t, "the number of objects that kubectl finds of "+name, len(strings.Fields(found)), len(present))
		t.Logf("%s: %d objects", name, len(objects))
	}
	if shipped == 0 {
		t.Fatalf("%s has no set of plain YAML", dir)
	}
	equal(t, "the number of broken links", s.events("Disconnected"), 0)
	equal(t, "the number of times that the cluster was not ready", s.events("NotReady"), 0)
}

func isPlainYAML(t *testing.T, dir string) bool {
	var hasYAML, needsRendering bool
	check(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		hasYAML = hasYAML || filepath.Ext(path) == ".yaml"
		needsRendering = needsRendering || filepath.Base(path) == "kustomization.yaml" || filepath.Base(path) == "Chart.yaml"
		return err
	}))
	return hasYAML && !needsRendering
}
