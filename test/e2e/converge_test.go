package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

var (
	convergeSeed  = flag.Uint64("converge.seed", 100, "the first seed of the long test that a manifest is what the cluster gets")
	convergeSeeds = flag.Uint64("converge.seeds", 20, "how many seeds that test tries")
)

// From any manifest, through any edit by hand, to any other manifest: the live object equals a fresh apply, and then stays still.
func TestWhatTheManifestSaysIsWhatTheClusterGets(t *testing.T) {
	t.Parallel()
	checkConvergence(t, 1, 1)
}

func TestWhatTheManifestSaysIsWhatTheClusterGetsForTwoMoreSeeds(t *testing.T) {
	long(t)
	t.Parallel()
	checkConvergence(t, 2, 2)
}

func TestWhatTheManifestSaysIsWhatTheClusterGetsForManySeeds(t *testing.T) {
	long(t)
	t.Parallel()
	checkConvergence(t, *convergeSeed, *convergeSeeds)
}

// roundsPerSeed is how many manifests each object goes through for one seed.
const roundsPerSeed = 4

func checkConvergence(t *testing.T, firstSeed, seeds uint64) {
	s := newSite(t)
	client, err := dynamic.NewForConfig(s.member.Config)
	check(t, err)
	w := &walk{site: s, client: client, fresh: unique("fresh")}
	s.kubectl("", "create", "namespace", w.fresh)
	for seed := firstSeed; seed < firstSeed+seeds; seed++ {
		w.start(seed)
		for range roundsPerSeed {
			repairs := w.random.IntN(2) == 0
			w.shipOthers(repairs)
			w.editByHand(repairs)
		}
		w.shipOthers(true)
		w.checkStill()
	}
}

// walk takes one object of each family through its variants.
type walk struct {
	*site
	client dynamic.Interface
	// fresh is an empty namespace, for dry runs.
	fresh string

	seed   uint64
	random *rand.Rand
	// at has the variant that each family is at, and history has what has happened to it.
	at      []int
	history [][]string
}

func (w *walk) start(seed uint64) {
	w.seed = seed
	w.random = rand.New(rand.NewPCG(seed, 0))
	w.history = make([][]string, len(families))
	w.at = make([]int, len(families))
	for i, f := range families {
		w.at[i] = w.random.IntN(len(f.variants))
	}
}

// nameOf gives each seed objects of its own, so that a seed does the same when it is run alone.
func (w *walk) nameOf(i int) string { return fmt.Sprintf("%s-%d", families[i].name, w.seed) }

func (w *walk) manifest(i int) string {
	f := families[i]
	const format = "{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}"
	return documents(fmt.Sprintf(format, f.resource.GroupVersion(), f.kind, w.nameOf(i), f.variants[w.at[i]].fields))
}

func (w *walk) objects(i int, namespace string) dynamic.ResourceInterface {
	return w.client.Resource(families[i].resource).Namespace(namespace)
}

// shipOthers moves each object to another of its variants.
func (w *walk) shipOthers(repairs bool) {
	manifests := []string{canary}
	for i, f := range families {
		w.at[i] = (w.at[i] + 1 + w.random.IntN(len(f.variants)-1)) % len(f.variants)
		w.history[i] = append(w.history[i], "ship "+f.variants[w.at[i]].fields)
		manifests = append(manifests, w.manifest(i))
	}
	mode := "report"
	if repairs {
		mode = "correct"
	}
	w.ship("app --drift "+mode, manifests...)
	w.awaitFresh()
	w.towline("wait distribution app --for applied")
}

// editByHand edits most objects. If the agent does not repair them, the next manifest meets them as they were edited.
func (w *walk) editByHand(repairs bool) {
	var edited []string
	for i, f := range families {
		edits := f.variants[w.at[i]].edits
		if len(edits) == 0 || w.random.IntN(4) == 0 {
			continue
		}
		edit := edits[w.random.IntN(len(edits))]
		w.history[i] = append(w.history[i], fmt.Sprintf("edit %s (repaired: %t)", edit, repairs))
		w.edit(i, edit)
		edited = append(edited, w.nameOf(i))
	}
	if repairs {
		w.awaitFresh()
		return
	}
	eventually(w.t, "each edit to be reported", func() ([]string, bool) {
		unseen := slices.Clone(edited)
		for _, o := range all(w.t, w.api.ListObjects(w.t.Context(), &towlinev1.ListObjectsRequest{Distribution: "app", Cluster: w.name})) {
			if o.GetState() == towlinev1.ObjectState_OBJECT_STATE_DRIFTED {
				unseen = slices.DeleteFunc(unseen, func(name string) bool { return name == o.GetName() })
			}
		}
		return unseen, len(unseen) == 0
	})
}

// edit takes a JSON patch as a list, and the fields of a server-side apply as a map.
func (w *walk) edit(i int, edit string) {
	kind := types.JSONPatchType
	options := metav1.PatchOptions{FieldManager: "kubectl-edit"}
	if fields, isMap := strings.CutPrefix(edit, "{"); isMap {
		kind = types.ApplyPatchType
		options = metav1.PatchOptions{FieldManager: "kubectl", Force: new(true)}
		edit = fmt.Sprintf("{apiVersion: %s, kind: %s, %s", families[i].resource.GroupVersion(), families[i].kind, fields)
	}
	patch, err := yaml.YAMLToJSON([]byte(documents(edit)))
	check(w.t, err)
	if _, err := w.objects(i, w.ns).Patch(w.t.Context(), w.nameOf(i), kind, patch, options); err != nil {
		w.t.Fatalf("%s\n%v", w.story(i), err)
	}
}

func (w *walk) story(i int) string {
	return fmt.Sprintf("seed %d, %s:\n%s", w.seed, w.nameOf(i), strings.Join(w.history[i], "\n"))
}

// awaitFresh waits until each object is what its manifest would make in an empty namespace.
func (w *walk) awaitFresh() {
	for i := range families {
		options := metav1.PatchOptions{FieldManager: "fresh", DryRun: []string{metav1.DryRunAll}}
		fresh, err := w.objects(i, w.fresh).Patch(w.t.Context(), w.nameOf(i), types.ApplyPatchType, []byte(w.manifest(i)), options)
		check(w.t, err)
		want := essence(fresh)
		eventually(w.t, "the live object to equal a fresh one", func() (string, bool) {
			live, err := w.objects(i, w.ns).Get(w.t.Context(), w.nameOf(i), metav1.GetOptions{})
			if err != nil {
				return err.Error(), false
			}
			diff := cmp.Diff(want, essence(live))
			return w.story(i) + "\n(-fresh +live)\n" + diff, diff == ""
		})
	}
}

// checkStill fails if the agent goes on writing, or takes anything for drift.
func (w *walk) checkStill() {
	others := func() []string {
		return slices.DeleteFunc(w.writes(), func(write string) bool { return strings.HasSuffix(write, "/canary") })
	}
	w.settle()
	before := len(others())
	w.settle()
	w.towline("wait distribution app")
	equal(w.t, fmt.Sprint("what was written after the end of seed ", w.seed), fmt.Sprint(others()[before:]), "[]")
}

// essence returns an object without what differs between two that are made from one manifest.
func essence(object *unstructured.Unstructured) map[string]any {
	delete(object.Object, "metadata")
	delete(object.Object, "status")
	maskAllocated(object.Object)
	return object.Object
}

func maskAllocated(node any) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			maskAllocated(item)
		}
	case map[string]any:
		for name, value := range node {
			if slices.Contains([]string{"clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort"}, name) {
				node[name] = "allocated"
			}
			maskAllocated(value)
		}
	}
}
