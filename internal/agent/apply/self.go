package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	sigsjson "sigs.k8s.io/json"

	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/manifest"
)

// These say what the agent was installed with, what it was last assigned, and what its last tag came to. If
// it has another image than it was assigned, somebody has installed it again.
const (
	installedAnnotation = "towline.io/installed-image"
	assignedAnnotation  = "towline.io/assigned-image"
	taggedAnnotation    = "towline.io/tagged-image"
)

var (
	agentImageKind = schema.FromAPIVersionAndKind(install.AgentImageAPIVersion, install.AgentImageKind)
	daemonSets     = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "daemonsets"}
)

// findSelf returns the key of the workload that runs the agent, if any does.
func findSelf(ctx context.Context, client dynamic.Interface, namespace string) (manifest.Key, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	self := manifest.Key{Group: daemonSets.Group, Kind: "DaemonSet", Namespace: namespace, Name: install.AgentName}
	_, err := client.Resource(daemonSets).Namespace(namespace).Get(ctx, self.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		self.Kind, err = "Deployment", nil
	}
	return self, err
}

// agentImage is an AgentImage, which stands for one field of the agent's own workload.
type agentImage struct {
	install.ImageSpec
	flaw error
}

func readAgentImage(data []byte) *agentImage {
	var (
		object struct{ Spec json.RawMessage }
		image  agentImage
	)
	if image.flaw = json.Unmarshal(data, &object); object.Spec != nil {
		unknown, err := sigsjson.UnmarshalStrict(object.Spec, &image.ImageSpec)
		image.flaw = errors.Join(append(unknown, err, image.Check())...)
	} else {
		image.flaw = errors.New("it is missing; give an image or a tag, or {} for the image that was installed")
	}
	return &image
}

var noWorkload = refusal("NotInstalled", "the agent does not run from a Deployment or DaemonSet of that name, so it cannot change its own image; "+
	"upgrade it by hand, and leave the cluster out with the label "+install.UpgradesLabel+"=off")

// manifest returns all that is to be applied to the workload, whose other fields stay their owners'.
func (image *agentImage) manifest(live *unstructured.Unstructured) map[string]any {
	notes := live.GetAnnotations()
	past := install.ImagePast{Running: imageOf(live.Object), Tagged: notes[taggedAnnotation]}
	if past.Installed = past.Running; past.Running == notes[assignedAnnotation] {
		past.Installed = cmp.Or(notes[installedAnnotation], past.Running)
	}
	wanted := image.Resolve(past)
	if image.Tag != "" {
		past.Tagged = wanted
	}
	return map[string]any{
		"apiVersion": live.GetAPIVersion(), "kind": live.GetKind(),
		"metadata": map[string]any{
			"name": live.GetName(), "namespace": live.GetNamespace(), "annotations": map[string]any{installedAnnotation: past.Installed, assignedAnnotation: wanted, taggedAnnotation: past.Tagged},
		},
		"spec": map[string]any{"template": map[string]any{"spec": map[string]any{"containers": []any{map[string]any{"name": install.AgentContainer, "image": wanted}}}}},
	}
}

func imageOf(workload map[string]any) string {
	image, _ := agentContainer(workload)["image"].(string)
	return image
}

// agentContainer returns the agent's container in a workload or a pod, and not a copy.
func agentContainer(object map[string]any) map[string]any {
	list, isWorkload, _ := unstructured.NestedFieldNoCopy(object, "spec", "template", "spec", "containers")
	if !isWorkload {
		list, _, _ = unstructured.NestedFieldNoCopy(object, "spec", "containers")
	}
	containers, _ := list.([]any)
	for _, c := range containers {
		if fields, _ := c.(map[string]any); fields["name"] == install.AgentContainer {
			return fields
		}
	}
	return nil
}

// upgradeOf returns what to apply for an AgentImage, once that cannot displace the agent that works with a broken one.
func (p *pass) upgradeOf(ctx context.Context, o *object) (map[string]any, *problem) {
	live, err := p.readObject(ctx, o)
	switch {
	case o.image.flaw != nil:
		return nil, refusal("Invalid", "the AgentImage's spec: "+o.image.flaw.Error())
	case err != nil:
		return nil, classify(o.key, err)
	case live == nil || agentContainer(live.Object) == nil:
		return nil, noWorkload
	}
	want := o.image.manifest(live)
	if imageOf(want) == imageOf(live.Object) {
		return want, nil
	}
	if agentContainer(live.Object)["readinessProbe"] == nil || !surges(live) {
		return nil, refusal("Unsafe", "it would stop the agent that works before the new one has reached the hub; "+
			"give it back its readiness probe, and a rolling update with maxUnavailable 0")
	}
	return want, p.audition(ctx, live, imageOf(want))
}

// surges reports whether a workload stops an old pod only for a new one that is ready.
func surges(workload *unstructured.Unstructured) bool {
	strategy := map[string]string{"Deployment": "strategy", "DaemonSet": "updateStrategy"}[workload.GetKind()]
	limit, _, _ := unstructured.NestedFieldNoCopy(workload.Object, "spec", strategy, "rollingUpdate", "maxUnavailable")
	return limit == int64(0) || limit == "0%"
}
