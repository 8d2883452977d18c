package api

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/audit"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/freezes"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/hub/signin"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
)

// GrantsToTry returns some of a caller's grants, in the order in which to try a call under them. req may be nil.
//
// A grant that cannot see what the request names would often answer with an empty list, and not with a refusal.
// So it is left out, unless none can.
func GrantsToTry(ctx context.Context, db *store.Store, grants []*towlinev1.User, method string, req any) ([]*towlinev1.User, error) {
	if nested, ok := req.(interface {
		GetApply() *towlinev1.ApplyDistributionRequest
	}); ok && nested.GetApply() != nil {
		req = nested.GetApply()
	}
	sortFor(grants, path.Base(method), req)
	cluster, distribution := namedBy(method, req)
	grants, err := GrantsThatSee(ctx, db, grants, cluster, distribution)
	if err != nil {
		return nil, err
	}
	first := grants[0]
	grants = slices.DeleteFunc(grants, func(grant *towlinev1.User) bool { return auth.CheckRole(ctx, grant) != nil })
	if len(grants) == 0 {
		audit.CallOf(ctx).SetCaller(first, auth.TokenID(ctx))
		return nil, auth.CheckRole(ctx, first)
	}
	return grants, nil
}

// sortFor puts first the grant that sees most, for a list. Any other call gets the one that can do most, so a diff is
// made under the grant that will apply it. For a distribution, grants that have its namespace and its clusters come first.
func sortFor(grants []*towlinev1.User, verb string, req any) {
	if strings.HasPrefix(verb, "List") || strings.HasPrefix(verb, "Watch") || verb == "Query" {
		signin.SortByReach(grants)
		if strings.HasSuffix(verb, "Deliveries") || strings.HasSuffix(verb, "Events") || verb == "ListObjects" {
			preferOperator(grants)
		}
		return
	}
	if create, ok := req.(*towlinev1.CreateFreezeRequest); ok {
		preferWholeFreeze(grants, create.GetFreeze().GetTargets())
		return
	}
	apply, ok := req.(*towlinev1.ApplyDistributionRequest)
	if !ok {
		return
	}
	slices.SortStableFunc(grants, func(a, b *towlinev1.User) int { return misfit(a, apply.GetSpec()) - misfit(b, apply.GetSpec()) })
}

// preferWholeFreeze puts first the grants under which a freeze covers all that it asks for.
func preferWholeFreeze(grants []*towlinev1.User, targets *towlinev1.Targets) {
	rank := func(grant *towlinev1.User) int {
		if freezes.CoversAllOf(grant, targets) {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(grants, func(a, b *towlinev1.User) int { return rank(a) - rank(b) })
}

// preferOperator puts an operator's grant first if it covers the first one, since it then sees more deliveries than a higher role does.
func preferOperator(grants []*towlinev1.User) {
	first := access.ScopeOf(grants[0])
	if !first.Confined() {
		return
	}
	i := slices.IndexFunc(grants, func(grant *towlinev1.User) bool {
		return access.SeesEveryDelivery(grant) && access.ScopeOf(grant).Covers(first)
	})
	if i > 0 {
		grants[0], grants[i] = grants[i], grants[0]
	}
}

// misfit counts what speaks against applying a spec under a grant.
func misfit(grant *towlinev1.User, spec *towlinev1.DistributionSpec) (count int) {
	if !protocol.HasRole(grant, towlinev1.Role_ROLE_EDITOR) {
		count += 4
	}
	if namespaces := grant.GetNamespaces(); len(namespaces) > 0 && !slices.Contains(namespaces, spec.GetNamespace()) {
		count += 2
	}
	if !plan.ScopeOf(grant.GetClusterSelector()).Covers(plan.ScopeOf(spec.GetTargets().GetClusterSelector())) {
		count++
	}
	return count
}

// namedBy returns the cluster and the distribution that a request names, if any.
func namedBy(method string, req any) (cluster, distribution string) {
	if named, ok := req.(interface{ GetCluster() string }); ok {
		cluster = named.GetCluster()
	}
	if named, ok := req.(interface{ GetDistribution() string }); ok {
		distribution = named.GetDistribution()
	}
	if named, ok := req.(interface{ GetName() string }); ok {
		switch path.Base(path.Dir(method)) {
		case towlinev1.ClusterService_ServiceDesc.ServiceName:
			cluster = named.GetName()
		case towlinev1.DistributionService_ServiceDesc.ServiceName, towlinev1.RolloutService_ServiceDesc.ServiceName:
			distribution = named.GetName()
		}
	}
	return cluster, distribution
}

// GrantsThatSee returns the grants that can see a cluster and a distribution, or all if none can. Either name may be empty.
func GrantsThatSee(
	ctx context.Context, db *store.Store, grants []*towlinev1.User, cluster, distribution string,
) ([]*towlinev1.User, error) {
	if request.IsName(cluster) {
		stored, err := db.Cluster(ctx, cluster)
		if err == nil {
			grants = narrow(grants, func(scope plan.Scope) bool { return scope.Has(stored.GetLabels()) })
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
	}
	if request.IsName(distribution) {
		stored, err := db.Distribution(ctx, distribution)
		if err == nil {
			grants = narrow(grants, stored.Within)
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
	}
	return grants, nil
}

func narrow(grants []*towlinev1.User, sees func(plan.Scope) bool) []*towlinev1.User {
	seeing := slices.DeleteFunc(slices.Clone(grants), func(grant *towlinev1.User) bool { return !sees(access.ScopeOf(grant)) })
	if len(seeing) == 0 {
		return grants
	}
	return seeing
}
