package decide

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol/compress"
)

// errUnfit marks a revision that cannot be applied with this cluster's values.
var errUnfit = errors.New("with this cluster's values")

// Revision is the content of an assignment, ready to apply.
type Revision struct {
	Content *statev1.Content
	// Objects is in the order in which they are applied.
	Objects []*Object
	// Hooks has the charts' hooks, in the order in which they run.
	Hooks []*Object
	// values is nil if placeholders are left as they are.
	values manifest.Values
}

// ReadRevision identifies and orders the objects of some content. It does not decode again those that the previous
// revision has. agentWorkload is the key of the workload that runs the agent.
func ReadRevision(hold *agentv1.Hold, content *statev1.Content, previous Revision, agentWorkload manifest.Key) (Revision, error) {
	values, err := valuesOf(hold, content.GetSecrets())
	if err != nil {
		return Revision{}, err
	}
	known := previous.plainObjects()
	objects, err := readObjects(content.GetBlobs(), known, values, agentWorkload)
	if err != nil {
		return Revision{}, err
	}
	hooks, err := readObjects(content.GetHooks(), known, values, agentWorkload)
	if err != nil {
		return Revision{}, err
	}
	if slices.ContainsFunc(hooks, func(o *Object) bool { return o.Hook == nil }) {
		return Revision{}, errors.New("a hook has no events")
	}
	slices.SortStableFunc(hooks, func(a, b *Object) int { return a.Hook.Compare(b.Hook) })
	setVersions(objects)
	slices.SortStableFunc(objects, func(a, b *Object) int {
		return cmp.Or(a.Step.Compare(b.Step), a.ManifestKey.Compare(b.ManifestKey))
	})
	return Revision{Content: content, Objects: objects, Hooks: hooks, values: values}, nil
}

func readObjects(blobs []*statev1.Blob, known map[string]*Object, values manifest.Values, agentWorkload manifest.Key) ([]*Object, error) {
	objects := make([]*Object, 0, len(blobs))
	for _, blob := range blobs {
		if same := known[string(blob.GetDigest())]; same != nil {
			objects = append(objects, new(*same))
			continue
		}
		o, err := readObject(blob, values, agentWorkload)
		if err != nil {
			return nil, err
		}
		objects = append(objects, o)
	}
	return objects, nil
}

// plainObjects returns the objects that have no placeholders, by their digests.
func (r Revision) plainObjects() map[string]*Object {
	plain := make(map[string]*Object, len(r.Objects))
	for _, o := range r.Objects {
		if !o.templated {
			plain[string(o.digest)] = o
		}
	}
	return plain
}

// setVersions makes the version of a hook depend on all objects, so that it runs again when any of them changes.
func setVersions(objects []*Object) {
	whole := sha256.New()
	for _, o := range objects {
		whole.Write(o.digest)
	}
	for _, o := range objects {
		o.Version = o.digest
		if o.RunsToEnd() {
			o.Version = shortDigest(whole.Sum(slices.Clone(o.digest)))
		}
	}
}

// WithoutRunningHooks returns the revision as it is applied after a revert. A hook may need the very network that is cut.
func (r Revision) WithoutRunningHooks() Revision {
	r.Objects = slices.DeleteFunc(slices.Clone(r.Objects), (*Object).RunsToEnd)
	return r
}

// Wanted returns the objects under both of the keys that each may turn out to have. What is wanted is thus
// known without asking the cluster, so a failure to ask can never make something unwanted.
func (r Revision) Wanted(hold *agentv1.Hold) map[manifest.Key]*Object {
	wanted := make(map[manifest.Key]*Object, 2*len(r.Objects))
	for _, o := range r.Objects {
		wanted[o.KeyIn(hold, true)] = o
		wanted[o.KeyIn(hold, false)] = o
	}
	return wanted
}

// HasAutoscaler reports whether the revision has an autoscaler for a workload.
func (r Revision) HasAutoscaler(workload manifest.Key, hold *agentv1.Hold) bool {
	return slices.ContainsFunc(r.Objects, func(o *Object) bool {
		if o.Scales == nil || o.KeyIn(hold, true).Namespace != workload.Namespace {
			return false
		}
		return o.Scales.Name == workload.Name && cmp.Or(o.Scales.Kind, "Deployment") == workload.Kind
	})
}

// Manifest returns an object as it is to be on this cluster, where it has a key.
func (r Revision) Manifest(o *Object, key manifest.Key) (map[string]any, error) {
	data, err := compress.Decode(o.Blob.GetData())
	if err != nil {
		return nil, err
	}
	if o.templated && r.values != nil {
		data, err = substitute(data, r.values)
		if err != nil {
			return nil, err
		}
	}
	fields, err := manifest.Decode(data)
	if err != nil {
		return nil, err
	}
	if key.IsSecret() {
		if err := manifest.FoldStringData(fields); err != nil {
			return nil, err
		}
	}
	if key.IsRestartable() {
		dropRestartedAt(fields)
	}
	u := unstructured.Unstructured{Object: fields}
	u.SetNamespace(key.Namespace)
	return fields, nil
}

// valuesOf returns the values of a hold's placeholders, or nil if it leaves them as they are.
func valuesOf(hold *agentv1.Hold, secrets []*statev1.Blob) (manifest.Values, error) {
	if !hold.GetSubstitute() {
		return nil, nil
	}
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

// substitute returns an object's JSON with its values, once it has checked that it still has a name.
func substitute(data []byte, values manifest.Values) ([]byte, error) {
	fields, err := manifest.Decode(data)
	if err != nil {
		return nil, err
	}
	u := unstructured.Unstructured{Object: fields}
	key := manifest.Key{Kind: u.GetKind(), Namespace: u.GetNamespace(), Name: u.GetName()}
	if err := manifest.Substitute(fields, values); err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	if key.Namespace != "" && u.GetNamespace() == "" {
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
