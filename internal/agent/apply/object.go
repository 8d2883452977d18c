package apply

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol/compress"
)

// object is one object of a revision. Its body stays compressed, except while it is looked at.
type object struct {
	outline
	// version names the object as it is to be applied: with its values, and if it runs, its revision.
	version []byte

	// key and resource are known once the cluster has said what the kind is.
	key      manifest.Key
	resource schema.GroupVersionResource
	// problem is why the last try failed, if it did.
	problem *problem
	// found says that it was there when it was last admitted.
	found bool

	// drift is how the live object differed at the edition examined, if it did.
	drift    *drift
	examined uint64
	repairs  backoff

	// ailing is since when it has been unhealthy, and cause is what its pods say of that.
	ailing time.Time
	cause  *problem
}

// outline is what is known of an object without decoding it again.
type outline struct {
	blob *statev1.Blob
	gvk  schema.GroupVersionKind
	// written has the namespace as the manifest gives it.
	written manifest.Key
	turn    manifest.Turn
	// defines is the kinds that a CRD adds, one for each version.
	defines []schema.GroupVersionKind
	// digest is the blob's, or if it has placeholders, that of what they make of it.
	digest    []byte
	templated bool
	// spec is a digest of a Job's spec.
	spec []byte
	// replicas is spec.replicas, if the manifest has it.
	replicas *int64
	// image is set for an AgentImage, whose kind and key are then those of the agent's own workload.
	image *agentImage
}

func (o *object) resolved() bool { return !o.resource.Empty() }

// runs reports whether the object is a hook that runs to an end, once for each revision.
func (o *outline) runs() bool { return o.turn.IsHook() && (o.written.IsJob() || o.written.IsPod()) }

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

// revision is the content of an assignment, ready to apply.
type revision struct {
	content *statev1.Content
	// objects is in the order in which they are applied.
	objects []*object
	// values is nil if placeholders are left as they are.
	values  manifest.Values
	secrets []*statev1.Blob
}

// readRevision identifies the objects of some content. Those that are among known are not read again.
func (a *Applier) readRevision(hold *agentv1.Hold, content *statev1.Content, known []*object) (r revision, err error) {
	if r.content, r.secrets = content, content.GetSecrets(); hold.GetSubstitute() {
		if r.values, err = valuesOf(hold, r.secrets); err != nil {
			return r, err
		}
	}
	byDigest := make(map[string]outline, len(known))
	for _, o := range known {
		if !o.templated {
			byDigest[string(o.digest)] = o.outline
		}
	}
	whole := sha256.New()
	for _, blob := range content.GetBlobs() {
		read, ok := byDigest[string(blob.GetDigest())]
		if !ok {
			if read, err = r.outline(blob, a.self); err != nil {
				return r, err
			}
		}
		whole.Write(read.digest)
		r.objects = append(r.objects, &object{outline: read, version: read.digest})
	}
	for _, o := range r.objects {
		if o.runs() {
			o.version = shortDigest(whole.Sum(slices.Clone(o.digest)))
		}
	}
	slices.SortStableFunc(r.objects, func(a, b *object) int { return cmp.Or(a.turn.Compare(b.turn), a.written.Compare(b.written)) })
	return r, nil
}

func shortDigest(data []byte) []byte {
	sum := sha256.Sum256(data)
	return sum[:16]
}

func valuesOf(hold *agentv1.Hold, secrets []*statev1.Blob) (manifest.Values, error) {
	values := manifest.Values{}
	maps.Copy(values, hold.GetValues())
	for path, digest := range hold.GetSecrets() {
		at := slices.IndexFunc(secrets, func(blob *statev1.Blob) bool { return bytes.Equal(blob.GetDigest(), digest) })
		if at < 0 {
			return nil, fmt.Errorf("the value of %s is missing", path)
		}
		value, err := compress.Decode(secrets[at].GetData())
		if err != nil {
			return nil, err
		}
		values[path] = manifest.Text(string(value))
	}
	return values, nil
}

// errUnfit marks a revision that cannot be applied with this cluster's values.
var errUnfit = errors.New("with this cluster's values")

func (r revision) outline(blob *statev1.Blob, self manifest.Key) (o outline, _ error) {
	data, err := compress.Decode(blob.GetData())
	if err != nil {
		return o, err
	}
	o = outline{blob: blob, digest: blob.GetDigest(), templated: bytes.Contains(data, []byte(manifest.Marker))}
	if o.templated && r.values != nil {
		if data, err = r.substitute(data); err != nil {
			return o, fmt.Errorf("%w, %w", errUnfit, err)
		}
		o.digest = shortDigest(data)
	}
	var head struct {
		metav1.TypeMeta
		Metadata struct {
			Name, Namespace string
			Annotations     map[string]string
		}
		Spec struct {
			Replicas *int64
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
		return o, errors.New("an object is not valid JSON")
	}
	o.gvk, o.replicas = head.GroupVersionKind(), head.Spec.Replicas
	o.written = manifest.Key{Group: o.gvk.Group, Kind: o.gvk.Kind, Namespace: head.Metadata.Namespace, Name: head.Metadata.Name}
	if o.gvk == agentImageKind {
		o.image, o.gvk, o.written, o.replicas = readAgentImage(data), daemonSets.GroupVersion().WithKind(self.Kind), self, nil
	}
	o.turn = manifest.TurnOf(o.written, head.Metadata.Annotations)
	for _, version := range head.Spec.Versions {
		if o.written.IsCRD() && version.Served {
			o.defines = append(o.defines, schema.GroupVersionKind{Group: head.Spec.Group, Version: version.Name, Kind: head.Spec.Names.Kind})
		}
	}
	if job := (struct{ Spec json.RawMessage }{}); o.written.IsJob() && json.Unmarshal(data, &job) == nil {
		o.spec = shortDigest(job.Spec)
	}
	return o, nil
}

// substitute returns an object's JSON with its values, once it has checked that it still has a name.
func (r revision) substitute(data []byte) ([]byte, error) {
	fields, err := manifest.Decode(data)
	if err != nil {
		return nil, err
	}
	u := unstructured.Unstructured{Object: fields}
	key, namespaced := manifest.Key{Kind: u.GetKind(), Namespace: u.GetNamespace(), Name: u.GetName()}, u.GetNamespace() != ""
	if err := manifest.Substitute(fields, r.values); err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	if namespaced && u.GetNamespace() == "" {
		return nil, fmt.Errorf("%s: its namespace is empty", key)
	}
	if u.GetAPIVersion() == "v1" && u.GetKind() == "Secret" {
		_ = manifest.FoldStringData(fields) // JSON would spoil a value that is not text. If this fails, so does the write.
	}
	rendered, err := manifest.NewObject(fields, "")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	return rendered.JSON, nil
}

// desired returns an object as its manifest has it on this cluster.
func (r revision) desired(o *object) (map[string]any, error) {
	data, err := compress.Decode(o.blob.GetData())
	if err == nil && o.templated && r.values != nil {
		data, err = r.substitute(data)
	}
	if err != nil {
		return nil, err
	}
	fields, err := manifest.Decode(data)
	if err == nil && o.key.IsSecret() {
		err = manifest.FoldStringData(fields)
	}
	if err != nil {
		return nil, err
	}
	(&unstructured.Unstructured{Object: fields}).SetNamespace(o.key.Namespace)
	return fields, nil
}
