package decide

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol/compress"
)

var agentImageKind = schema.FromAPIVersionAndKind(install.AgentImageAPIVersion, install.AgentImageKind)

// Object is one object of a revision. Its body stays compressed, except while it is looked at.
type Object struct {
	Blob *statev1.Blob
	GVK  schema.GroupVersionKind
	// ManifestKey has the namespace as the manifest gives it.
	ManifestKey manifest.Key
	// Step is when it is applied.
	Step manifest.Step
	// Version names the object as it is to be applied: with its values, and if it runs to an end, its revision.
	Version []byte

	// Defines is the kinds that a CRD adds, one for each version.
	Defines []schema.GroupVersionKind
	// JobSpec is a digest of a Job's spec.
	JobSpec []byte
	// Replicas is spec.replicas, if the manifest has it.
	Replicas *int64
	// Scales is the workload that an autoscaler scales, if the object is one.
	Scales *ScaleTarget
	// AgentImage is the JSON of an AgentImage. GVK and ManifestKey are then those of the agent's own workload.
	AgentImage []byte

	// Release is the Helm release that the object belongs to, if it is a chart's.
	Release string
	// Shared says that other distributions may bring it too, and HasGenerated that it has generated fields.
	Shared, HasGenerated bool
	// Hook is set if it is a chart's hook. helmHook says that Helm would take it for one.
	Hook     *manifest.ChartHook
	helmHook bool

	// restartsFor has the Secrets and ConfigMaps that a workload with towline.io/restart-on-change uses.
	restartsFor []manifest.Key
	// digest is the blob's, or if it has placeholders, that of what they make of it.
	digest    []byte
	templated bool
}

// ScaleTarget is the spec.scaleTargetRef of a HorizontalPodAutoscaler, or of a custom kind that follows it.
type ScaleTarget struct{ Kind, Name string }

// IsAgentImage reports whether the object stands for the image of the agent's own workload.
func (o *Object) IsAgentImage() bool { return o.AgentImage != nil }

// RunsToEnd reports whether the object is a hook that runs to an end, once for each revision.
func (o *Object) RunsToEnd() bool {
	return o.Step.IsHook() && (o.ManifestKey.IsJob() || o.ManifestKey.IsPod())
}

// KeyIn returns the key that the object has under a hold, if its kind is namespaced or if it is not.
func (o *Object) KeyIn(hold *agentv1.Hold, namespaced bool) manifest.Key {
	key := o.ManifestKey
	key.Namespace = ""
	if namespaced {
		key.Namespace = cmp.Or(o.ManifestKey.Namespace, hold.GetNamespace(), metav1.NamespaceDefault)
	}
	return key
}

// header is the part of a manifest that an Object is made from.
type header struct {
	metav1.TypeMeta
	Metadata struct {
		Name, Namespace string
		Annotations     map[string]string
	}
	Spec struct {
		Replicas       *int64
		ScaleTargetRef *ScaleTarget
		Group          string
		Names          struct{ Kind string }
		Versions       []struct {
			Name   string
			Served bool
		}
	}
}

func readHeader(data []byte) (header, error) {
	var h header
	err := json.Unmarshal(data, &h)
	// Other kinds have fields of these names with other types, which are skipped.
	var mismatch *json.UnmarshalTypeError
	if err != nil && !errors.As(err, &mismatch) {
		return h, errors.New("an object is not valid JSON")
	}
	return h, nil
}

// servedKinds returns the kinds that the header of a CRD defines.
func (h header) servedKinds() []schema.GroupVersionKind {
	var kinds []schema.GroupVersionKind
	for _, version := range h.Spec.Versions {
		if version.Served {
			kinds = append(kinds, schema.GroupVersionKind{Group: h.Spec.Group, Version: version.Name, Kind: h.Spec.Names.Kind})
		}
	}
	return kinds
}

// readObject identifies the object in a blob. It leaves its Version unset.
func readObject(blob *statev1.Blob, values manifest.Values, agentWorkload manifest.Key) (*Object, error) {
	data, err := compress.Decode(blob.GetData())
	if err != nil {
		return nil, err
	}
	o := &Object{Blob: blob, digest: blob.GetDigest(), templated: bytes.Contains(data, []byte(manifest.Marker))}
	if o.templated && values != nil {
		data, err = substitute(data, values)
		if err != nil {
			return nil, fmt.Errorf("%w, %w", errUnfit, err)
		}
		o.digest = shortDigest(data)
	}
	h, err := readHeader(data)
	if err != nil {
		return nil, err
	}

	o.GVK = h.GroupVersionKind()
	o.ManifestKey = manifest.Key{Group: o.GVK.Group, Kind: o.GVK.Kind, Namespace: h.Metadata.Namespace, Name: h.Metadata.Name}
	o.Replicas = h.Spec.Replicas
	o.Scales = h.Spec.ScaleTargetRef
	o.Release = h.Metadata.Annotations[manifest.ReleaseAnnotation]
	o.Hook = manifest.ChartHookOf(h.Metadata.Annotations)
	o.helmHook = h.Metadata.Annotations[helmHookAnnotation] != ""
	o.Shared = h.Metadata.Annotations[manifest.SharedAnnotation] == "true"
	o.HasGenerated = len(manifest.GeneratedPointers(h.Metadata.Annotations)) > 0
	switch {
	case o.GVK == agentImageKind:
		o.AgentImage = data
		o.GVK = schema.GroupVersionKind{Group: "apps", Version: "v1", Kind: agentWorkload.Kind}
		o.ManifestKey = agentWorkload
		o.Replicas = nil
	case o.ManifestKey.IsCRD():
		o.Defines = h.servedKinds()
	case o.ManifestKey.IsJob():
		o.JobSpec = specDigest(data)
	case o.ManifestKey.IsRestartable() && h.Metadata.Annotations[manifest.RestartOnChangeAnnotation] == "true":
		workload, err := manifest.Decode(data)
		if err != nil {
			return nil, err
		}
		o.restartsFor = configsUsedBy(workload)
	}
	o.Step = manifest.StepOf(o.ManifestKey, h.Metadata.Annotations)
	return o, nil
}

func specDigest(data []byte) []byte {
	var object struct{ Spec json.RawMessage }
	if json.Unmarshal(data, &object) != nil {
		return nil
	}
	return shortDigest(object.Spec)
}

func shortDigest(data []byte) []byte {
	sum := sha256.Sum256(data)
	return sum[:16]
}
