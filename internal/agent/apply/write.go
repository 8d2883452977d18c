package apply

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/csaupgrade"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/compress"
	"github.com/towline-io/towline/internal/manifest"
)

const (
	// fieldManager is the same for every distribution, so that an object can change hands whole.
	fieldManager = "towline"
	// managedLabel only narrows the agent's watches. The inventory alone says who owns what.
	managedLabel = "towline.io/managed"

	// requestTimeout leaves room for admission webhooks, which may take 30 seconds.
	requestTimeout = time.Minute
)

var (
	namespaces = schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
	// kubectlManagers own the fields of an object that was made with kubectl.
	kubectlManagers = sets.New("kubectl-client-side-apply", "kubectl-create", "before-first-apply")
)

func (p *pass) client(resource schema.GroupVersionResource, key manifest.Key) dynamic.ResourceInterface {
	return p.applier.Dynamic.Resource(resource).Namespace(key.Namespace)
}

// read returns an object as it is in the cluster, or nil if it is not there.
func (p *pass) read(ctx context.Context, resource schema.GroupVersionResource, key manifest.Key) (*unstructured.Unstructured, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	live, err := p.client(resource, key).Get(ctx, key.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		p.applier.live.missing(key)
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p.applier.live.put(key, live, false)
	return live, nil
}

// writtenByTowline reports whether any distribution has ever applied an object.
func writtenByTowline(live *unstructured.Unstructured) bool {
	return slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == fieldManager || strings.HasPrefix(entry.Manager, fieldManager+"/")
	})
}

// admit puts in the inventory the objects that have never been written and may be, and returns
// those of work that are then in it.
func (p *pass) admit(ctx context.Context, work []*object) []*object {
	var (
		fresh     []*object
		inherited = map[*object]bool{}
	)
	for _, o := range work {
		// An object that is gone comes back under another UID, which a crash must not leave unrecorded.
		if seen, _ := p.applier.live.get(o.key); seen.gone && p.inventory[o.key].GetUid() != "" {
			p.inventory[o.key].Uid, p.inventory[o.key].Applied = "", nil
			p.unsaved, p.unsafe = true, true
		}
		if o.problem = nil; p.inventory[o.key].GetUid() != "" {
			continue
		}
		if from, ok := p.applier.owners.claim(p.holding, o.key); ok {
			fresh, inherited[o] = append(fresh, o), from != "" || p.inventory[o.key] != nil
		} else {
			o.problem = refusal("OwnedByOther", "it belongs to the distribution "+from+"; remove it from one of the two")
		}
	}

	inParallel(fresh, func(_ int, o *object) {
		live, err := p.read(ctx, o.resource, o.key)
		switch {
		case err != nil:
			o.problem = classify(o.key, err)
		case live == nil || p.assignment.GetHold().GetAdopt() || o.key.IsNamespace():
		case writtenByTowline(live) && (inherited[o] || o.key.Kept(live.GetAnnotations())):
			// It is what this or another distribution handed on, or kept when it left.
		default:
			o.problem = refusal(reasonExists, "it exists already, and no distribution owns it; delete it, or apply with --adopt to take it over")
		}
	})

	for _, o := range fresh {
		switch owned := p.inventory[o.key] != nil; {
		case !owned && (o.problem == nil || inherited[o] && o.problem.reason != reasonExists):
			p.own(&statev1.Entry{Group: o.key.Group, Version: o.gvk.Version, Kind: o.key.Kind, Namespace: o.key.Namespace, Name: o.key.Name})
			p.unsaved, p.unsafe = true, true
		case o.problem != nil && (!owned || o.problem.reason == reasonExists):
			p.disown(o.key)
		}
	}
	return slices.DeleteFunc(work, func(o *object) bool { return o.problem != nil })
}

// write applies objects that are in the stored inventory.
func (p *pass) write(ctx context.Context, objects []*object) {
	uids := make([]types.UID, len(objects))
	inParallel(objects, func(i int, o *object) { uids[i], o.problem = p.writeObject(ctx, o) })
	for i, o := range objects {
		if o.problem != nil {
			continue
		}
		entry := p.inventory[o.key]
		entry.Version, entry.Uid, entry.Applied = o.gvk.Version, string(uids[i]), o.blob.GetDigest()
		entry.Outcome, p.unsaved = statev1.Outcome_OUTCOME_UNSPECIFIED, true
	}
}

func (p *pass) writeObject(ctx context.Context, o *object) (types.UID, *problem) {
	body, err := o.body()
	if err != nil {
		return "", refusal("Invalid", err.Error())
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	options := metav1.PatchOptions{FieldManager: fieldManager, Force: new(true), FieldValidation: metav1.FieldValidationStrict}
	if o.key.IsNamespace() {
		options.FieldManager += "/" + p.name // Distributions share a Namespace, each with its own fields.
	}
	client := p.client(o.resource, o.key)
	live, err := client.Patch(ctx, o.key.Name, types.ApplyPatchType, body, options)
	if namespace := p.assignment.GetHold().GetNamespace(); namespace != "" && namespace == o.key.Namespace && isMissingNamespace(err) {
		if err = p.createNamespace(ctx, namespace); err == nil {
			live, err = client.Patch(ctx, o.key.Name, types.ApplyPatchType, body, options)
		}
	}
	if err == nil && p.inventory[o.key].GetUid() == "" && !o.key.IsNamespace() {
		live, err = takeKubectlFields(ctx, client, live, body, options)
	}
	if apierrors.IsNotFound(err) && !isMissingNamespace(err) {
		p.applier.kinds.forget(o.gvk.GroupVersion()) // Its CRD is gone.
		o.resource = schema.GroupVersionResource{}
	}
	if err != nil {
		return "", classify(o.key, err)
	}
	p.applier.live.put(o.key, live, false)
	return live.GetUID(), nil
}

// takeKubectlFields makes the fields that kubectl set on an adopted object Towline's, and applies
// again. Otherwise kubectl would hold on to every field that a later revision drops.
func takeKubectlFields(ctx context.Context, client dynamic.ResourceInterface, live *unstructured.Unstructured, body []byte, options metav1.PatchOptions) (*unstructured.Unstructured, error) {
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, kubectlManagers, fieldManager)
	if err != nil || patch == nil {
		return live, err
	}
	if _, err := client.Patch(ctx, live.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{}); err != nil {
		return nil, err
	}
	return client.Patch(ctx, live.GetName(), types.ApplyPatchType, body, options)
}

// createNamespace makes a distribution's default namespace. It is in no inventory, so it stays.
func (p *pass) createNamespace(ctx context.Context, name string) error {
	namespace := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]any{"name": name}}}
	if _, err := p.applier.Dynamic.Resource(namespaces).Create(ctx, namespace, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

// body returns what is sent to the API server for an object.
func (o *object) body() ([]byte, error) {
	data, err := compress.Decode(o.blob.GetData())
	if err != nil {
		return nil, err
	}
	var u unstructured.Unstructured
	if kjson.Unmarshal(data, &u.Object) != nil {
		return nil, errors.New("it is not valid JSON")
	}
	if o.key.IsSecret() {
		if err := manifest.FoldStringData(u.Object); err != nil {
			return nil, err
		}
	}
	labels := u.GetLabels()
	if labels == nil {
		labels = map[string]string{}
	}
	labels[managedLabel] = "true"
	u.SetLabels(labels)
	u.SetNamespace(o.key.Namespace)
	return kjson.Marshal(u.Object)
}
