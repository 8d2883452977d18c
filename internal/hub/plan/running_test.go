package plan

import (
	"fmt"
	"strings"
	"testing"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// reportedOn returns the assignment that follows before, once its agent has applied every object of a revision.
func reportedOn(before *Assignment, revision int64, delivery *towlinev1.Delivery) *Assignment {
	delivery.Revision = revision
	delivery.AppliedRevision = revision
	delivery.Objects = &towlinev1.ObjectCounts{Total: 2, Applied: 2, Healthy: 1}
	hold := &agentv1.Hold{Content: fmt.Append(nil, revision)}
	next := &Assignment{
		Order:    &agentv1.Assignment{Stamp: &agentv1.Stamp{Counter: revision}, Action: &agentv1.Assignment_Hold{Hold: hold}},
		Offered:  true,
		Delivery: delivery,
	}
	next.Running = TrackRunning(before, next)
	return next
}

func expectRunning(t *testing.T, a *Assignment, want string) {
	t.Helper()
	var got []string
	for _, content := range RunningOf(a).GetContents() {
		word := string(content.GetDigest())
		if content.GetApplied() {
			word += "(applied)"
		}
		got = append(got, word)
	}
	if RunningOf(a).GetUnknown() {
		got = append(got, "unknown")
	}
	if strings.Join(got, " ") != want {
		t.Errorf("the cluster may run %q, want %q", got, want)
	}
}

func TestAClusterThatNeverGetsHealthyHasBoundedRunningContent(t *testing.T) {
	var a *Assignment
	for revision := range int64(maxRunning + 2) {
		a = reportedOn(a, revision+1, &towlinev1.Delivery{State: deliveryFailed})
	}
	expectRunning(t, a, "3 4 5 6 7 8 9 10(applied) unknown")
	a = reportedOn(a, 11, &towlinev1.Delivery{State: deliveryHealthy})
	expectRunning(t, a, "11(applied)")
	if a.Running != nil {
		t.Error("a healthy delivery stores what it runs")
	}
}

func TestDriftEndsEarlierContentOnlyIfNothingIsRollingOut(t *testing.T) {
	drifted := &towlinev1.ObjectStatus{State: towlinev1.ObjectState_OBJECT_STATE_DRIFTED}
	rolling := &towlinev1.ObjectStatus{State: towlinev1.ObjectState_OBJECT_STATE_PROGRESSING}
	a := reportedOn(nil, 1, &towlinev1.Delivery{State: deliveryHealthy})
	a = reportedOn(a, 2, &towlinev1.Delivery{State: deliveryDrifted, Problems: []*towlinev1.ObjectStatus{drifted, rolling}})
	expectRunning(t, a, "1 2(applied)")
	a = reportedOn(a, 2, &towlinev1.Delivery{State: deliveryDrifted, Problems: []*towlinev1.ObjectStatus{drifted}})
	expectRunning(t, a, "2(applied)")
}

func TestARevertThatIsUnderWayLeavesBothRunning(t *testing.T) {
	a := reportedOn(nil, 1, &towlinev1.Delivery{State: deliveryHealthy})
	a = reportedOn(a, 2, &towlinev1.Delivery{State: deliveryProgressing})
	a = reportedOn(a, 2, &towlinev1.Delivery{State: deliveryFailed, Reason: protocol.ReasonReverted})
	expectRunning(t, a, "1 2")
}

func TestAHelloNamesContentThatTheHubHasForgotten(t *testing.T) {
	a := reportedOn(nil, 5, &towlinev1.Delivery{State: deliveryProgressing})
	if WithHolding(a, &agentv1.Holding{Stamp: a.Order.GetStamp(), Content: []byte("5")}) != a {
		t.Error("a holding that is no news changes the assignment")
	}
	expectRunning(t, WithHolding(a, &agentv1.Holding{Stamp: &agentv1.Stamp{Counter: 3}, Content: []byte("3")}), "5(applied) 3")
	expectRunning(t, WithHolding(a, nil), "5")
	expectRunning(t, a, "5(applied)")
}
