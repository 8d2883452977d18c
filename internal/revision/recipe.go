// Package revision works out what a revision comes to on each cluster: its objects, after the overrides
// that match, and the values for their placeholders. It does no I/O but through a [Blobs].
package revision

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/text"
)

// Blobs holds blobs by their digests, and has the budget for work on them.
type Blobs interface {
	manifest.Budget
	Get(digest []byte) ([]byte, error)
	Put(data []byte) (digest []byte, err error)
}

// InvalidError says why a recipe comes to nothing for some clusters. Any other error comes from [Blobs].
type InvalidError struct{ error }

func invalid(format string, args ...any) error { return InvalidError{fmt.Errorf(format, args...)} }

// Key returns an item's key, as it is written.
func Key(item *storev1.Item) manifest.Key {
	return manifest.Key{Group: item.GetGroup(), Kind: item.GetKind(), Namespace: item.GetNamespace(), Name: item.GetName()}
}

// Store stores objects as blobs.
func Store(objects []manifest.Object, blobs Blobs) (*storev1.ObjectSet, error) {
	set := &storev1.ObjectSet{}
	for _, object := range objects {
		item, err := storeObject(object, blobs)
		if err != nil {
			return nil, err
		}
		set.Items = append(set.Items, item)
	}
	return set, nil
}

// costPerEntry is the memory for an item or a need, beside its text.
const costPerEntry = 256

// storeObject stores an object, and keeps room for its item, which is later encoded too.
func storeObject(object manifest.Object, blobs Blobs) (*storev1.Item, error) {
	placeholders := bytes.Count(object.JSON, []byte(manifest.Marker))
	if err := blobs.Borrow(manifest.SizeOf(object.JSON).Cost() + costPerEntry*placeholders); err != nil {
		return nil, err
	}
	item, err := newItem(object, blobs)
	if err != nil {
		return nil, err
	}
	return item, blobs.Keep(2*proto.Size(item) + costPerEntry*(1+len(item.GetNeeds())))
}

func newItem(object manifest.Object, blobs Blobs) (_ *storev1.Item, err error) {
	key := object.Key
	item := &storev1.Item{Group: key.Group, Kind: key.Kind, Namespace: key.Namespace, Name: key.Name, Hook: storeHook(object.Hook)}
	if item.Digest, err = blobs.Put(object.JSON); err != nil {
		return nil, err
	}
	item.Generated = manifest.HasGeneratedFields(object.JSON)
	item.RestartsOnChange = restartsOnChange(object)
	// A Secret is looked into anyway, since it may have a placeholder in base64.
	if !key.IsSecret() && !bytes.Contains(object.JSON, []byte(manifest.Marker)) {
		return item, nil
	}
	fields, err := manifest.Decode(object.JSON)
	if err != nil {
		return nil, err
	}
	placeholders, problem := manifest.Placeholders(fields)
	if problem != nil {
		item.Flaw = text.Clip(problem.Error(), maxFlaw)
	}
	name := key.String()
	for _, p := range placeholders {
		need := &storev1.Need{Path: p.Path}
		if !p.HasDefault {
			need.RequiredBy = name
		}
		item.Needs = append(item.Needs, need)
	}
	item.Needs = Needs(item)
	return item, nil
}

// Needs returns the placeholders of items, each once.
func Needs(items ...*storev1.Item) []*storev1.Need {
	byPath := map[string]*storev1.Need{}
	for _, item := range items {
		for _, need := range item.GetNeeds() {
			if byPath[need.GetPath()].GetRequiredBy() == "" {
				byPath[need.GetPath()] = need
			}
		}
	}
	return slices.SortedFunc(maps.Values(byPath), func(a, b *storev1.Need) int { return strings.Compare(a.GetPath(), b.GetPath()) })
}

// Items returns every item of a recipe, in any of its sets.
func Items(r *storev1.Recipe) []*storev1.Item {
	items := slices.Clone(r.GetBase().GetItems())
	for _, override := range r.GetOverrides() {
		items = append(items, override.GetObjects().GetItems()...)
	}
	return items
}

// Summaries returns a recipe's overrides as users see them.
func Summaries(r *storev1.Recipe) (summaries []*towlinev1.OverrideSummary) {
	for _, override := range r.GetOverrides() {
		summary := &towlinev1.OverrideSummary{ClusterSelector: override.GetClusterSelector(), Target: override.GetTarget()}
		if override.GetObjects() != nil {
			summary.ObjectCount = new(int32(len(override.GetObjects().GetItems())))
		}
		summaries = append(summaries, summary)
	}
	return summaries
}

// maxFlaw bounds what an item says of its flaw, which names keys of any length.
const maxFlaw = 2 << 10

// MaxOverrides is how many overrides fit in a Selection.
const MaxOverrides = 64

// Selection has a bit for each override that matches a cluster.
type Selection uint64

