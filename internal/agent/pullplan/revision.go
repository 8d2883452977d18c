// Package pullplan has the rules of a pre-pull: which node needs which image, the pod that fetches it,
// what that pod's status means, and when to try again or to fail. It is pure. Package prepull acts on it.
package pullplan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
)

// DefaultAccount is the ServiceAccount of a pod that names none.
const DefaultAccount = "default"

// Revision is what a pre-pull needs to know of an assignment. It does not change once it is read.
type Revision struct {
	Assignment *agentv1.Assignment
	Workloads  []*Workload

	// accounts and secrets have the revision's own ServiceAccounts and pull secrets.
	accounts map[types.NamespacedName]*corev1.ServiceAccount
	secrets  map[types.NamespacedName]*corev1.Secret
	// running has the images of the revision that the cluster has now.
	running sets.Set[string]
	// alwaysPulled has the images for which a node asks the registry whenever a container starts.
	alwaysPulled sets.Set[string]
}

// IsTeams reports whether the revision is that of a team's distribution.
func (r *Revision) IsTeams() bool {
	return protocol.Namespaces(r.Assignment.GetNamespaces()).Confined()
}

// Workload is one pod spec of a revision.
type Workload struct {
	Namespace string
	Spec      corev1.PodSpec

	images []string
	// isDaemon says that its pods get the tolerations of a DaemonSet.
	isDaemon bool
	// optional says that the revision may start none of its pods, and so does not fail over its images.
	optional bool
}

// Account returns the name of the ServiceAccount that its pods run as.
func (w *Workload) Account() types.NamespacedName {
	name := cmp.Or(w.Spec.ServiceAccountName, w.Spec.DeprecatedServiceAccount, DefaultAccount)
	return types.NamespacedName{Namespace: w.Namespace, Name: name}
}

// Read finds the workloads of the next assignment, and their credentials. current is what the cluster has now.
func Read(next, current decide.Current) (*Revision, error) {
	running, err := read(current)
	if err != nil {
		return nil, err
	}
	r, err := read(next)
	if err != nil {
		return nil, err
	}
	for _, w := range running.Workloads {
		r.running.Insert(w.images...)
	}
	return r, nil
}

func read(from decide.Current) (*Revision, error) {
	r := &Revision{
		Assignment:   from.Assignment,
		accounts:     map[types.NamespacedName]*corev1.ServiceAccount{},
		secrets:      map[types.NamespacedName]*corev1.Secret{},
		running:      sets.New[string](),
		alwaysPulled: sets.New[string](),
	}
	for _, o := range slices.Concat(from.Revision.Hooks, from.Revision.Objects) {
		key := o.KeyIn(from.Assignment.GetHold(), true)
		// The agent tries its own new image in a pod anyway.
		if o.IsAgentImage() || key.IsCRD() || decide.OutOfReach(from.Namespaces(), o, key) != nil {
			continue
		}
		fields, err := from.Revision.Manifest(o, key)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", key, err)
		}
		r.add(o, key, fields)
	}
	return r, nil
}

// add leaves out an object that is not valid. The cluster says what is wrong with it, once it is applied.
func (r *Revision) add(o *decide.Object, key manifest.Key, fields map[string]any) {
	name := types.NamespacedName{Namespace: key.Namespace, Name: key.Name}
	switch {
	case key.IsSecret():
		if secret := new(corev1.Secret); convert(fields, secret) && isPullSecret(secret) {
			r.secrets[name] = secret
		}
	case key.Group == "" && key.Kind == "ServiceAccount":
		if account := new(corev1.ServiceAccount); convert(fields, account) {
			r.accounts[name] = account
		}
	default:
		for _, spec := range manifest.PodSpecs(fields) {
			r.addWorkload(key, spec, !startsPods(o, fields, spec))
		}
	}
}

func (r *Revision) addWorkload(key manifest.Key, spec manifest.PodSpec, optional bool) {
	w := &Workload{Namespace: key.Namespace, isDaemon: key.Kind == "DaemonSet", optional: optional}
	if !convert(spec.Spec, &w.Spec) {
		return
	}
	for _, image := range spec.Images() {
		isPattern := spec.Custom && !looksLikeReference(image.Image)
		if isPattern || image.PullPolicy == string(corev1.PullNever) {
			continue
		}
		if isAlwaysPulled(image) {
			r.alwaysPulled.Insert(image.Image)
		}
		w.images = append(w.images, image.Image)
	}
	if len(w.images) > 0 {
		r.Workloads = append(r.Workloads, w)
	}
}

// startsPods reports whether applying an object is sure to lead to pods of one of its specs.
func startsPods(o *decide.Object, fields map[string]any, spec manifest.PodSpec) bool {
	suspended, _, _ := unstructured.NestedBool(fields, "spec", "suspend")
	switch {
	case suspended, o.GVK.Kind == "PodTemplate", o.Replicas != nil && *o.Replicas == 0:
		return false
	case o.Hook != nil:
		events := []manifest.HookEvent{manifest.PreInstall, manifest.PostInstall, manifest.PreUpgrade, manifest.PostUpgrade}
		return slices.ContainsFunc(events, o.Hook.RunsAt)
	case spec.Custom:
		labels, _, _ := unstructured.NestedFieldNoCopy(spec.Template, "metadata", "labels")
		return labels != nil // Without them it may be a policy's patch.
	}
	return true
}

func isPullSecret(secret *corev1.Secret) bool {
	return secret.Type == corev1.SecretTypeDockerConfigJson || secret.Type == corev1.SecretTypeDockercfg
}

// convert fills a typed object from some fields, and reports whether they fit it.
func convert(fields map[string]any, typed any) bool {
	data, err := json.Marshal(fields)
	return err == nil && json.Unmarshal(data, typed) == nil
}
