package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

// maxHoldings bounds the rows that one agent's word can make.
const maxHoldings = 2000

var (
	// ErrDisplaced ends a link whose cluster has a newer one.
	ErrDisplaced = status.Error(codes.Aborted, "a newer link of this cluster has taken over")
	// ErrContested refuses a link while another is being opened.
	ErrContested = status.Error(codes.Aborted, "another link of this cluster is being opened; try again shortly")
	// ErrNoLease ends what a replica was doing when it lost its lease.
	ErrNoLease = rpcerr.New(codes.Unavailable, towlinev1.ErrorReason_ERROR_REASON_DATABASE_UNAVAILABLE, "this replica of the hub has lost touch with its database; try again shortly")
)

// Link names one link of one agent. Only a cluster's newest link can change anything.
type Link struct {
	Agent
	// Replica holds the link.
	Replica    string
	Generation int64
}

// report runs fn as an errand of a link that is still its cluster's newest. fn reads the assignment of one
// distribution, or the whole cluster if that is empty.
func (f *Fleet) report(ctx context.Context, link Link, distribution string, fn func(context.Context, *edit) error) error {
	return f.share(ctx, store.Pair{Cluster: link.Cluster, Distribution: distribution}, func(ctx context.Context, e *edit) error {
		cluster, err := e.Outline(ctx, link.Cluster)
		if err := link.owns(cluster, err); err != nil {
			return err
		}
		if cluster.Generation != link.Generation || cluster.Replica != link.Replica {
			return ErrDisplaced
		}
		return fn(ctx, e)
	})
}

// amend is report for an errand that needs the cluster's own record.
func (f *Fleet) amend(ctx context.Context, link Link, fn func(context.Context, *edit, *store.Cluster) error) error {
	return f.report(ctx, link, "", func(ctx context.Context, e *edit) error {
		cluster, err := e.Cluster(ctx, link.Cluster)
		if err != nil {
			return err
		}
		return fn(ctx, e, cluster)
	})
}

// Opening is a cluster as its new link has left it.
type Opening struct {
	Cluster *store.Cluster
	Recollection
}

// Recollection is a cluster's assignments as they were when its link opened.
type Recollection []*plan.Assignment

// Repeats reports whether the first status of a holding on that link says only what is stored. After
// a restart of the hub nearly all do. It forgets that holding.
func (r Recollection) Repeats(holding *agentv1.Holding) bool {
	for i, a := range r {
		if a != nil && a.Delivery.GetDistribution() == holding.GetDistribution() {
			r[i] = nil
			return a.Held == nil && proto.Equal(a.Order.GetStamp(), holding.GetStamp()) && plan.Report(a, holding, time.Time{}) == a
		}
	}
	return false
}

// CheckHello refuses a greeting that is malformed or too large.
func CheckHello(hello *agentv1.Hello) error {
	if len(hello.GetHoldings()) > maxHoldings || len(hello.GetCapabilities()) > maxField {
		return rpcerr.Invalid("holdings", "the agent has over %d distributions or %d capabilities", maxHoldings, maxField)
	}
	for _, holding := range hello.GetHoldings() {
		if CheckName("", "", holding.GetDistribution()) != nil || holding.GetStamp().GetCounter() <= 0 || len(holding.GetUid()) > maxField || len(holding.GetContent()) > maxDigest {
			return rpcerr.Invalid("holdings", "a holding has no valid name, UID, stamp and content")
		}
	}
	return nil
}

