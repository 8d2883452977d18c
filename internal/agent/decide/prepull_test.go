package decide

import (
	"errors"
	"fmt"
	"testing"
	"time"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

func TestWhenAPrePullRuns(t *testing.T) {
	closeWindow := func(f *OfferFacts) { f.Offered.Terms.Window = &towlinev1.Window{From: "02:00", To: "03:00"} }
	for name, test := range map[string]struct {
		change func(*OfferFacts)
		want   PrePullVerb
	}{
		"at once":            {func(*OfferFacts) {}, RunPrePull},
		"before its window":  {closeWindow, RunPrePull},
		"after it failed":    {func(f *OfferFacts) { f.TriedBefore, f.Problem = true, Refusal(protocol.ReasonPullFailed, "") }, RunPrePull},
		"with no retry due":  {func(f *OfferFacts) { f.RetryDue = false }, LeavePrePull},
		"with no Lease":      {func(f *OfferFacts) { closeWindow(f); f.Writable = false }, LeavePrePull},
		"not asked for":      {func(f *OfferFacts) { f.Offered.Terms.PrePull = false }, StopPrePull},
		"withheld":           {func(f *OfferFacts) { f.Offered.Terms.Withheld = true }, StopPrePull},
		"suspended":          {func(f *OfferFacts) { closeWindow(f); f.Permission = Permission{Suspended: true} }, StopPrePull},
		"frozen on site":     {func(f *OfferFacts) { closeWindow(f); f.SiteFreeze = &towlinev1.SiteFreeze{} }, StopPrePull},
		"unfit":              {func(f *OfferFacts) { f.Offered.GetHold().Problem = "no value" }, StopPrePull},
		"a removal":          {func(f *OfferFacts) { f.Offered.Action = &agentv1.Assignment_Remove{Remove: &agentv1.Remove{}} }, StopPrePull},
		"what it has anyway": {func(f *OfferFacts) { f.Current.Assignment = &agentv1.Assignment{Action: f.Offered.Action} }, StopPrePull},
	} {
		f := OfferFacts{
			Offered: &agentv1.Assignment{
				Stamp:  &agentv1.Stamp{Counter: 2},
				Action: &agentv1.Assignment_Hold{Hold: &agentv1.Hold{Content: []byte("new")}},
				Terms:  &agentv1.Terms{PrePull: true},
			},
			Permission: Permission{Writable: true},
			RetryDue:   true,
			Now:        time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC),
			Zone:       time.UTC,
		}
		test.change(&f)
		equal(t, name, f.PrePull(Offer(f)), test.want)
	}
}

func TestAFailedFetchForAPrePullStillWaits(t *testing.T) {
	action := AfterFailedFetch(errors.New("no link"))
	equal(t, "the state", action.Problem.Status().GetState(), towlinev1.DeliveryState_DELIVERY_STATE_WAITING)
	equal(t, "it is tried again", action.Retry, true)
	equal(t, "an unfit revision is refused", AfterFailedFetch(fmt.Errorf("%w: no value", errUnfit)).Problem.Refused, true)
}
