package apply

import (
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/drift"
	"github.com/towline-io/towline/internal/agent/kube"
	"github.com/towline-io/towline/internal/agent/upgrade"
	"github.com/towline-io/towline/internal/manifest"
)

// executor makes the requests about one object at a time. It changes only that object and its entry,
// so any number of objects can be worked on in parallel.
type executor struct {
	cluster  *kube.Client
	owners   *owners
	worker   *handle
	revision decide.Revision
	log      hclog.Logger

	agentNamespace string
}

// get returns a wanted object as it is in the cluster, or nil if it is not there.
func (e executor) get(ctx context.Context, o *object) (*unstructured.Unstructured, error) {
	live, err := e.cluster.Get(ctx, o.ref())
	if errors.Is(err, kube.ErrNotServed) {
		o.unresolve()
	}
	return live, err
}

// deletionFacts returns the result of a read, with whether deleting the object would take along any distribution's.
func (e executor) deletionFacts(key manifest.Key, live *unstructured.Unstructured, err error) *decide.Live {
	result := &decide.Live{Object: live, Err: err}
	if live == nil {
		return result
	}
	if isDependent := decide.Dependents(key, live); isDependent != nil {
		result.InUse = e.owners.inUse(e.worker, isDependent)
	}
	return result
}

// prune reads an object that is no longer wanted, and deletes it if it is to be deleted.
// The action that it returns has a problem if the object is still there and should not be.
func (e executor) prune(ctx context.Context, facts decide.Facts) decide.Action {
	ref := kube.Ref{Resource: facts.Resource, Key: facts.Key}
	live, err := e.cluster.Get(ctx, ref)
	facts.Live = e.deletionFacts(facts.Key, live, err)
	action := decide.Next(facts)
	if action.Verb == decide.LetGo {
		return e.letGo(ctx, ref, facts)
	}
	if action.Verb == decide.MarkKept {
		return e.markKept(ctx, ref, facts)
	}
	if action.Verb != decide.Prune {
		return action
	}
	if action.Problem = e.spareClaims(ctx, decide.Prune, ref, live); action.Problem != nil {
		return action
	}
	remaining, err := e.cluster.Delete(ctx, ref, live)
	if err != nil {
		action.Problem = decide.Classify(facts.Key, err)
	} else if remaining != nil {
		action.Problem = decide.Terminating(remaining)
	}
	return action
}

// examine reads an object that has been written, and notes how it has drifted, if it has.
func (e executor) examine(ctx context.Context, o *object, facts decide.Facts) error {
	live, err := e.get(ctx, o)
	if err != nil {
		return err
	}
	if found := drift.OfIdentity(facts.Entry, live); found != nil {
		o.setDrift(found, e.checksumOf(o.Key, live))
		return nil
	}
	if facts.RestoresLabel(live) {
		live, err = e.cluster.MergePatch(ctx, o.ref(), facts.Manager(), []byte(drift.MarkPatch))
		if err != nil {
			return err
		}
	}
	want, err := e.revision.Manifest(o.wanted, o.Key)
	if err != nil {
		return err
	}
	if o.wanted.IsAgentImage() {
		want = upgrade.ReadImage(o.wanted.AgentImage).Manifest(live)
	}
	facts.KeepGenerated(want, live)

	ignored := facts.Ignored()
	found := drift.OfFields(want, live, facts.Entry, facts.Manager(), ignored)
	o.setDrift(found, drift.ChecksumOf(live))
	if found == nil {
		facts.Entry.Ignored = drift.StillIgnored(facts.Entry, ignored) // It need not be read again for a rule that has gone.
	}
	return nil
}

// checksumOf returns the checksum of an object that has just been read, and may not be there.
func (e executor) checksumOf(key manifest.Key, live *unstructured.Unstructured) drift.Checksum {
	if live == nil {
		return e.cluster.Cache.Get(key).Checksum
	}
	return drift.ChecksumOf(live)
}

// setDrift notes how an object differed at some checksum, or with nil that it did not.
func (o *object) setDrift(found *drift.Drift, checksum drift.Checksum) {
	o.Drift = found
	o.Examined = checksum
}
