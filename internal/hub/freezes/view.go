package freezes

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
)

// find returns a freeze by name, unless it has ended.
func find(ctx context.Context, db store.Reader, name string, now time.Time) (*plan.Freeze, error) {
	if !request.IsName(name) {
		return nil, request.NotFound("freeze", name)
	}
	stored, err := db.Freeze(ctx, name)
	if err != nil {
		return nil, request.LookupError(err, "freeze", name)
	}
	freeze := plan.CompileFreeze(stored)
	if freeze.EndedAt(now) {
		return nil, request.NotFound("freeze", name)
	}
	return freeze, nil
}

// view returns all of a freeze, with what the hub works out.
func view(freeze *plan.Freeze, clusterCount int, now time.Time) *towlinev1.Freeze {
	shown := proto.CloneOf(freeze.Freeze)
	shown.ClusterCount = int32(clusterCount)
	shown.State = towlinev1.FreezeState_FREEZE_STATE_SCHEDULED
	if freeze.ActiveAt(now) {
		shown.State = towlinev1.FreezeState_FREEZE_STATE_ACTIVE
	}
	return shown
}

// viewer is what one user can see of some freezes.
type viewer struct {
	user  *towlinev1.User
	scope plan.Scope
	// clusters has the user's clusters, and counts how many of them each freeze covers.
	clusters map[string]plan.Cluster
	counts   map[*plan.Freeze]int
	// known has the distributions that they can read. For an operator it also has those
	// that the freezes name, and that are on their clusters. It is nil if they may know of all.
	known sets.Set[string]
}

func newViewer(ctx context.Context, db store.Reader, user *towlinev1.User, freezes []*plan.Freeze) (*viewer, error) {
	v := &viewer{user: user, scope: access.ScopeOf(user), clusters: map[string]plan.Cluster{}, counts: map[*plan.Freeze]int{}}
	candidates, err := candidatesFor(ctx, db, freezes)
	if err != nil {
		return nil, err
	}
	index := plan.IndexByCluster(freezes)
	for _, cluster := range candidates {
		if !v.scope.Has(cluster.Labels) {
			continue
		}
		v.clusters[cluster.Name] = cluster
		for _, freeze := range index.Covering(cluster) {
			v.counts[freeze]++
		}
	}
	if !v.scope.Confined() {
		return v, nil
	}
	v.known = sets.New[string]()
	for dist, err := range db.Distributions(ctx, "") {
		if err != nil {
			return nil, err
		}
		if dist.Within(v.scope) {
			v.known.Insert(dist.GetName())
		}
	}
	named := sets.New[string]()
	for _, freeze := range freezes {
		named.Insert(freeze.GetDistributions()...)
	}
	return v, v.addDelivered(ctx, db, named)
}

// addDelivered lets an operator know those of some distributions that have a delivery on one of their clusters.
func (v *viewer) addDelivered(ctx context.Context, db store.Reader, names sets.Set[string]) error {
	if v.known == nil || !access.SeesEveryDelivery(v.user) {
		return nil
	}
	names = names.Difference(v.known)
	if names.Len() == 0 {
		return nil
	}
	fleet, err := delivery.AllClusters(ctx, db, false)
	if err != nil {
		return err
	}
	own := sets.New[string]()
	for _, cluster := range fleet {
		if v.scope.Has(cluster.Labels) {
			own.Insert(cluster.Name)
		}
	}
	for name := range names {
		assigned, err := db.ClustersAssigned(ctx, name)
		if err != nil {
			return err
		}
		if own.HasAny(assigned...) {
			v.known.Insert(name)
		}
	}
	return nil
}

// knows reports whether the user may know of a distribution.
func (v *viewer) knows(distribution string) bool { return v.known == nil || v.known.Has(distribution) }

// seesAllOf reports whether nothing of a freeze is hidden from the user.
func (v *viewer) seesAllOf(freeze *plan.Freeze) bool {
	return !v.scope.Confined() || isAuthor(v.user, freeze)
}

// sees reports whether a freeze is the user's own, or can keep back something of theirs.
func (v *viewer) sees(freeze *plan.Freeze) bool {
	team, own := protocol.Namespaces(freeze.GetNamespaces()), v.scope.Namespaces()
	switch {
	case v.seesAllOf(freeze):
		return true
	case v.counts[freeze] == 0:
		return false
	case team.Confined() && own.Confined() && !slices.ContainsFunc(team, own.Has):
		return false
	}
	return len(freeze.GetDistributions()) == 0 || slices.ContainsFunc(freeze.GetDistributions(), v.knows)
}

// view returns as much of a freeze as the user may see.
func (v *viewer) view(freeze *plan.Freeze, now time.Time) *towlinev1.Freeze {
	shown := view(freeze, v.counts[freeze], now)
	if !v.seesAllOf(freeze) {
		v.hideOthersNames(shown)
	}
	return shown
}

// hideOthersNames takes out of a freeze the names of clusters, distributions and namespaces that are not the user's.
func (v *viewer) hideOthersNames(shown *towlinev1.Freeze) {
	shown.Targets.ClusterNames = slices.DeleteFunc(shown.GetTargets().GetClusterNames(), func(name string) bool {
		_, isOwn := v.clusters[name]
		return !isOwn
	})
	shown.Distributions = slices.DeleteFunc(shown.GetDistributions(), func(name string) bool { return !v.knows(name) })
	if own := v.scope.Namespaces(); own.Confined() {
		shown.Namespaces = slices.DeleteFunc(shown.GetNamespaces(), func(name string) bool { return !own.Has(name) })
	}
}

// Get returns a freeze by name, as a user sees it.
func (s *Service) Get(ctx context.Context, user *towlinev1.User, name string) (*towlinev1.Freeze, error) {
	db, now := s.db.Store.Reader, time.Now()
	freeze, err := find(ctx, db, name, now)
	if err != nil {
		return nil, err
	}
	v, err := newViewer(ctx, db, user, []*plan.Freeze{freeze})
	if err != nil {
		return nil, err
	}
	if !v.sees(freeze) {
		return nil, request.NotFound("freeze", name)
	}
	return v.view(freeze, now), nil
}
