package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed"
)

const recipesDistribution = `{apiVersion: towline.io/v1, kind: Distribution, metadata: {name: shop},
  spec: {targets: {clusterSelector: env=prod}, namespace: shop, substitute: true, sources: [{path: objects.yaml}]}}`

// recipesReader is somebody who follows docs/recipes.md. store-1 is a real cluster, and store-2 a simulated one.
type recipesReader struct {
	*readerTerminal
	store *site
	// spare is the hardware that replaces that of store-1.
	spare *bed.Member
	// version is the tag of the image in the reader's files.
	version int
}

func newRecipesReader(t *testing.T) *recipesReader {
	f := newFleet(t)
	r := &recipesReader{store: f.join(ownMember(t, 1), "store-1"), spare: ownMember(t, 1)}
	r.store.ns = "shop"
	f.connect(f.simulate("store-2"))
	path := strings.Join([]string{testBed.Bin, filepath.Dir(testBed.Tools["kubectl"]), os.Getenv("PATH")}, string(os.PathListSeparator))
	r.readerTerminal = newTerminal(t,
		"PATH="+path, client.ConfigEnv+"="+f.hub.Config, "KUBECONFIG="+r.spare.Kubeconfig, "KUBECACHEDIR="+t.TempDir())
	r.write("shop.yaml", recipesDistribution)
	r.write("new-password.txt", "new")
	for _, name := range []string{"store-1", "store-2"} {
		f.towline("label cluster " + name + " env=prod")
		f.succeeds("old", "set", "cluster", name, "--secret", "db=@-")
	}
	r.raiseVersion()
	f.towline("apply --wait -f " + filepath.Join(r.dir, "shop.yaml"))
	return r
}

func (r *recipesReader) write(name, content string) {
	check(r.t, os.WriteFile(filepath.Join(r.dir, name), []byte(content), 0o600))
}

// raiseVersion writes the objects that the page shows, with the next image.
func (r *recipesReader) raiseVersion() {
	page, err := os.ReadFile(filepath.Join(root, "docs", "recipes.md"))
	check(r.t, err)
	objects := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(string(page))[1]
	r.version++
	r.write("objects.yaml", strings.Replace(objects, "shop:1", fmt.Sprint("shop:", r.version), 1))
}

// followRestart follows an example that must replace the pods on store-1.
func (r *recipesReader) followRestart(e pageExample) {
	template := func() string { return r.store.field("deployment/web", ".spec.template") }
	before := template()
	r.follow(e)
	equal(r.t, "whether the pods were replaced by:\n"+e.script, template() != before, true)
}

func TestTheRecipesWork(t *testing.T) {
	long(t)
	t.Parallel()
	r := newRecipesReader(t)
	for _, e := range readExamples(t, "recipes.md") {
		switch {
		case strings.Contains(e.script, "-f shop.yaml"):
			r.raiseVersion()
			r.follow(e)
		case strings.Contains(e.script, "--secret"), strings.Contains(e.script, "rollout restart"):
			r.followRestart(e)
		case strings.Contains(e.script, "--replace"):
			r.follow(e)
			r.store.member, r.store.home = r.spare, "towline-system"
			r.store.startAgent()
		default:
			r.follow(e)
		}
	}
	password := func() (string, bool) {
		encoded := r.store.field("secret/db", ".data.password")
		return encoded, encoded == "bmV3"
	}
	eventually(t, "the new password on the new hardware", password)
}
