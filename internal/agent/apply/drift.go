package apply

import (
	"context"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/text"
)

const (
	// freeRepairs is how often in a row an object is repaired at once. After that each wait is twice
	// the one before, from a second up to maxRepairWait.
	freeRepairs   = 10
	maxRepairWait = 5 * time.Minute
	// truce is how long past its wait an object must be left alone for the count to start again.
	truce = 30 * time.Second
)

// drift is how a live object differs from what was applied.
type drift struct {
	missing bool
	// rival is the manager that has changed it, if that is known.
	rival   string
	message string
}

// backoff keeps the agent from fighting at full speed with another writer.
type backoff struct {
	repairs int
	// next is when the next one may be made.
	next time.Time
}

// allow reports whether a repair may be made now, and counts it if so.
func (b *backoff) allow(now time.Time) bool {
	if now.Before(b.next) {
		return false
	}
	// A retry may come maxRetry late, which is no sign of peace.
	if now.Sub(b.next) > truce+maxRetry {
		b.repairs = 0
	}
	if b.repairs, b.next = b.repairs+1, now; b.repairs >= freeRepairs {
		b.next = now.Add(min(time.Second<<min(b.repairs-freeRepairs, 10), maxRepairWait))
	}
	return true
}

func (b *backoff) fighting() bool { return b.repairs >= freeRepairs }

// reportsOnly reports whether an object's drift is left as it is. The agent never fights whoever mends it by hand.
func (p *pass) reportsOnly(o *object) bool {
	return o.image != nil || p.assignment.GetHold().GetDrift().GetMode() == towlinev1.DriftMode_DRIFT_MODE_REPORT
}

// examine finds out which objects have drifted. Whoever changes or removes a field takes it from the
// manager that applied it, so an object is read only if Towline's fields are no longer those it wrote.
func (p *pass) examine(ctx context.Context, objects []*object) {
	var suspects []*object
	for _, o := range objects {
		entry := p.written(o)
		switch seen, known := p.applier.live.get(o.key); {
		case entry == nil || !known:
			o.drift, o.examined = nil, 0
		case o.examined == seen.edition && (o.drift == nil || !p.due):
		case p.applied(o) && (seen.gone || seen.holds(p.managerOf(o), entry.GetFields()) && len(p.unignored(o)) == 0):
			o.drift, o.examined = nil, seen.edition
		default:
			suspects = append(suspects, o)
		}
	}
	failed := make([]bool, len(suspects))
	inParallel(suspects, func(i int, o *object) { failed[i] = p.examineObject(ctx, o) != nil })
	p.again = p.again || slices.Contains(failed, true)
}

func (p *pass) examineObject(ctx context.Context, o *object) error {
	entry := p.written(o)
	live, err := p.readObject(ctx, o)
	switch {
	case err != nil:
		return err
	case live == nil:
		seen, _ := p.applier.live.get(o.key)
		o.drift, o.examined = &drift{missing: true, message: "it was deleted"}, seen.edition
		return nil
	case string(live.GetUID()) != entry.GetUid():
		o.drift, o.examined = &drift{message: "it was replaced"}, editionOf(live)
		return nil
	case live.GetLabels()[managedLabel] == "" && p.reportsOnly(o) && p.writable:
		// The label is the agent's own, and without it no watch would tell of further drift.
		if live, err = p.patch(ctx, o, types.MergePatchType, []byte(`{"metadata":{"labels":{"`+managedLabel+`":"true"}}}`)); err != nil {
			return err
		}
	}
	want, err := p.desired(o)
	if err != nil {
		return err
	}
	if o.image != nil {
		want = o.image.manifest(live)
	}
	lenient := p.yield(o, want, live, true)
	mark(want)
	lost := fieldSet(entry.GetFields()).Leaves().Difference(fieldSet(appliedFields(live, p.managerOf(o))))
	o.drift, o.examined = differences(want, live, lost, !lenient), editionOf(live)
	for _, pointer := range p.unignored(o) {
		kept := runtime.DeepCopyJSON(want)
		if keepLive(kept, live, pointer); o.drift == nil && !reflect.DeepEqual(kept, want) {
			o.drift = &drift{message: pointer + " differs, and is no longer ignored"}
		}
	}
	if o.drift == nil {
		entry.Ignored = slices.DeleteFunc(entry.Ignored, func(pointer string) bool { return !slices.Contains(p.ignored(o), pointer) })
	}
	return nil
}

