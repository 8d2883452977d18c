package delivery

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// Planner works out changes to assignments, and stores them, within one transaction.
type Planner struct {
	tx      *txn.Tx
	content *content.Service
	objects *objectCache
	// compiled has each distribution that has been planned so far, by name.
	compiled map[string]*compiled
	// removals lists, for each distribution, the clusters that the transaction takes it off.
	removals map[string][]string
	// shrunk has the distributions that have lost an assignment, which may end their deletion.
	shrunk sets.Set[string]
	// effects is nil until RecordEffects.
	effects *Effects
	// arrivals has the clusters whose agents have taken an order.
	arrivals []string
	// distributions is what distribution has read, or nil.
	distributions map[string]*store.Distribution
	// freezes is what Freezes has read from freezeCache, or nil.
	freezes     *Freezes
	freezeCache *freezeCache
	passes      passes
}

// compiled is what planning needs of a distribution, for as long as its etag and its audience stay the same.
type compiled struct {
	etag       string
	releasedTo *storev1.Audience
	dist       plan.Distribution
	// variants is by the number of the revision.
	variants map[int64]*content.Variants
}

// Planner returns the one planner of a transaction.
func (s *Service) Planner(tx *txn.Tx) *Planner {
	return txn.Local(tx, func() *Planner {
		p := &Planner{
			tx:       tx,
			content:  s.content,
			objects:  &s.objects,
			compiled: map[string]*compiled{},
			removals: map[string][]string{},
			shrunk:   sets.New[string](),

			freezeCache: &s.freezes,
			passes:      passesOf(tx),
		}
		tx.BeforeCommit(p.finishDeletions)
		tx.BeforeCommit(p.wakeAfterArrivals)
		return p
	})
}

// Change is one assignment as it is and as it should be. Either may be nil.
type Change struct {
	Current, Next *plan.Assignment
}

// Removes reports whether the change takes a distribution off a cluster.
func (c Change) Removes() bool { return c.Current.Present() && !c.Next.Present() }

// Hastens reports whether the change frees an order of its window, and leaves what it orders as it is.
func (c Change) Hastens() bool {
	if c.Current == nil || c.Next == nil || c.Next.Blocked() || c.Next.Order.GetTerms().GetWithheld() {
		return false
	}
	before, after := c.Current.Order, c.Next.Order
	return before.GetTerms().GetWindow() != nil && after.GetTerms().GetWindow() == nil && proto.Equal(before.GetHold(), after.GetHold())
}

// Differs reports whether anything changes.
func (c Change) Differs() bool { return c.Next != c.Current }

// Decision is a user's apply or deletion of a distribution.
type Decision struct {
	// Scope is the user's. Within it, the decision overrules what is Held.
	Scope plan.Scope
	// IgnoreWindow lets what waits for the window go now.
	IgnoreWindow bool
	Undecided    Undecided
}

// Undecided says what becomes of the assignments that are Held, or have a restore's mark.
type Undecided int

const (
	// Overrule is a person's decision, which ends both.
	Overrule Undecided = iota
	// Leave leaves both as they are.
	Leave
	// Renew does so too, but a cluster that turns out to be only behind then takes its order.
	Renew
)

func (d Decision) optionsFor(cluster plan.Cluster) plan.AssignOptions {
	return plan.AssignOptions{
		Overrule: d.Undecided == Overrule && d.Scope.Has(cluster.Labels),
		Renew:    d.Undecided == Renew,
		Hasten:   d.IgnoreWindow,
	}
}

// PlanDistribution works out the assignment on every cluster, after a user's decision. It also returns all clusters.
func (p *Planner) PlanDistribution(ctx context.Context, dist *store.Distribution, decision Decision) ([]plan.Cluster, []Change, error) {
	return p.planDistribution(ctx, dist, decision.optionsFor)
}

// ReplanOn brings a distribution's assignment on some clusters up to date. Prefetch their assignments first.
func (p *Planner) ReplanOn(ctx context.Context, dist *store.Distribution, clusters []plan.Cluster, decision Decision) error {
	for _, cluster := range clusters {
		a, err := p.tx.Assignment(ctx, store.Pair{Distribution: dist.GetName(), Cluster: cluster.Name})
		if err != nil {
			return err
		}
		change, err := p.assign(ctx, dist, cluster, a, a.GetTurn(), decision.optionsFor(cluster))
		if err != nil {
			return err
		}
		if err := p.Store(ctx, change); err != nil {
			return err
		}
	}
	return nil
}

