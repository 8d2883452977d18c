package server

import (
	"cmp"
	"slices"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
)

// maxDistributionSeries is how many distributions are named in a scrape. Any editor can add one.
const maxDistributionSeries = 200

var unhealthyDistributions = describe("towline_distributions_unhealthy",
	"1 for each distribution whose newest revision is not healthy. At most 200 have a series, and failures get theirs first.",
	"distribution", "state")

// unhealthyStates has the most urgent first.
var unhealthyStates = []towlinev1.RevisionState{
	towlinev1.RevisionState_REVISION_STATE_ROLLBACK_FAILED,
	towlinev1.RevisionState_REVISION_STATE_FAILED,
	towlinev1.RevisionState_REVISION_STATE_ROLLING_BACK,
	towlinev1.RevisionState_REVISION_STATE_ROLLED_BACK,
	towlinev1.RevisionState_REVISION_STATE_PAUSED,
	towlinev1.RevisionState_REVISION_STATE_PROGRESSING,
	towlinev1.RevisionState_REVISION_STATE_WAITING,
}

// distributionState is the state of a distribution's newest revision.
type distributionState struct {
	name  string
	state towlinev1.RevisionState
}

func (d distributionState) urgency() int { return slices.Index(unhealthyStates, d.state) }

func gaugeUnhealthy(gauge setGauge, all []distributionState) {
	unhealthy := slices.DeleteFunc(all, func(d distributionState) bool { return d.urgency() < 0 })
	slices.SortStableFunc(unhealthy, func(a, b distributionState) int { return cmp.Compare(a.urgency(), b.urgency()) })
	for _, d := range unhealthy[:min(len(unhealthy), maxDistributionSeries)] {
		gauge(unhealthyDistributions, 1, d.name, strings.ReplaceAll(text.Words(d.state), " ", "_"))
	}
}
