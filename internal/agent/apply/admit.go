package apply

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/manifest"
)

var errNotServed = errors.New("the cluster no longer serves its API version")

// read returns an object as it is in the cluster, or nil if it is not there.
func (p *pass) read(ctx context.Context, resource schema.GroupVersionResource, key manifest.Key) (*unstructured.Unstructured, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	live, err := p.client(resource, key).Get(ctx, key.Name, metav1.GetOptions{})
	switch details := notFound(err); {
	case err == nil:
		p.applier.live.put(key, live, false)
		return live, nil
	case details.Name == key.Name:
		p.applier.live.missing(key)
		return nil, nil
	case apierrors.IsNotFound(err): // It is the path that is not there, which says nothing of the object.
		p.applier.kinds.forget(resource.GroupVersion())
		return nil, errNotServed
	}
	return nil, err
}

// readObject is read for an object of the revision.
func (p *pass) readObject(ctx context.Context, o *object) (*unstructured.Unstructured, error) {
	live, err := p.read(ctx, o.resource, o.key)
	if errors.Is(err, errNotServed) {
		o.resource = schema.GroupVersionResource{}
	}
	return live, err
}

// writtenByTowline reports whether an object has been applied by any distribution, or is a copy of one that has.
func writtenByTowline(live *unstructured.Unstructured) bool {
	return live.GetLabels()[managedLabel] != "" || slices.ContainsFunc(claimsOf(live), claim.isTowline)
}

// candidate is an object that must be read before it is written: it is not known to be the holding's.
type candidate struct {
	*object
	// inherited says that an inventory has had its name until now: this holding's, or another's.
	inherited bool
	live      *unstructured.Unstructured
}

// admit returns the objects of work that may be written, once it has put them in the inventory.
func (p *pass) admit(ctx context.Context, work []*object) []*object {
	var candidates []*candidate
	for _, o := range work {
		o.problem = nil
		entry := p.inventory[o.key]
		if seen, known := p.applier.live.get(o.key); known && !seen.gone && seen.uid == entry.GetUid() {
			continue
		}
		if from, ok := p.applier.owners.claim(p.holding, o.key); ok {
			candidates = append(candidates, &candidate{object: o, inherited: from != "" || entry != nil && !entry.GetBorrowed()})
		} else {
			o.problem = refusal("OwnedByOther", "it belongs to the distribution "+from+"; remove it from one of the two")
		}
	}
	inParallel(candidates, func(_ int, c *candidate) {
		var err error
		if c.live, err = p.readObject(ctx, c.object); err != nil {
			c.problem = classify(c.key, err)
		}
	})
	for _, c := range candidates {
		p.decide(c)
	}
	return slices.DeleteFunc(work, func(o *object) bool { return o.problem != nil || o.drift == nil && p.applied(o) })
}

// decide gives a candidate the entry that it is to be written under, or a problem.
func (p *pass) decide(c *candidate) {
	entry, adopt := p.inventory[c.key], p.assignment.GetHold().GetAdopt()
	borrowed := false
	c.found = c.live != nil
	switch {
	case c.problem != nil && (entry != nil || !c.inherited):
		if entry == nil {
			p.disown(c.key)
		}
		return
	case c.live == nil && !c.runs() && entry.GetOutcome() != statev1.Outcome_OUTCOME_UNSPECIFIED && bytes.Equal(entry.GetSpec(), c.spec):
		entry.Applied, p.unsaved = c.version, true // The Job has run, and a new label is no reason to run it again.
		return
	case c.live == nil:
	case string(c.live.GetUID()) == entry.GetUid():
		return // No watch has seen it.
	case c.inherited && writtenByTowline(c.live):
	case adopt, c.image != nil, c.key.IsNamespace(), writtenByTowline(c.live) && c.key.Kept(c.live.GetAnnotations()):
		borrowed = true
	default:
		c.problem = refusal("AlreadyExists", "it exists already, and no distribution owns it; delete it, or apply with --adopt to take it over")
		p.disown(c.key)
		return
	}
	// The entry has no UID until a write has answered, so that a crash cannot leave a wrong one.
	next := &statev1.Entry{Group: c.key.Group, Version: c.gvk.Version, Kind: c.key.Kind, Namespace: c.key.Namespace, Name: c.key.Name, Borrowed: borrowed}
	next.Replicas, next.Adopted = entry.GetReplicas(), c.live != nil && (borrowed || entry == nil || entry.GetAdopted())
	if !proto.Equal(entry, next) {
		p.own(next)
		p.unsaved, p.unsafe = true, true
	}
}
