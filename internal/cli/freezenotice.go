package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
	"github.com/towline-io/towline/pkg/client"
)

// maxFreezeWarnings is how many freezes get a warning of their own. The rest share one.
const maxFreezeWarnings = 5

func (a *app) pastFreezeFlag(cmd *cobra.Command, names *[]string) {
	cmd.Flags().StringSliceVar(names, "past-freeze", nil,
		"do not wait for this freeze, which must be yours unless you are an admin; it is recorded, and can be repeated")
	completeFlag(cmd, "past-freeze", a.completeFreeze())
}

// changedDistributions names the distributions that a plan changes.
func changedDistributions(plan *client.SetResult) (names []string) {
	for _, d := range plan.Distributions {
		if d.GetAction() != actionUnchanged && d.GetAction() != actionSkip {
			names = append(names, d.GetName())
		}
	}
	return names
}

// warnOfFreezes names the freezes that changes of some distributions wait for. passed has those that they were let past.
// It is for the calls whose answers do not say so. That of an apply does.
func (a *app) warnOfFreezes(ctx context.Context, passed []string, distributions ...string) {
	if len(distributions) == 0 {
		return
	}
	a.warnOfSiteFreezes(ctx, distributions...)
	freezes, covered, err := a.freezesInTheWay(ctx, passed, distributions)
	if err != nil {
		a.warn("cannot tell whether a freeze is in the way: " + status.Convert(err).Message())
		return
	}
	var others []string
	for i, f := range freezes {
		if i < maxFreezeWarnings {
			a.warn(describeObstacle(f, covered[f.GetName()]))
		} else {
			others = append(others, f.GetName())
		}
	}
	if len(others) > 0 {
		a.warn("changes also wait for " + display.FreezeNames(others) + "; see `towline get freezes`")
	}
}

// freezesInTheWay returns the freezes in force that cover any of some distributions, and by name which of those each covers.
func (a *app) freezesInTheWay(
	ctx context.Context, passed, distributions []string,
) (freezes []*towlinev1.Freeze, covered map[string][]string, _ error) {
	// Most fleets have no freeze, and one call then answers for a whole set.
	first, err := seq.Collect(a.freezesIfAny(ctx, &towlinev1.ListFreezesRequest{PageSize: 1}), 1)
	if err != nil || len(first) == 0 {
		return nil, nil, err
	}
	covered = map[string][]string{}
	for _, name := range distributions {
		for f, err := range a.freezesIfAny(ctx, &towlinev1.ListFreezesRequest{Distribution: name, PageSize: largePage}) {
			if status.Code(err) == codes.NotFound { // A plan may add the distribution, and a deletion may have ended.
				break
			}
			if err != nil {
				return nil, nil, err
			}
			if f.GetState() != towlinev1.FreezeState_FREEZE_STATE_ACTIVE || slices.Contains(passed, f.GetName()) {
				continue
			}
			if covered[f.GetName()] == nil {
				freezes = append(freezes, f)
			}
			covered[f.GetName()] = append(covered[f.GetName()], name)
		}
	}
	return freezes, covered, nil
}

// warnOfSiteFreezes names the clusters that have some distributions, and are frozen on site. No answer of the hub's says so.
func (a *app) warnOfSiteFreezes(ctx context.Context, distributions ...string) {
	if len(distributions) == 0 {
		return
	}
	clusters, covered, err := a.siteFreezesInTheWay(ctx, distributions)
	switch {
	case err != nil:
		a.warn("cannot tell whether a cluster is frozen on site: " + status.Convert(err).Message())
	case len(clusters) > 0:
		a.warn(fmt.Sprintf("changes of %s wait for a freeze on site at %s; no flag passes that; see `towline describe cluster %s`",
			text.List(covered), text.List(clusters), clusters[0]))
	}
}

// siteFreezesInTheWay returns the clusters that are frozen on site and have any of some distributions, and those distributions.
func (a *app) siteFreezesInTheWay(ctx context.Context, distributions []string) (clusters, covered []string, _ error) {
	frozen := sets.New[string]()
	for cluster, err := range a.hub.ListClusters(ctx, &towlinev1.ListClustersRequest{PageSize: largePage}) {
		if err != nil {
			return nil, nil, err
		}
		if cluster.GetStatus().GetSiteFreeze() != nil {
			frozen.Insert(cluster.GetName())
		}
	}
	if frozen.Len() == 0 {
		return nil, nil, nil
	}
	inTheWay := sets.New[string]()
	for _, name := range distributions {
		deliveries, err := seq.Collect(a.hub.ListDeliveries(ctx, &towlinev1.ListDeliveriesRequest{Distribution: name, PageSize: largePage}), 0)
		if err != nil && status.Code(err) != codes.NotFound { // A plan may add the distribution.
			return nil, nil, err
		}
		if these := frozen.Intersection(sets.New(clustersOf(deliveries)...)); these.Len() > 0 {
			inTheWay = inTheWay.Union(these)
			covered = append(covered, name)
		}
	}
	return sets.List(inTheWay), covered, nil
}

// warnOfFrozenPurge names the freezes that the purge of a cluster waits for. It leaves errors to the purge.
func (a *app) warnOfFrozenPurge(ctx context.Context, name string) {
	var inForce []string
	for f, err := range a.freezesIfAny(ctx, &towlinev1.ListFreezesRequest{Cluster: name, PageSize: largePage}) {
		if err == nil && f.GetState() == towlinev1.FreezeState_FREEZE_STATE_ACTIVE {
			inForce = append(inForce, f.GetName())
		}
	}
	if len(inForce) > 0 {
		a.warn("the purge waits for " + display.FreezeNames(inForce) + "; see `towline get freezes --cluster " + name + "`")
	}
	cluster, err := a.hub.Clusters.GetCluster(ctx, &towlinev1.GetClusterRequest{Name: name})
	if err == nil && cluster.GetStatus().GetSiteFreeze() != nil {
		a.warn("the purge waits for a freeze on site, " + display.SiteFreeze(cluster))
	}
}

func describeObstacle(f *towlinev1.Freeze, distributions []string) string {
	what := fmt.Sprintf("changes of %s wait for the freeze %s", text.List(distributions), f.GetName())
	if f.GetRevision() != 0 {
		what = fmt.Sprintf("the pin %s keeps %s at revision %d", f.GetName(), text.List(distributions), f.GetRevision())
	}
	return fmt.Sprintf("%s on %s, %s; %s says: %s",
		what, display.FreezeClusters(f), display.FreezeEnd(f, time.Local), f.GetAuthor(), f.GetReason())
}