// OpenLink gives a link the generation after its own, which is the one that it displaces, and compares what
// the agent holds with what it is assigned. hello has passed [CheckHello]. The opening has a cluster
// also with [store.ErrUncertain].
func (f *Fleet) OpenLink(ctx context.Context, link Link, hello *agentv1.Hello) (opening Opening, err error) {
	agent := link.Agent
	err = f.share(ctx, aboutCluster(link.Cluster), func(ctx context.Context, e *edit) error {
		opening = Opening{}
		cluster, err := recognise(ctx, e.Reader, agent)
		if err != nil {
			return err
		}
		if cluster.Link == store.LinkOnline && cluster.Generation != link.Generation {
			return ErrContested
		}
		if leased, err := e.HasReplica(ctx, link.Replica); !leased {
			return cmp.Or(err, ErrNoLease)
		}
		// This comes first, while the counter is still where the agent found it.
		greeting, err := e.readGreeting(ctx, hello)
		if err != nil {
			return err
		}
		cluster.Link, cluster.Replica, cluster.Generation, cluster.LastSeen = store.LinkOnline, link.Replica, e.nextStamp().GetCounter(), e.now
		cluster.Status.AgentVersion = clipField(hello.GetAgentVersion())
		cluster.Status.Tunnel, cluster.Status.Services = hello.GetTunnel(), validServices(hello.GetServices())
		if was := e.setCondition(cluster, condition.Connected, condition.True, "Linked", "the agent is connected"); was != condition.True {
			e.note(aboutCluster(agent.Cluster), "Connected", "agent %s connected, as the replica %s", cluster.GetStatus().GetAgentVersion(), clipField(hello.GetReplicaId()))
		}
		if err := e.meet(ctx, cluster, greeting, hello.GetSettings()); err != nil {
			return err
		}
		if err := e.takeFacts(ctx, cluster, hello.GetFacts()); err != nil {
			return err
		}
		opening.Cluster = cluster
		opening.Recollection, err = e.Assignments(ctx, aboutCluster(link.Cluster))
		return cmp.Or(err, e.save(ctx, cluster))
	})
	return opening, err
}

func validServices(names []string) []string {
	names = slices.Clone(names[:min(len(names), protocol.MaxServices)])
	return slices.DeleteFunc(names, func(name string) bool { return protocol.CheckService(name) != nil })
}

// readGreeting finds those of an agent's stamps that are not this hub's.
func (e *edit) readGreeting(ctx context.Context, hello *agentv1.Hello) (plan.Greeting, error) {
	greeting := plan.Greeting{Holdings: map[string]*agentv1.Holding{}, Foreign: map[string]*agentv1.Stamp{}}
	stamps := map[string]*agentv1.Stamp{}
	for _, holding := range hello.GetHoldings() {
		name := holding.GetDistribution()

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
	restored := cluster.Restored
	cluster.Restored = false
	if restored && settings.GetFrozen() && cluster.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE {
		// To thaw it would undo whatever fix by hand it was frozen for.
		cluster.Mode = towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED
		e.warn(aboutCluster(cluster.GetName()), "StillFrozen", "the agent was frozen after the backup that the hub was restored from, so the cluster is suspended")
	}
	// What was Held has missed any change since, a purge also takes what the agent brings, and a turn may come back.
	replan := cluster.GetPurging()
	for name := range sets.KeySet(current).Union(sets.KeySet(greeting.Holdings)) {
		s := step{current[name], plan.Meet(cluster.GetName(), name, current[name], greeting, e.now)}
		met := s.next
		s.next = plan.Reinstate(met, greeting.Holdings[name])
		replan = replan || s.current != nil && s.current.Held != nil || s.next != met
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
	return f.endLink(ctx, link, heard, func(e *edit, cluster *store.Cluster) { e.setOffline(cluster, reason, message) })
}

// AwaitLink is CloseLink for a link that the hub has ended, so that its agent goes to another replica.
func (f *Fleet) AwaitLink(ctx context.Context, link Link, heard time.Time, patience time.Duration) error {
	return f.endLink(ctx, link, heard, func(e *edit, cluster *store.Cluster) {
		cluster.Link, cluster.AwaitedUntil = store.LinkAwaited, e.now.Add(patience)
	})
}

func (f *Fleet) endLink(ctx context.Context, link Link, heard time.Time, end func(*edit, *store.Cluster)) error {
	err := f.amend(ctx, link, func(ctx context.Context, e *edit, cluster *store.Cluster) error {
		cluster.LastSeen = heard
		end(e, cluster)
		return e.save(ctx, cluster)
	})
	if errors.Is(err, ErrDisplaced) || rpcerr.Reason(err) == towlinev1.ErrorReason_ERROR_REASON_KEY_REVOKED {
		return nil
	}
	return err
}

// SetAlarm sets a cluster's DuplicateAgent or ClockSkew condition. An empty message clears it.
func (f *Fleet) SetAlarm(ctx context.Context, link Link, kind, message string) error {
	return f.amend(ctx, link, func(ctx context.Context, e *edit, cluster *store.Cluster) error {
		e.setAlarm(cluster, kind, message)
		return e.PutCluster(ctx, cluster)
	})
}
