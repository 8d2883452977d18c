package apply

import (
	"context"
	"errors"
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

// namespaceManager is the field manager for Namespaces, which distributions share, each with its own fields.
func (p *pass) namespaceManager() string { return fieldManager + "/" + p.name }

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
		entry.Borrowed = entry.GetBorrowed() && o.key.IsNamespace() && !p.assignment.GetHold().GetAdopt()
		p.applier.owners.setBorrowed(o.key, false)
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
		options.FieldManager = p.namespaceManager()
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
