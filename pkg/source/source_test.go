package source

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// tree makes files in a new working folder. "a->b" is a link.
func tree(t *testing.T, names ...string) {
	t.Chdir(t.TempDir())
	for _, name := range names {
		name, target, isLink := strings.Cut(name, "->")
		if err := os.MkdirAll(filepath.Dir(name), 0o750); err != nil {
			t.Fatal(err)
		}
		var err error
		if isLink {
			err = os.Symlink(target, name)
		} else {
			err = os.WriteFile(name, nil, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestAFolderIsReadWithItsLinks(t *testing.T) {
	tree(t, "app/b.YML", "app/a.yaml", "app/README.md", "app/.git/x.json", "app/sub/c.json", "base/d.yaml", "app/base->../base", "plain")
	manifests, err := Read(strings.NewReader(""), "app", "plain", Stdin)
	var names []string
	for _, file := range manifests.GetFiles() {
		names = append(names, file.GetName())
	}
	if got, want := strings.Join(names, " "), "app/a.yaml app/b.YML app/base/d.yaml app/sub/c.json plain stdin"; err != nil || got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestFoldersThatAreRefused(t *testing.T) {
	for file, want := range map[string]string{
		"app/kustomization.yaml": "`-k app`",
		"app/Chart.yaml":         "as a helm source",
		"app/loop->.":            "links to a folder that holds it",
		"app/a.yaml->nowhere":    "app/a.yaml does not exist",
	} {
		tree(t, file)
		if _, err := Read(nil, "app"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
}
