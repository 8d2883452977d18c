package fleet

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/sets"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/condition"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/rpcerr"
)

// maxHoldings bounds the rows that one agent's word can make.
const maxHoldings = 2000

// ErrDisplaced ends a link whose cluster has a newer one.
var ErrDisplaced = status.Error(codes.Aborted, "a newer link of this cluster has taken over")

// Link names one link of one agent. Only a cluster's newest link can change anything.
type Link struct {
	Agent
	Generation int64
}

// cluster returns the link's cluster, if the link is still its newest.
func (l Link) cluster(ctx context.Context, db store.Reader) (*store.Cluster, error) {
	cluster, err := recognise(ctx, db, l.Agent)
	if err == nil && cluster.Generation != l.Generation {
		return nil, ErrDisplaced
	}
	return cluster, err
}

// report runs fn for a link that is still its cluster's newest.
func (f *Fleet) report(ctx context.Context, link Link, fn func(*edit, *store.Cluster) error) error {
	return f.update(ctx, "", false, func(e *edit) error {
		cluster, err := link.cluster(ctx, e.Reader)
		if err != nil {
			return err
		}
		return fn(e, cluster)
	})
}

// OpenLink makes a link its cluster's newest, and compares what the agent holds with what it is
// assigned. It returns the cluster as it then is.
func (f *Fleet) OpenLink(ctx context.Context, agent Agent, hello *agentv1.Hello) (cluster *store.Cluster, err error) {
	if len(hello.GetHoldings()) > maxHoldings {
		return nil, rpcerr.Invalid("holdings", "the agent holds over %d distributions", maxHoldings)
	}
	err = f.update(ctx, "", false, func(e *edit) error {
		if cluster, err = recognise(ctx, e.Reader, agent); err != nil {
			return err
		}
		// This comes first, while the counter is still where the agent found it.
		greeting, err := e.readGreeting(ctx, hello)
		if err != nil {
			return err
		}
		stamp, err := e.nextStamp(ctx)
		if err != nil {
			return err
		}
		cluster.Link, cluster.Generation, cluster.LastSeen = store.LinkOnline, stamp.GetCounter(), e.now
		cluster.Status.AgentVersion = clipField(hello.GetAgentVersion())
		cluster.Status.Tunnel, cluster.Status.Services = hello.GetTunnel(), validServices(hello.GetServices())
		if _, was := e.setCondition(cluster, condition.Connected, condition.True, "Linked", "the agent is connected"); was != condition.True {
			e.note(aboutCluster(agent.Cluster), "Connected", "agent %s connected, as the replica %s", cluster.GetStatus().GetAgentVersion(), clipField(hello.GetReplicaId()))
		}
		if err := e.meet(ctx, cluster, greeting, hello.GetSettings()); err != nil {
			return err
		}
		if err := e.takeFacts(ctx, cluster, hello.GetFacts()); err != nil {
			return err
		}
		return e.save(ctx, cluster)
	})
	return cluster, err
}

func validServices(names []string) []string {
	names = slices.Clone(names[:min(len(names), protocol.MaxServices)])
	return slices.DeleteFunc(names, func(name string) bool { return protocol.CheckService(name) != nil })
}

// readGreeting checks what an agent says that it holds, and finds the stamps that are not this hub's.
func (e *edit) readGreeting(ctx context.Context, hello *agentv1.Hello) (plan.Greeting, error) {
	greeting := plan.Greeting{Holdings: map[string]*agentv1.Holding{}, Foreign: map[string]*agentv1.Stamp{}}
	stamps := map[string]*agentv1.Stamp{}
	for _, holding := range hello.GetHoldings() {
		name := holding.GetDistribution()
		if CheckName("", "", name) != nil || holding.GetStamp().GetCounter() <= 0 || len(holding.GetUid()) > maxField {
			return greeting, rpcerr.Invalid("holdings", "a holding has no valid name, UID and stamp")
		}
		greeting.Holdings[name], stamps[name] = holding, holding.GetStamp()
	}
	if hello.GetLastRemoval().GetCounter() > 0 {
		stamps[""] = hello.GetLastRemoval()
	}
	for name, stamp := range stamps {
		origin, err := e.OriginOf(ctx, stamp)
		if err == nil && origin == store.OriginAhead {
			err = e.StartEpoch(ctx)
		}
		if err != nil {
			return greeting, err
		}
		if origin != store.OriginHere {
			greeting.Foreign[name] = stamp
		}
	}
	return greeting, nil
}

