package server

import (
	"fmt"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/test/expect"
)

func TestTheSeriesThatNameADistributionAreBoundedAndFailuresComeFirst(t *testing.T) {
	all := []distributionState{{"fine", towlinev1.RevisionState_REVISION_STATE_HEALTHY}}
	for i := range maxDistributionSeries {
		all = append(all, distributionState{fmt.Sprint("busy-", i), towlinev1.RevisionState_REVISION_STATE_PROGRESSING})
	}
	all = append(all, distributionState{"shop", towlinev1.RevisionState_REVISION_STATE_ROLLED_BACK})

	states := map[string]string{}
	gaugeUnhealthy(func(_ *prometheus.Desc, _ float64, labels ...string) { states[labels[0]] = labels[1] }, all)
	expect.Equal(t, "the number of series", len(states), maxDistributionSeries)
	expect.Equal(t, "the state of shop", states["shop"], "rolled_back")
	expect.Equal(t, "the state of a healthy one", states["fine"], "")
}