// ReplanDistribution brings a distribution's assignment on every cluster up to date. What is Held stays so.
func (p *Planner) ReplanDistribution(ctx context.Context, dist *store.Distribution) error {
	_, changes, err := p.planDistribution(ctx, dist, func(plan.Cluster) plan.AssignOptions { return plan.AssignOptions{} })
	if err != nil {
		return err
	}
	return p.Store(ctx, changes...)
}

func (p *Planner) planDistribution(
	ctx context.Context, dist *store.Distribution, optionsFor func(plan.Cluster) plan.AssignOptions,
) ([]plan.Cluster, []Change, error) {
	if err := p.wakeHandovers(ctx, nil); err != nil { // The distribution may have stopped being an heir.
		return nil, nil, err
	}
	current, err := ByCluster(ctx, p.tx.Reader, dist.GetName())
	if err != nil {
		return nil, nil, err
	}
	freezes, err := p.Freezes(ctx)
	if err != nil {
		return nil, nil, err
	}
	// A rollout or a pin may give a cluster an earlier revision, whose spec may substitute.
	details := dist.GetSpec().GetSubstitute() || dist.GetSpec().GetRollout() != nil || freezes.Active.HasPin(dist.GetName())
	all, err := AllClusters(ctx, p.tx.Reader, details)
	if err != nil {
		return nil, nil, err
	}
	changes := make([]Change, len(all))
	for i, cluster := range all {
		a := current[cluster.Name]
		changes[i], err = p.assign(ctx, dist, cluster, a, a.GetTurn(), optionsFor(cluster))
		if err != nil {
			return nil, nil, err
		}
	}
	return all, changes, nil
}

// PlanCluster works out every distribution's assignment on a cluster.
func (p *Planner) PlanCluster(ctx context.Context, cluster plan.Cluster) ([]Change, error) {
	all, err := store.All(p.tx.Distributions(ctx, ""))
	if err != nil {
		return nil, err
	}
	return p.planCluster(ctx, cluster, all)
}

// planCluster is PlanCluster, given all distributions.
func (p *Planner) planCluster(ctx context.Context, cluster plan.Cluster, all []*store.Distribution) ([]Change, error) {
	options := plan.AssignOptions{Now: p.tx.Now, Stamp: p.tx.Stamp()}
	current, err := byDistribution(ctx, p.tx.Reader, cluster.Name)
	if err != nil {
		return nil, err
	}
	changes := make([]Change, len(all))
	for i, dist := range all {
		a := current[dist.GetName()]
		changes[i], err = p.assign(ctx, dist, cluster, a, a.GetTurn(), plan.AssignOptions{})
		if err != nil {
			return nil, err
		}
		delete(current, dist.GetName())
	}
	// What is left has no distribution: removals, and what is Held, which only a purge takes off.
	for name, a := range current {
		gone := plan.Distribution{Name: name, UID: a.Delivery.GetDistributionUid(), Deleting: true}
		rules, err := p.freezeRules(ctx, cluster, gone, nil, a)
		if err != nil {
			return nil, err
		}
		changes = append(changes, Change{Current: a, Next: rules.Assign(cluster, gone, a, options)})
	}
	return changes, p.followOthersFreezes(ctx, cluster, all, changes)
}

// ReplanCluster brings every distribution's assignment on a cluster up to date.
func (p *Planner) ReplanCluster(ctx context.Context, cluster *store.Cluster) error {
	changes, err := p.PlanCluster(ctx, cluster.Plan())
	if err != nil {
		return err
	}
	return p.Store(ctx, changes...)
}

// ReplanClusters is ReplanCluster for some clusters by name. It calls each with every change that it stores.
func (p *Planner) ReplanClusters(ctx context.Context, names []string, each func(Change)) error {
	all, err := store.All(p.tx.Distributions(ctx, ""))
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(names, clustersAtOnce) {
		if err := p.replanBatch(ctx, batch, all, each); err != nil {
			return err
		}
	}
	return nil
}

// clustersAtOnce bounds how many clusters have their assignments in memory.
const clustersAtOnce = 500

