package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/pkg/client"
)

// change makes a change to the selected clusters, and says so with the word done.
func (a *app) change(ctx context.Context, s selection, req *towlinev1.BatchUpdateClustersRequest, done string) error {
	req.Name = s.name
	req.LabelSelector = s.selector
	before := a.clustersBefore(ctx, s, req.GetChange())
	resp, err := a.updateClusters(ctx, req)
	if req.GetValidateOnly() && client.Reason(err) == towlinev1.ErrorReason_ERROR_REASON_TOO_MANY_REMOVALS {
		a.sayRefusedEffects(ctx, req)
	}
	if err != nil {
		return err
	}
	if req.GetValidateOnly() {
		done = "(dry run) would be " + done
	}
	names, pending := resp.GetNames(), resp.GetPendingNames()
	switch {
	case s.name != "":
		a.say("cluster %s %s", s.name, done)
	case len(names) > 0:
		a.say("%s %s: %s", text.Count(len(names), "cluster"), done, text.List(names))
	case len(pending) > 0:
		return errors.New("every cluster that matches awaits approval: " + text.List(pending) + "; run `towline approve cluster` first")
	default:
		return noMatch(s.selector)
	}
	if len(pending) > 0 {
		a.warn("passed over what awaits approval: " + text.List(pending) + "; approving a cluster makes it active")
	}
	a.sayEffects(resp)
	a.sayWindows(before, req.GetChange(), resp.GetHastenedCount())
	a.warnOfFiles(before, req.GetChange())
	return nil
}

// updateClusters changes clusters. With an older hub, the response for one cluster says nothing of the effects.
func (a *app) updateClusters(
	ctx context.Context, req *towlinev1.BatchUpdateClustersRequest,
) (*towlinev1.BatchUpdateClustersResponse, error) {
	resp, err := a.hub.Clusters.BatchUpdateClusters(ctx, req)
	if req.GetName() == "" || status.Code(err) != codes.InvalidArgument {
		return resp, err
	}
	// An older hub refuses the name. Whatever else is wrong with the request, this call says it too.
	_, err = a.hub.Clusters.UpdateCluster(ctx, &towlinev1.UpdateClusterRequest{
		Name: req.GetName(), Change: req.GetChange(), MaxRemovals: req.GetMaxRemovals(), ValidateOnly: req.GetValidateOnly(),
	})
	if err == nil && req.GetValidateOnly() {
		a.warn("the hub is too old to say what the cluster would gain and lose; upgrade it")
	}
	return nil, err
}

// sayRefusedEffects says what a dry run would do if its removals were allowed.
func (a *app) sayRefusedEffects(ctx context.Context, dryRun *towlinev1.BatchUpdateClustersRequest) {
	allowed := proto.CloneOf(dryRun)
	allowed.MaxRemovals = math.MaxInt32
	if resp, err := a.hub.Clusters.BatchUpdateClusters(ctx, allowed); err == nil { // If not, the refusal says enough.
		a.say("(dry run) the change would be refused; if its removals were allowed:")
		a.sayEffects(resp)
	}
}

func (a *app) sayEffects(resp *towlinev1.BatchUpdateClustersResponse) {
	for _, effect := range resp.GetEffects() {
		if line := describeEffect(effect); line != "" {
			a.say("%s", line)
		}
	}
	if removals := resp.GetRemovals(); len(removals) > 0 {
		a.say("this takes off %s", strings.Join(removals, ", "))
	}
}

// describeEffect returns "" for a loss, since the removals name every one of those.
func describeEffect(effect *towlinev1.ClusterEffect) string {
	name, clusters := effect.GetDistribution(), text.List(effect.GetClusters())
	if count := effect.GetClusterCount(); int(count) > len(effect.GetClusters()) {
		clusters = text.Count(count, "cluster")
	}
	var line string
	switch effect.GetKind() {
	case towlinev1.ClusterEffectKind_CLUSTER_EFFECT_KIND_GAINED:
		line = fmt.Sprintf("this puts %s on %s", name, clusters)
	case towlinev1.ClusterEffectKind_CLUSTER_EFFECT_KIND_CHANGED:
		line = fmt.Sprintf("this changes %s on %s", name, clusters)
	default:
		return ""
	}
	switch effect.GetWaitReason() {
	case protocol.ReasonWave:
		return line + ", when its wave comes"
	case protocol.ReasonWindow:
		return line + ", once its window is open; to skip the wait, use `towline set cluster` with --now"
	case protocol.ReasonFreeze:
		return line + ", once the freeze has ended; see `towline get freezes --distribution " + name + "`"
	case protocol.ReasonPinned:
		return line + ", once the pin has ended; see `towline get freezes --distribution " + name + "`"
	case protocol.ReasonSiteFreeze:
		return line + ", once the freeze on site has ended"
	default:
		return line
	}
}
