package agent

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/agent/apply"
	"github.com/towline-io/towline/internal/agent/election"
	"github.com/towline-io/towline/internal/agent/facts"
	"github.com/towline-io/towline/internal/agent/kube"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/agent/state"
	"github.com/towline-io/towline/internal/daemon/wake"
)

const (
	// factsTimeout is how long a new leader waits for its facts before it connects without them.
	factsTimeout = 20 * time.Second
	// loadInterval is the wait between tries to read the stored state.
	loadInterval = 2 * time.Second
	// maxLosses is how many losses wait for a link. Any more are only logged.
	maxLosses = 100
)

// leadWhenElected leads whenever this replica has the Lease.
func (a *agent) leadWhenElected(ctx context.Context) error {
	var lease election.Status
	for ctx.Err() == nil {
		lease = a.refreshLease(lease)
		if lease.Leading {
			if err := a.lead(ctx, lease); err != nil {
				return err
			}
			continue
		}
		select {
		case <-a.election.Changed():
		case <-ctx.Done():
		}
	}
	return nil
}

// refreshLease returns what is known of the Lease, and logs how that differs from before.
func (a *agent) refreshLease(before election.Status) election.Status {
	now := a.election.Status()
	switch {
	case now.Err != nil && before.Err == nil:
		a.log.Warn("cannot use the Lease; check that the cluster's API is up and that the join manifest is applied", "error", now.Err)
	case now.Err == nil && before.Err != nil:
		a.log.Info("the cluster's API answers again")
	case now.Holder != before.Holder && now.Holder != a.ReplicaID:
		a.log.Info("standing by", "leader", now.Holder)
	}
	return now
}

// lead does the agent's work for one term of the Lease. While the Lease cannot be renewed it writes
// nothing, but it keeps the link, so that the hub hears what is wrong.
//
// It also ends when the cluster turns out to have been set back. All that it knew of the cluster ends with it.
func (a *agent) lead(lifetime context.Context, lease election.Status) error {
	term := lease.Term
	a.log.Info("leading", "term", term)
	ctx, stop := context.WithCancel(lifetime)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	store := a.store(term)
	observer := facts.New(a.core, a.api.Host)
	loaded := make(chan *apply.Applier, 1)

	start(group, func() { observer.Run(ctx) })
	group.Go(func() error {
		applier := a.loadApplier(ctx, store, observer)
		if applier == nil {
			return nil
		}
		a.applier.Store(applier)
		defer a.applier.Store(nil)
		config := a.linkConfig(store)
		config.LeaseTerm = term
		config.Observer = observer
		config.Holder = applier
		config.Gateway = a.gateway
		config.Linked = wake.New()
		config.Losses = a.losses
		l := link.New(config)

		applier.SetLeading(a.election.Status().Leading) // Before its first reconcile, which would say otherwise.
		loaded <- applier
		start(group, func() { a.gate.RecordProven(ctx, config.Linked) })
		start(group, func() { a.guard(store, lease).Run(ctx) })
		start(group, func() { applier.Run(ctx, l.Reach) })
		return a.runLink(ctx, l, observer)
	})

	a.followLease(ctx, lease, observer, loaded)
	stop()
	err := group.Wait()
	if a.election.Status().SetBacks != lease.SetBacks {
		a.afterSetBack(lifetime, store)
	}
	return err
}

// guard returns what keeps the Secrets of the leader that began with a Lease.
func (a *agent) guard(store *state.Store, began election.Status) state.Guard {
	leading := func() bool {
		now := a.election.Status()
		return now.Leading && now.Continues(began)
	}
	return state.Guard{Store: store, Leading: leading, Report: a.reportLoss, Log: a.log.Named("state")}
}

func (a *agent) afterSetBack(ctx context.Context, store *state.Store) {
	a.log.Warn("the cluster runs on an older copy of its etcd, so reading everything again")
	if !a.election.AwaitLeading(ctx) {
		return // The copy's Lease is another replica's, which has read everything afresh.
	}
	a.reportLoss(&agentv1.Loss{Kind: agentv1.LossKind_LOSS_KIND_SET_BACK})
	if err := store.RewriteIdentityAndSettings(ctx); err != nil {
		a.log.Warn("going on with the identity and the settings of the older copy", "error", err)
	}
}

func (a *agent) reportLoss(loss *agentv1.Loss) {
	select {
	case a.losses <- loss:
	default:
	}
}

// followLease tells the observer, and the applier once it is loaded, how the Lease stands. It returns when the term or ctx ends.
func (a *agent) followLease(ctx context.Context, began election.Status, observer *facts.Observer, loaded <-chan *apply.Applier) {
	var applier *apply.Applier
	lease := a.election.Status()
	for ctx.Err() == nil {
		lease = a.refreshLease(lease)
		if !lease.Continues(began) {
			return
		}
		observer.SetContact(lease.Err)
		if applier != nil {
			applier.SetLeading(lease.Leading)
		}
		select {
		case applier = <-loaded:
		case <-a.election.Changed():
		case <-ctx.Done():
		}
	}
}

// runLink runs the link, once there are facts to open it with.
func (a *agent) runLink(ctx context.Context, l *link.Link, observer *facts.Observer) error {
	select {
	case <-observer.Loaded():
	case <-time.After(factsTimeout):
	case <-ctx.Done():
	}
	a.link.Store(l)
	defer a.link.Store(nil)
	return l.Run(ctx)
}

// loadApplier reads the stored state, however long that takes. It returns nil if ctx ends first.
func (a *agent) loadApplier(ctx context.Context, store *state.Store, observer *facts.Observer) *apply.Applier {
	config := apply.Config{
		Cluster:          kube.New(a.dynamic, a.core),
		State:            store,
		Teams:            a.teams,
		Namespace:        a.Namespace,
		ReportSiteFreeze: observer.SetSiteFreeze,
		Log:              a.log.Named("apply"),
	}
	for {
		applier, err := apply.Load(ctx, config)
		if err == nil || ctx.Err() != nil {
			return applier
		}
		a.log.Warn("cannot read the stored state, retrying", "error", err)
		select {
		case <-time.After(loadInterval):
		case <-ctx.Done():
		}
	}
}