// differences describes those of some fields at which a live object is not as wanted, or returns nil.
func differences(want map[string]any, live *unstructured.Unstructured, fields *fieldpath.Set, exact bool) *drift {
	changed, paths := &fieldpath.Set{}, []string(nil)
	for path := range fields.All() {
		wanted, _ := valueAt(want, path)
		now, found := valueAt(live.Object, path)
		differs := !found && wanted != "" || !agrees(wanted, now, exact) // To lose false is a change, where the default is true.
		if empty, isMap := wanted.(map[string]any); isMap && len(empty) == 0 && found {
			// {} gives no opinion on what others put in it, unless it is one whole, as a selector is.
			differs = !isZero(now) && slices.ContainsFunc(claimsOf(live), func(c claim) bool { return fieldSet(c.fields()).Leaves().Has(path) })
		}
		if wanted != nil && differs {
			changed.Insert(path)
			paths = append(paths, path.String())
		}
	}
	if len(paths) == 0 {
		return nil
	}
	d := &drift{message: paths[0]}
	if len(paths) > 1 {
		d.message += " and " + text.Count(len(paths)-1, "more field")
	}
	for _, c := range claimsOf(live) {
		if !fieldSet(c.fields()).Intersection(changed).Empty() {
			d.rival = c.manager
		}
	}
	if d.rival == "" {
		d.message += " was removed"
	} else {
		d.message += " was changed by " + d.rival
	}
	return d
}

// ignored returns the pointers to the fields of an object that the distribution ignores.
func (p *pass) ignored(o *object) (pointers []string) {
	hold := p.assignment.GetHold()
	for _, rule := range hold.GetDrift().GetIgnore() {
		if o.key.Matches(rule.GetObjects(), hold.GetNamespace()) {
			pointers = append(pointers, rule.GetPath())
		}
	}
	return pointers
}

// unignored returns the pointers that an object's last write ignored, and whose rules have gone since.
func (p *pass) unignored(o *object) []string {
	return slices.DeleteFunc(slices.Clone(p.inventory[o.key].GetIgnored()), func(pointer string) bool { return slices.Contains(p.ignored(o), pointer) })
}

// keepLive gives a manifest the live values at a pointer.
func keepLive(want map[string]any, live *unstructured.Unstructured, pointer string) {
	if steps, err := manifest.ParsePointer(pointer); err == nil {
		overlay(want, live.Object, steps)
		// A value that the manifest has dropped would be reset. Maps and lists may be others' to keep up.
		switch value, _, _ := unstructured.NestedFieldNoCopy(live.Object, steps...); value.(type) {
		case string, int64, float64, bool:
			_ = unstructured.SetNestedField(want, value, steps...) // It fails only if the manifest has no map on the way.
		}
	}
}

// yield gives a manifest the live values of the fields that are not Towline's to set: those that
// are ignored, and those that a controller has taken because it scales the object, fills in a CA, or
// fills in what the manifest leaves empty. It reports whether there may be any.
func (p *pass) yield(o *object, want map[string]any, live *unstructured.Unstructured, toScalers bool) (yielded bool) {
	for _, c := range claimsOf(live) {
		if c.isTowline() || c.byHand() {
			continue
		}
		for path := range fieldSet(c.fields()).Leaves().All() {
			name := path[len(path)-1].FieldName
			parent, _ := valueAt(want, path[:len(path)-1])
			fields, _ := parent.(map[string]any)
			if name == nil || fields == nil {
				continue
			}
			wanted, set := fields[*name]
			items, isList := wanted.([]any)
			now, found := valueAt(live.Object, path)
			if set && found && (c.subresource == "scale" && toScalers || *name == "caBundle" || wanted == nil || wanted == "" || isList && len(items) == 0) {
				fields[*name], yielded = now, true
			}
		}
	}
	for _, pointer := range p.ignored(o) {
		keepLive(want, live, pointer)
		yielded = true
	}
	return yielded
}

var autoscalers = schema.GroupVersionResource{Group: "autoscaling", Version: "v1", Resource: "horizontalpodautoscalers"}

// leavesScaling reports whether replicas that a controller has set should stay. An autoscaler that has
// been deleted leaves its claim behind, so a new number in the manifest counts unless one is there now.
func (p *pass) leavesScaling(ctx context.Context, o *object, live *unstructured.Unstructured) (bool, error) {
	scaled := slices.ContainsFunc(claimsOf(live), func(c claim) bool { return c.subresource == "scale" && !c.byHand() })
	if !scaled || o.replicas == nil || *o.replicas == p.inventory[o.key].GetReplicas() {
		return true, nil
	}
	list, err := p.client(autoscalers, o.key).List(ctx, metav1.ListOptions{})
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(list.Items, func(autoscaler unstructured.Unstructured) bool {
		target, _, _ := unstructured.NestedStringMap(autoscaler.Object, "spec", "scaleTargetRef")
		return target["kind"] == o.key.Kind && target["name"] == o.key.Name
	}), nil
}
