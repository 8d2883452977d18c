package cli

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
)

// reachOf returns what a deletion would touch. Every hub either keeps to validate_only, or refuses a field that it does not know.
func (a *app) reachOf(ctx context.Context, req *towlinev1.DeleteDistributionRequest) (*towlinev1.DeleteDistributionResponse, error) {
	dryRun := proto.CloneOf(req)
	dryRun.ValidateOnly = true
	return a.hub.Distributions.DeleteDistribution(ctx, dryRun)
}

func (a *app) sayReach(ctx context.Context, req *towlinev1.DeleteDistributionRequest) error {
	reach, err := a.reachOf(ctx, req)
	if err != nil {
		return err
	}
	switch name, clusters := req.GetName(), reach.GetRemainingClusters(); {
	case len(clusters) == 0:
		a.say("distribution %s (dry run) would be deleted; no cluster has it", name)
	case req.GetOrphan():
		a.say("distribution %s (dry run) would be deleted, and its objects left running on %s", name, countAndList(clusters))
	default:
		a.say("distribution %s (dry run) would be deleted from %s", name, countAndList(clusters))
	}
	a.warnOfDeleteHooks(req, reach)
	a.warnOfDependents(req, reach)
	a.warnOfFreezes(ctx, nil, req.GetName())
	return nil
}

// confirmDeletion shows a person at a terminal what a deletion would touch, and asks them.
func (a *app) confirmDeletion(ctx context.Context, req *towlinev1.DeleteDistributionRequest) error {
	if !a.asks() {
		return nil
	}
	reach, err := a.reachOf(ctx, req)
	if err != nil {
		return err
	}
	a.warnOfDeleteHooks(req, reach)
	a.warnOfDependents(req, reach)
	a.warnOfFreezes(ctx, nil, req.GetName())
	clusters := text.Count(len(reach.GetRemainingClusters()), "cluster")
	if req.GetOrphan() {
		return a.confirm(ctx, fmt.Sprintf("Stop managing %s, and leave its objects running on %s?", req.GetName(), clusters))
	}
	return a.confirm(ctx, fmt.Sprintf("Delete %s, and its objects on %s?", req.GetName(), clusters))
}

func (a *app) warnOfDependents(req *towlinev1.DeleteDistributionRequest, resp *towlinev1.DeleteDistributionResponse) {
	dependents := strings.Join(resp.GetDependents(), ", ")
	switch {
	case dependents == "":
	case req.GetOrphan() || len(resp.GetRemainingClusters()) == 0:
		a.warn("what depends on it can ship nothing until it is dropped from their dependsOn: " + dependents)
	default:
		a.warn("it stays on each cluster for as long as what depends on it does: " + dependents)
	}
}

func countAndList(clusters []string) string {
	return text.Count(len(clusters), "cluster") + ": " + text.List(clusters)
}