func (e *edit) meet(ctx context.Context, cluster *store.Cluster, greeting plan.Greeting, settings *agentv1.Settings) error {
	current, err := assignmentsBy(ctx, e.Reader, aboutCluster(cluster.GetName()), (*towlinev1.Delivery).GetDistribution)
	if err != nil {
		return err
	}
	restored, err := e.ClearRestored(ctx, cluster.GetName())
	if err != nil {
		return err
	}
	if restored && settings.GetFrozen() && cluster.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE {
		// To thaw it would undo whatever fix by hand it was frozen for.
		cluster.Mode = towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED
		e.warn(aboutCluster(cluster.GetName()), "StillFrozen", "the agent was frozen after the backup that the hub was restored from, so the cluster is suspended")
	}
	// What was Held has missed any change since, and a purge also takes what the agent brings.
	replan := cluster.GetPurging()
	for name := range sets.KeySet(current).Union(sets.KeySet(greeting.Holdings)) {
		s := step{current[name], plan.Meet(cluster.GetName(), name, current[name], greeting, e.now)}
		replan = replan || s.current != nil && s.current.Held != nil
		if err := e.take(ctx, s); err != nil {
			return err
		}
	}
	if !replan {
		return nil
	}
	return e.replanCluster(ctx, cluster)
}

// CloseLink records the end of a link, unless its cluster has a newer one.
func (f *Fleet) CloseLink(ctx context.Context, link Link, heard time.Time, reason, message string) error {
	err := f.report(ctx, link, func(e *edit, cluster *store.Cluster) error {
		cluster.LastSeen = heard
		e.setOffline(cluster, reason, message)
		return e.save(ctx, cluster)
	})
	if errors.Is(err, ErrDisplaced) || rpcerr.Reason(err) == towlinev1.ErrorReason_ERROR_REASON_KEY_REVOKED {
		return nil
	}
	return err
}

// SetAlarm sets a cluster's DuplicateAgent or ClockSkew condition. An empty message clears it.
func (f *Fleet) SetAlarm(ctx context.Context, link Link, kind, message string) error {
	return f.report(ctx, link, func(e *edit, cluster *store.Cluster) error {
		e.setAlarm(cluster, kind, message)
		return e.PutCluster(ctx, cluster)
	})
}

// Orders returns what a link should carry now. known has the stamp that the agent has for each name.
func (f *Fleet) Orders(ctx context.Context, link Link, known map[string]*agentv1.Stamp, can []agentv1.Capability) (orders *agentv1.Orders, err error) {
	cluster, err := link.cluster(ctx, f.Store.Reader)
	if err != nil {
		return orders, err
	}
	orders, steps, err := f.decideOrders(ctx, f.Store.Reader, cluster, known, can)
	if err != nil || len(steps) == 0 {
		return orders, err
	}
	// An offer is stored before it is made, or a deletion might not wait for this agent.
	err = f.report(ctx, link, func(e *edit, cluster *store.Cluster) error {
		if orders, steps, err = f.decideOrders(ctx, e.Reader, cluster, known, can); err != nil {
			return err
		}
		return e.take(ctx, steps...)
	})
	return orders, err
}

func (f *Fleet) decideOrders(ctx context.Context, db store.Reader, cluster *store.Cluster, known map[string]*agentv1.Stamp, can []agentv1.Capability) (*agentv1.Orders, []step, error) {
	orders := &agentv1.Orders{Settings: &agentv1.Settings{Frozen: cluster.GetMode() != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE}}
	if orders.Settings.GetFrozen() {
		return orders, nil, nil
	}
	assignments, err := db.Assignments(ctx, aboutCluster(cluster.GetName()))
	var steps []step
	for _, a := range assignments {
		if !plan.Due(a, known[a.Delivery.GetDistribution()]) {
			continue
		}
		next, send := plan.Offer(a, assignments, can)
		if send {
			orders.Assignments = append(orders.Assignments, a.Order)
		}
		steps = append(steps, step{a, next})
	}
	return orders, slices.DeleteFunc(steps, func(s step) bool { return s.next == s.current }), err
}

// Start is for a hub that has just started. It may be running on an older copy of its database, so
// it starts a new epoch. The agents that it had are neither connected nor known to be gone.
func (f *Fleet) Start(ctx context.Context) error {
	return f.update(ctx, "", false, func(e *edit) error {
		return errors.Join(e.StartEpoch(ctx), e.AwaitLinks(ctx), e.changeRollouts(ctx, func(p *storev1.Progress) *storev1.Progress { return plan.RestartClocks(p, e.now) }))
	})
}

// ExpireAwaitedLinks marks as offline the clusters whose agents have not come back.
func (f *Fleet) ExpireAwaitedLinks(ctx context.Context) error {
	return f.update(ctx, "", false, func(e *edit) error {
		summaries, err := store.All(e.ClusterSummaries(ctx))
		if err != nil {
			return err
		}
		for _, summary := range summaries {
			if summary.Link != store.LinkAwaited {
				continue
			}
			cluster, err := e.Cluster(ctx, summary.Name)
			if err != nil {
				return err
			}
			e.setOffline(cluster, "NotReturned", "the agent did not come back after the hub started")
			if err := e.save(ctx, cluster); err != nil {
				return err
			}
		}
		return nil
	})
}
