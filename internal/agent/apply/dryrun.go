package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/kube"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// dryRun is a reconcile that changes nothing. It has the rules and the executor of a real one. Its inventory
// and its owners are copies, and its client makes only dry runs.
type dryRun struct {
	executor
	conditions decide.Conditions
	resolver   *resolver
	objects    []*object
	entries    map[manifest.Key]*statev1.Entry
	// hooks has the charts' hooks that would run and are yet to be listed. ranHooks has those that are listed.
	hooks    []decide.PlannedHook
	ranHooks []*object
	// actions has what would happen to each object so far, if anything would.
	actions map[manifest.Key]towlinev1.LiveAction
	// wanted has the revision's objects, and changedConfigs the Secrets and ConfigMaps among them whose data would change.
	wanted         map[manifest.Key]*decide.Object
	changedConfigs sets.Set[manifest.Key]
	send           func(*towlinev1.LiveChange) error
}

// DryRun gives send what an assignment would do to each object. cluster is a client from [kube.NewForDryRuns].
func (a *Applier) DryRun(ctx context.Context, cluster *kube.Client, req *agentv1.DryRun, send func(*towlinev1.LiveChange) error) error {
	defer a.worked.Raise()
	d, err := a.newDryRun(ctx, cluster, req)
	if err != nil {
		return err
	}
	d.send = send
	for step := range runsOf(d.objects, func(o *object) manifest.Step { return o.wanted.Step }) {
		if err := d.tryStep(ctx, step); err != nil {
			return err
		}
	}
	if err := d.listHooksBefore(ctx, manifest.SectionAfter); err != nil {
		return err
	}
	return d.tryPruning(ctx)
}

