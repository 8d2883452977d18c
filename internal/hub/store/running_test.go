package store

import (
	"fmt"
	"testing"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
)

func assignedWeb(cluster string, revision int64, state towlinev1.DeliveryState) *plan.Assignment {
	hold := &agentv1.Hold{Content: fmt.Append(nil, "content-", revision)}
	return &plan.Assignment{
		Order:    &agentv1.Assignment{Stamp: &agentv1.Stamp{Counter: revision}, Action: &agentv1.Assignment_Hold{Hold: hold}},
		Offered:  true,
		Delivery: &towlinev1.Delivery{Distribution: "web", DistributionUid: "uid", Cluster: cluster, Revision: revision, State: state},
	}
}

func TestWhatClustersMayRunIsStoredAndFound(t *testing.T) {
	const healthy, waiting = towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY, towlinev1.DeliveryState_DELIVERY_STATE_WAITING
	for name, opener := range openers {
		t.Run(name, func(t *testing.T) {
			s, ctx := migrated(t, opener(t)), t.Context()
			for _, a := range []*plan.Assignment{
				assignedWeb("a", 1, healthy), assignedWeb("a", 2, waiting), assignedWeb("a-1", 2, healthy), assignedWeb("new", 2, waiting),
			} {
				write(t, s, func(tx *Tx) error {
					check(t, tx.PutCluster(ctx, named(a.Delivery.GetCluster())))
					return tx.PutAssignment(ctx, a, false)
				})
			}
			same := func(got any, err error) func(string) {
				return func(want string) {
					t.Helper()
					if err != nil || fmt.Sprint(got) != want {
						t.Errorf("got %v and the error %v, want %s", got, err, want)
					}
				}
			}
			running := func(filter RunningFilter) (found []string, _ error) {
				filter.Distribution, filter.Limit = "web", 10
				rows, err := s.RunningOnClusters(ctx, filter)
				for _, on := range rows {
					found = append(found, on.Cluster)
					for _, content := range plan.RunningOf(on.Assignment).GetContents() {
						found = append(found, string(content.GetDigest()))
					}
					if plan.RunningOf(on.Assignment).GetUnknown() {
						found = append(found, "unknown")
					}
				}
				return found, err
			}
			same(running(RunningFilter{}))("[a content-1 a-1 content-2 new]")
			same(running(RunningFilter{From: "a "}))("[a-1 content-2 new]")
			same(running(RunningFilter{Clusters: []string{"a", "a-1"}, OnlyInDoubt: true}))("[a content-1]")
			same(s.ClustersInDoubt(ctx))("[a new]")
			same(s.HasInDoubt(ctx, "web"))("true")
			same(s.AssignedNames(ctx, ""))("[web]")
			same(s.AssignedRevisions(ctx, "web"))("[2]")
			same(s.VariantsOf(ctx, "web", 2))("[]")
			stored, err := All(s.StoredRunning(ctx))
			same(len(stored), err)("2")
		})
	}
}
