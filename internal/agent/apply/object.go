package apply

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/compress"
	"github.com/towline-io/towline/internal/manifest"
)

// object is one object of a revision. Its body stays compressed, except while it is written.
type object struct {
	blob *statev1.Blob
	gvk  schema.GroupVersionKind
	// written has the namespace as the manifest gives it.
	written manifest.Key
	// defines is the kinds that a CRD adds, one for each version.
	defines []schema.GroupVersionKind

	// key and resource are known once the cluster has said what the kind is.
	key      manifest.Key
	resource schema.GroupVersionResource
	// problem is why the last try failed, if it did.
	problem *problem
	// repairs paces the making again of the object. It is nil until that is first needed.
	repairs *rate.Limiter
}

func (o *object) resolved() bool { return !o.resource.Empty() }

// keyIn returns the object's key if its kind is namespaced, or if it is not.
func (o *object) keyIn(hold *agentv1.Hold, namespaced bool) manifest.Key {
	key := o.written
	if key.Namespace = ""; namespaced {
		key.Namespace = cmp.Or(o.written.Namespace, hold.GetNamespace(), metav1.NamespaceDefault)
	}
	return key
}

// possibleKeys returns objects under both of the keys that each may turn out to have. What is wanted
// is thus known without asking the cluster, so a failure to ask can never make something unwanted.
func possibleKeys(objects []*object, hold *agentv1.Hold) map[manifest.Key]*object {
	keys := make(map[manifest.Key]*object, 2*len(objects))
	for _, o := range objects {
		keys[o.keyIn(hold, true)], keys[o.keyIn(hold, false)] = o, o
	}
	return keys
}

// readObjects identifies blobs. Those that are among known are not read again.
func readObjects(blobs []*statev1.Blob, known []*object) ([]*object, error) {
	byDigest := make(map[string]*object, len(known))
	for _, o := range known {
		byDigest[string(o.blob.GetDigest())] = o
	}
	objects := make([]*object, len(blobs))
	for i, blob := range blobs {
		if o := byDigest[string(blob.GetDigest())]; o != nil {
			objects[i] = &object{blob: o.blob, gvk: o.gvk, written: o.written, defines: o.defines}
			continue
		}
		var err error
		if objects[i], err = readObject(blob); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(objects, func(a, b *object) int { return a.written.Compare(b.written) })
	return objects, nil
}

func readObject(blob *statev1.Blob) (*object, error) {
	data, err := compress.Decode(blob.GetData())
	if err != nil {
		return nil, err
	}
	var head struct {
		metav1.TypeMeta
		Metadata struct{ Name, Namespace string }
		Spec     struct {
			Group    string
			Names    struct{ Kind string }
			Versions []struct {
				Name   string
				Served bool
			}
		}
	}
	// Other kinds have fields of these names with other types, which are skipped.
	if err, mismatch := json.Unmarshal(data, &head), (*json.UnmarshalTypeError)(nil); err != nil && !errors.As(err, &mismatch) {
		return nil, errors.New("an object is not valid JSON")
	}
	gvk := head.GroupVersionKind()
	o := &object{blob: blob, gvk: gvk, written: manifest.Key{Group: gvk.Group, Kind: gvk.Kind, Namespace: head.Metadata.Namespace, Name: head.Metadata.Name}}
	for _, version := range head.Spec.Versions {
		if o.written.IsCRD() && version.Served {
			o.defines = append(o.defines, schema.GroupVersionKind{Group: head.Spec.Group, Version: version.Name, Kind: head.Spec.Names.Kind})
		}
	}
	return o, nil
}
