package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
)

const (
	// fieldManager is the same for every distribution, so that an object can change hands whole.
	fieldManager = "towline"
	// managedLabel narrows the agent's watches. It never gets an object pruned: only the inventory does.
	managedLabel = "towline.io/managed"
	// requestTimeout leaves room for admission webhooks, which may take 30 seconds.
	requestTimeout = time.Minute
	// maxConflicts is how often a write is tried again at once, when the object changes under it.
	maxConflicts = 5
)

var namespaces = schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}

func (p *pass) client(resource schema.GroupVersionResource, key manifest.Key) dynamic.ResourceInterface {
	return p.applier.Dynamic.Resource(resource).Namespace(key.Namespace)
}

// managerOf returns an object's field manager. An AgentImage must not drop the fields that a distribution once gave the agent's workload.
func (p *pass) managerOf(o *object) string {
	if o.image != nil {
		return fieldManager + "/agent-image"
	} else if o.key.IsNamespace() {
		return p.namespaceManager()
	}
	return fieldManager
}

// namespaceManager lets distributions share Namespaces, each with its own fields.
func (p *pass) namespaceManager() string { return fieldManager + "/" + p.name }

// mark gives an object the label that watches go by.
func mark(fields map[string]any) {
	u := unstructured.Unstructured{Object: fields}
	u.SetLabels(labels.Merge(u.GetLabels(), labels.Set{managedLabel: "true"}))
}

// receipt is what a write that went through leaves in the inventory.
type receipt struct {
	uid     types.UID
	fields  []byte
	yielded bool
}

// write applies objects that are in the stored inventory.
func (p *pass) write(ctx context.Context, objects []*object) {
	receipts := make([]receipt, len(objects))
	inParallel(objects, func(i int, o *object) { receipts[i], o.problem = p.writeObject(ctx, o) })
	p.applier.worked.Raise()
	for i, o := range objects {
		if o.problem != nil {
			continue
		}
		if o.drift != nil {
			p.log.Info("repaired drift", "object", o.key.String(), "drift", o.drift.message)
			p.applier.noteRepair(&agentv1.Repair{
				Distribution: p.name, Object: objectStatus(o.key, o.gvk.Version, towlinev1.ObjectState_OBJECT_STATE_DRIFTED, "", o.drift.message),
			})
		}
		o.drift, o.examined, o.found = nil, 0, false
		entry, r := p.inventory[o.key], receipts[i]
		before := proto.CloneOf(entry)
		entry.Version, entry.Uid, entry.Applied, entry.Outcome = o.gvk.Version, string(r.uid), o.version, statev1.Outcome_OUTCOME_UNSPECIFIED
		entry.Fields, entry.Yielded, entry.Spec, entry.Replicas = r.fields, r.yielded, o.spec, *cmp.Or(o.replicas, new(int64))
		entry.Ignored = p.ignored(o)
		entry.Borrowed = entry.GetBorrowed() && o.key.IsNamespace() && !p.assignment.GetHold().GetAdopt()
		p.applier.owners.setBorrowed(o.key, false)
		p.unsaved = p.unsaved || !proto.Equal(before, entry)
	}
}

func (p *pass) writeObject(ctx context.Context, o *object) (r receipt, _ *problem) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if entry := p.inventory[o.key]; o.runs() && entry.GetUid() != "" && p.written(o) == nil {
		return r, p.clearAway(ctx, o) // What is there ran for an earlier revision.
	}
	want, obstacle := p.manifestOf(ctx, o)
	if obstacle != nil {
		return r, obstacle
	}
	var err error
	for tries := 0; tries == 0 || apierrors.IsConflict(err) && tries < maxConflicts; tries++ {
		r, err = p.applyObject(ctx, o, runtime.DeepCopyJSON(want))
	}
	if fields := immutableFields(err); fields != nil {
		return r, p.recreate(ctx, o, want, fields)
	}
	if apierrors.IsNotFound(err) && !isMissingNamespace(err) {
		p.applier.kinds.forget(o.gvk.GroupVersion()) // Its CRD is gone.
		o.resource = schema.GroupVersionResource{}
	}
	if err != nil {
		return r, classify(o.key, err)
	}
	return r, nil
}

// manifestOf returns what to write for an object.
func (p *pass) manifestOf(ctx context.Context, o *object) (map[string]any, *problem) {
	if o.image != nil {
		return p.upgradeOf(ctx, o)
	}
	want, err := p.desired(o)
	if err != nil {
		return nil, refusal("Invalid", err.Error())
	}
	return want, nil
}

// mayYield reports whether a write could undo what another writer is allowed to have done.
func (p *pass) mayYield(o *object) bool {
	entry := p.inventory[o.key]
	if entry.GetUid() == "" {
		return o.found
	}
	seen, _ := p.applier.live.get(o.key)
	return o.replicas != nil || entry.GetYielded() || len(p.ignored(o)) > 0 || !seen.holds(p.managerOf(o), entry.GetFields())
}

func (p *pass) applyObject(ctx context.Context, o *object, want map[string]any) (r receipt, err error) {
	var live *unstructured.Unstructured
	if p.mayYield(o) {
		if live, err = p.readObject(ctx, o); err != nil {
			return r, err
		}
	}
	if live != nil {
		toScalers, err := p.leavesScaling(ctx, o, live)
		if err != nil {
			return r, err
		}
		if r.yielded = p.yield(o, want, live, toScalers); r.yielded || o.replicas != nil {
			(&unstructured.Unstructured{Object: want}).SetResourceVersion(live.GetResourceVersion())
		}
	}
	mark(want)
	live, err = p.apply(ctx, o, want)
	if namespace := p.assignment.GetHold().GetNamespace(); namespace != "" && namespace == o.key.Namespace && isMissingNamespace(err) {
		if err = p.createNamespace(ctx, namespace); err == nil {
			live, err = p.apply(ctx, o, want)
		}
	}
	if err == nil && p.inventory[o.key].GetBorrowed() && p.assignment.GetHold().GetAdopt() && !o.key.IsNamespace() && o.image == nil {
		live, err = p.takeOver(ctx, o, live, want)
	}
	if err != nil {
		return r, err
	}
	r.uid, r.fields = live.GetUID(), appliedFields(live, p.managerOf(o))
	return r, nil
}

func (p *pass) apply(ctx context.Context, o *object, want map[string]any) (*unstructured.Unstructured, error) {
	body, err := json.Marshal(want)
	if err != nil {
		return nil, err
	}
	return p.patch(ctx, o, types.ApplyPatchType, body)
}

func (p *pass) patch(ctx context.Context, o *object, kind types.PatchType, body []byte) (*unstructured.Unstructured, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	options := metav1.PatchOptions{FieldManager: p.managerOf(o), FieldValidation: metav1.FieldValidationStrict}
	if kind == types.ApplyPatchType {
		options.Force = new(true)
	}
	live, err := p.client(o.resource, o.key).Patch(ctx, o.key.Name, kind, body, options)
	if err == nil {
		p.applier.live.put(o.key, live, false)
	}
	return live, err
}

// createNamespace makes a distribution's default namespace. It is in no inventory, so it stays.
func (p *pass) createNamespace(ctx context.Context, name string) error {
	namespace := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]any{"name": name}}}
	if _, err := p.applier.Dynamic.Resource(namespaces).Create(ctx, namespace, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}