func (p *Planner) replanBatch(ctx context.Context, names []string, all []*store.Distribution, each func(Change)) error {
	filters := make([]store.Pair, len(names))
	for i, name := range names {
		filters[i].Cluster = name
	}
	if err := p.tx.Prefetch(ctx, filters...); err != nil {
		return err
	}
	for _, name := range names {
		cluster, err := p.tx.Cluster(ctx, name)
		if err != nil {
			return err
		}
		changes, err := p.planCluster(ctx, cluster.Plan(), all)
		if err != nil {
			return err
		}
		if err := p.Store(ctx, changes...); err != nil {
			return err
		}
		for _, change := range changes {
			if change.Differs() {
				each(change)
			}
		}
	}
	if err := p.wakeHandovers(ctx, names); err != nil { // An heir may have been frozen, or have thawed.
		return err
	}
	return p.tx.ForgetAssignments(ctx)
}

// SetTurn gives a cluster another turn in a distribution's rollout, or none, and so perhaps another revision.
func (p *Planner) SetTurn(ctx context.Context, dist *store.Distribution, name string, current *plan.Assignment, turn *storev1.Turn) error {
	if current != nil && turn.GetRevision() == current.GetTurn().GetRevision() {
		return p.tx.PutAssignment(ctx, current.WithTurn(turn), false)
	}
	cluster, err := p.tx.Cluster(ctx, name)
	if err != nil {
		return err
	}
	change, err := p.assign(ctx, dist, cluster.Plan(), current, turn, plan.AssignOptions{})
	if err != nil {
		return err
	}
	return p.Store(ctx, change)
}

// assign works out a distribution's assignment on one cluster, given its turn in the rollout, if it has one.
func (p *Planner) assign(
	ctx context.Context, stored *store.Distribution, cluster plan.Cluster,
	current *plan.Assignment, turn *storev1.Turn, options plan.AssignOptions,
) (Change, error) {
	dist, err := p.Compile(stored)
	if err != nil {
		return Change{}, err
	}
	rules, err := p.freezeRules(ctx, cluster, dist, stored.Progress, current)
	if err != nil {
		return Change{}, err
	}
	if dist.Wants(cluster) {
		dist = plan.ForTurn(cluster, dist, stored.Progress, turn, current)
		dist, err = p.revise(ctx, stored, cluster, dist, rules, current)
		if err != nil {
			return Change{}, err
		}
	}
	options.Now = p.tx.Now
	options.Stamp = p.tx.Stamp()
	change := Change{Current: current, Next: rules.Assign(cluster, dist, current, options)}
	if scheduled := p.scheduledBlockers(cluster, change.Next); len(scheduled) > 0 {
		rules.Covering = append(rules.Covering, scheduled...)
		change.Next = rules.Assign(cluster, dist, current, options)
	}
	if p.effects != nil && cluster.SiteFreeze != nil {
		p.effects.frozenOnSite.Insert(cluster.Name)
	}
	p.forgetHadIfNothingIsPruned(ctx, change)
	return change, nil
}

// Compile returns a distribution with its targets and its scope ready to match.
func (p *Planner) Compile(stored *store.Distribution) (plan.Distribution, error) {
	c, err := p.compile(stored)
	if err != nil {
		return plan.Distribution{}, err
	}
	return c.dist, nil
}

func (p *Planner) compile(stored *store.Distribution) (*compiled, error) {
	releasedTo := stored.Progress.GetReleasedTo()
	if c := p.compiled[stored.GetName()]; c != nil && c.etag == stored.GetEtag() && proto.Equal(c.releasedTo, releasedTo) {
		return c, nil
	}
	dist, err := stored.Plan()
	if err != nil {
		return nil, err
	}
	c := &compiled{etag: stored.GetEtag(), releasedTo: releasedTo, dist: dist, variants: map[int64]*content.Variants{}}
	p.compiled[stored.GetName()] = c
	return c, nil
}

// HoldFor returns what one revision of a distribution comes to for a cluster.
func (p *Planner) HoldFor(ctx context.Context, stored *store.Distribution, number int64, cluster plan.Cluster) (*agentv1.Hold, error) {
	c, err := p.compile(stored)
	if err != nil {
		return nil, err
	}
	if c.variants[number] == nil {
		c.variants[number], err = p.content.Variants(ctx, p.tx, stored, number)
		if err != nil {
			return nil, err
		}
	}
	return c.variants[number].HoldFor(ctx, cluster)
}