// Selector returns the function that gives the selection for a cluster's labels.
func Selector(overrides []*towlinev1.OverrideSummary) func(clusterLabels map[string]string) Selection {
	selectors := make([]labels.Selector, len(overrides))
	for i, override := range overrides {
		selector, err := labels.Parse(override.GetClusterSelector())
		if err != nil { // It was checked when it was stored.
			selector = labels.Nothing()
		}
		selectors[i] = selector
	}
	return func(clusterLabels map[string]string) (selection Selection) {
		for i, selector := range selectors {
			if selector.Matches(labels.Set(clusterLabels)) {
				selection |= 1 << i
			}
		}
		return selection
	}
}

// ApplyOverrides returns the objects for a selection, and stores those that it patches as blobs.
func ApplyOverrides(r *storev1.Recipe, spec *towlinev1.DistributionSpec, selection Selection, blobs Blobs) ([]*storev1.Item, error) {
	set := r.GetBase()
	for i, override := range r.GetOverrides() {
		if selection&(1<<i) != 0 && override.GetObjects() != nil {
			set = override.GetObjects()
		}
	}
	items := slices.Clone(set.GetItems())
	room := manifest.MaxBytes
	for i, override := range r.GetOverrides() {
		if selection&(1<<i) == 0 || override.GetPatch() == nil {
			continue
		}
		for at, item := range items {
			if !Key(item).Matches(override.GetTarget(), spec.GetNamespace()) {
				continue
			}
			data, err := blobs.Get(item.GetDigest())
			if err != nil {
				return nil, err
			}
			cost := patchCost(data, override.GetPatch())
			if cost > maxPatchCost {
				return nil, invalid("overrides[%d] cannot patch %s: it is too large or too deeply nested; "+
					"give those clusters sources of their own", i, Key(item))
			}
			if err := blobs.Borrow(cost); err != nil {
				return nil, err
			}
			patched, err := patch(Key(item), data, override.GetPatch())
			if err != nil {
				return nil, invalid("overrides[%d] cannot patch %s: %w", i, Key(item), err)
			}
			room -= max(len(data), len(patched.JSON))
			if room < 0 {
				return nil, invalid("with overrides[%d], the objects that are patched come to over 32 MiB; "+
					"narrow the targets, or give those clusters sources of their own", i)
			}
			if patched.JSON == nil {
				items[at] = nil // The patch drops it.
				continue
			}
			if items[at], err = storeObject(patched, blobs); err != nil {
				return nil, err
			}
		}
		items = slices.DeleteFunc(items, func(item *storev1.Item) bool { return item == nil })
	}
	if len(items) == 0 && len(set.GetItems()) > 0 {
		return nil, invalid("the patches delete every object; leave those clusters out of the targets instead")
	}
	return items, CheckPlaceholders(items, spec)
}

// CheckPlaceholders returns the flaw of an item that no cluster's values could mend.
func CheckPlaceholders(items []*storev1.Item, spec *towlinev1.DistributionSpec) error {
	for _, item := range items {
		if spec.GetSubstitute() && item.GetFlaw() != "" {
			return invalid("%s: %s", Key(item), item.GetFlaw())
		}
		if !spec.GetSubstitute() && strings.Contains(item.GetName()+item.GetNamespace(), manifest.Marker) {
			return invalid("%s has a placeholder in its name; turn substitute on", Key(item))
		}
	}
	return nil
}

// Cluster is what placeholders can name of a cluster.
type Cluster struct {
	Name   string
	Labels map[string]string
	Values map[string]*towlinev1.Value
	// Secrets has the digest of each secret, by key.
	Secrets map[string][]byte
}

// SetValues gives a hold what a cluster has for some placeholders, or the problem that it lacks one.
func SetValues(hold *agentv1.Hold, needs []*storev1.Need, cluster Cluster) {
	hold.Values, hold.Secrets = map[string]*towlinev1.Value{}, map[string][]byte{}
	for _, need := range needs {
		path := need.GetPath()
		_, key, _ := strings.Cut(path, ".")
		label, labelled := cluster.Labels[key]
		var setCommand string
		switch prefix := strings.TrimSuffix(path, key); {
		case path == manifest.PathName:
			hold.Values[path] = manifest.Text(cluster.Name)
		case prefix == manifest.LabelsPrefix && labelled:
			hold.Values[path] = manifest.Text(label)
		case prefix == manifest.ValuesPrefix && cluster.Values[key] != nil:
			hold.Values[path] = cluster.Values[key]
		case prefix == manifest.SecretsPrefix && cluster.Secrets[key] != nil:
			hold.Secrets[path] = cluster.Secrets[key]
		default:
			setCommand = setCommands[prefix]
		}
		if setCommand != "" && need.GetRequiredBy() != "" && hold.GetProblem() == "" {
			hold.Problem = fmt.Sprintf("%s needs ${cluster.%s}, which the cluster lacks; set it with `towline %s`, or give it a default",
				need.GetRequiredBy(), path, fmt.Sprintf(setCommand, key))
		}
	}
}

// setCommands has the command that sets what a placeholder names, by the placeholder's prefix.
var setCommands = map[string]string{
	manifest.LabelsPrefix:  "label cluster NAME %s=VALUE",
	manifest.ValuesPrefix:  "set cluster NAME --value %s=VALUE",
	manifest.SecretsPrefix: "set cluster NAME --secret %s=@FILE",
}