func (d *dryRun) tryStep(ctx context.Context, step []*object) error {
	if err := d.listHooksBefore(ctx, step[0].wanted.Step.Section); err != nil {
		return err
	}
	for batch := range slices.Chunk(step, dryRunBatch) {
		if err := d.tryBatch(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

// dryRunBatch bounds how many objects' diffs are in memory at once.
const dryRunBatch = 4 * parallelism

func (a *Applier) newDryRun(ctx context.Context, cluster *kube.Client, req *agentv1.DryRun) (*dryRun, error) {
	assignment := req.GetAssignment()
	name, hold := assignment.GetDistribution(), assignment.GetHold()
	revision, err := a.readDryRun(ctx, req)
	if err != nil {
		return nil, err
	}
	worker := newDetachedHandle(name)
	d := &dryRun{
		executor: executor{
			agentNamespace: a.Namespace, cluster: cluster, owners: a.owners.without(name), worker: worker, revision: revision, log: a.Log,
		},
		conditions: decide.Conditions{
			Distribution: name, DistributionUID: assignment.GetUid(), AgentNamespace: a.Namespace, Hold: hold,
			Namespaces: assignment.GetNamespaces(),
			Permission: decide.Permission{Writable: true}, Now: time.Now(), RetryDue: true,
		},
		resolver: &resolver{
			kinds:      cluster.Kinds.NewLookup(),
			keys:       sets.New[manifest.Key](),
			watched:    sets.New[schema.GroupVersionResource](),
			startWatch: func(schema.GroupVersionResource, schema.GroupKind) {},
			namespaces: assignment.GetNamespaces(),
		},
		entries:        map[manifest.Key]*statev1.Entry{},
		actions:        map[manifest.Key]towlinev1.LiveAction{},
		changedConfigs: sets.New[manifest.Key](),
	}
	next := decide.Current{Assignment: assignment, Revision: revision}
	d.owners.setNamespaces(name, next.Namespaces())
	d.wanted = next.Wanted()
	d.owners.setWanted(worker, d.wanted)
	for _, wanted := range revision.Objects {
		d.objects = append(d.objects, &object{wanted: wanted})
	}
	return d, d.inherit(ctx, a, next)
}

// inherit takes up the inventory and the hooks of what the agent holds, as it would on taking the next assignment.
func (d *dryRun) inherit(ctx context.Context, a *Applier, next decide.Current) error {
	stored, err := a.State.Peek(ctx, d.worker.name)
	if err != nil {
		return err
	}
	current, err := newWorker(a, d.worker.name, nil).readStored(stored)
	if err != nil {
		return err
	}
	if current.IsOthers(next.Assignment) {
		return errors.New(decide.NameTaken.Message)
	}
	inventory := decide.WithinReach(stored.Record.GetInventory(), next.Namespaces())
	for _, entry := range decide.CarryOver(decide.WithoutHooks(inventory, next), next.Assignment, next.Revision) {
		d.entries[decide.KeyOf(entry)] = entry
	}
	d.planHooks(ctx, decide.HooksAfter(stored.Record.GetHooks(), current, next, inventory))
	return nil
}

// readDryRun returns the revision of a dry run, which brings all of its blobs along.
func (a *Applier) readDryRun(ctx context.Context, req *agentv1.DryRun) (decide.Revision, error) {
	blobs := blobCache{}
	for _, blob := range req.GetBlobs() {
		blobs.put(blob.GetDigest(), blob.GetData())
	}
	fetchNothing := func(context.Context, *agentv1.Assignment, [][]byte, func(digest, blob []byte)) error {
		return errors.New("the hub has not sent all of the revision")
	}
	content, err := blobs.fetchContent(ctx, &offer{assignment: req.GetAssignment(), fetch: fetchNothing}, decide.Revision{})
	if err != nil {
		return decide.Revision{}, err
	}
	return decide.ReadRevision(req.GetAssignment().GetHold(), content, decide.Revision{}, a.agentWorkload)
}

// newDetachedHandle returns a handle with no worker behind it.
func newDetachedHandle(name string) *handle {
	return &handle{name: name, wake: wake.New(), offered: wake.New()}
}

// without returns a copy that knows nothing of one distribution, and that wakes no worker.
func (o *owners) without(name string) *owners {
	o.mu.Lock()
	defer o.mu.Unlock()
	copied := newOwners()
	copied.borrowed = o.borrowed.Clone()
	copied.namespaces = maps.Clone(o.namespaces)
	copied.hooks = maps.Clone(o.hooks)
	delete(copied.hooks, name)
	handles := map[string]*handle{}
	detached := func(h *handle) *handle {
		if handles[h.name] == nil {
			handles[h.name] = newDetachedHandle(h.name)
		}
		return handles[h.name]
	}
	for key, h := range o.owner {
		if h.name != name {
			copied.owner[key] = detached(h)
		}
	}
	for h, wanted := range o.wanted {
		if h.name != name {
			copied.wanted[detached(h)] = wanted
		}
	}
	return copied
}

// outcome is what would happen to one object. With no action, it stays as it is.
type outcome struct {
	key    manifest.Key
	action towlinev1.LiveAction
	// before and after are nil where there is no object, or nothing to show.
	before, after *unstructured.Unstructured
	restarts      bool
	unchecked     bool
	reason        string
	message       string
	// err says that nothing can be said of the object, which ends the dry run.
	err error
}

// stopped returns the outcome of an object that has run into a problem.
func stopped(key manifest.Key, problem *decide.Problem) outcome {
	if !problem.Refused {
		return outcome{err: fmt.Errorf("%s: %s", key, problem.Message)}
	}
	return outcome{key: key, action: towlinev1.LiveAction_LIVE_ACTION_REFUSE, reason: problem.Reason, message: problem.Message}
}

func (d *dryRun) tryBatch(ctx context.Context, batch []*object) error {
	all := d.objectsAndHooks()
	for _, o := range batch {
		d.resolver.resolve(ctx, o, d.conditions.Hold, all)
		if o.Resolved() {
			d.resolver.register(o)
		}
	}
	outcomes := make([]outcome, len(batch))
	inParallel(batch, func(i int, o *object) { outcomes[i] = d.try(ctx, o) })
	for i, result := range outcomes {
		if result.action == towlinev1.LiveAction_LIVE_ACTION_REFUSE {
			batch[i].Problem = decide.Refusal(result.reason, result.message) // If it is a CRD, its kind will not come.
		}
		outcomes[i] = d.withRestart(ctx, batch[i], result)
	}
	return d.report(ctx, outcomes)
}

// report sends the outcomes of the objects that would not stay as they are.
func (d *dryRun) report(ctx context.Context, outcomes []outcome) error {
	if err := ctx.Err(); err != nil {
		return err // What has failed for that reason says nothing of an object.
	}
	for _, o := range outcomes {
		if o.err != nil {
			return o.err
		}
		hunks, err := decide.Hunks(o.key, o.before, o.after)
		if err != nil {
			return err
		}
		isSame := o.action == towlinev1.LiveAction_LIVE_ACTION_CHANGE && hunks == "" && !o.unchecked && !o.restarts
		if isSame || o.action == towlinev1.LiveAction_LIVE_ACTION_UNSPECIFIED {
			continue
		}
		d.actions[o.key] = o.action
		err = d.send(&towlinev1.LiveChange{
			Object: o.key.String(), Action: o.action, Hunks: hunks, RestartsPods: o.restarts,
			Unchecked: o.unchecked, Reason: o.reason, Message: text.Clip(o.message, protocol.MaxMessage),
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// tryPruning reports on the objects that the revision drops.
func (d *dryRun) tryPruning(ctx context.Context) error {
	wanted := d.revision.Wanted(d.conditions.Hold)
	unwanted := slices.DeleteFunc(slices.SortedFunc(maps.Values(d.entries), compareEntries), func(entry *statev1.Entry) bool {
		return wanted[decide.KeyOf(entry)] != nil || entry.GetLettingGo()
	})
	blocked := slices.Contains(slices.Collect(maps.Values(d.actions)), towlinev1.LiveAction_LIVE_ACTION_REFUSE)
	for batch := range slices.Chunk(unwanted, dryRunBatch) {
		facts := make([]decide.Facts, len(batch))
		for i, entry := range batch {
			facts[i] = d.unwantedFacts(ctx, entry)
		}
		outcomes := make([]outcome, len(batch))
		inParallel(facts, func(i int, facts decide.Facts) { outcomes[i] = d.tryPrune(ctx, facts, blocked) })
		if err := d.report(ctx, outcomes); err != nil {
			return err
		}
	}
	return nil
}

func (d *dryRun) unwantedFacts(ctx context.Context, entry *statev1.Entry) decide.Facts {
	key := decide.KeyOf(entry)
	facts := decide.Facts{Conditions: d.conditions, Progress: decide.Progress{Key: key}, Entry: entry}
	facts.WantedBy = d.owners.offerToHeir(d.worker, key)
	kind, err := d.resolver.kinds.FindAnyVersion(ctx, schema.GroupVersionKind{Group: key.Group, Version: entry.GetVersion(), Kind: key.Kind})
	facts.Resource = kind.Resource
	facts.KindGone = errors.Is(err, kube.ErrUnknownKind)
	facts.KindErr = err
	return facts
}

// tryPrune says what would happen to an object that is dropped. blocked says that another would be refused.
func (d *dryRun) tryPrune(ctx context.Context, facts decide.Facts, blocked bool) outcome {
	keep := outcome{key: facts.Key, action: towlinev1.LiveAction_LIVE_ACTION_KEEP}
	action := decide.Next(facts)
	if action.Verb == decide.Read {
		live, err := d.cluster.Get(ctx, kube.Ref{Resource: facts.Resource, Key: facts.Key})
		facts.Live = d.deletionFacts(facts.Key, live, err)
		action = decide.Next(facts)
	}
	switch {
	case action.Verb == decide.Forget:
		return outcome{}
	case facts.WantedBy != "":
		keep.message = "the distribution " + facts.WantedBy + " takes it over"
		return keep
	case action.Problem != nil:
		return stopped(facts.Key, action.Problem)
	case action.Verb == decide.Keep:
		keep.message = "it is dropped, and stays in the cluster"
		return keep
	}
	prune := outcome{key: facts.Key, action: towlinev1.LiveAction_LIVE_ACTION_PRUNE, before: facts.Live.Object}
	if blocked {
		prune.message = "not until every other object is applied"
	}
	return prune
}
