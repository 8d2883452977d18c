package distributions

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/protocol/window"
)

const (
	maxWaves    = 32
	maxDuration = 30 * 24 * time.Hour
	// minRevert leaves an agent time to apply something, and to dial once.
	minRevert = 5 * time.Second
)

// checkRollout checks a rollout's settings, and puts them in the one form that equal ones share.
func checkRollout(spec *towlinev1.RolloutSpec) error {
	if spec == nil {
		return nil
	}
	if _, known := towlinev1.FailureAction_name[int32(spec.GetOnFailure())]; !known {
		return badSetting("spec.rollout.on_failure", "it must be pause or rollback")
	}
	if spec.GetOnFailure() == towlinev1.FailureAction_FAILURE_ACTION_PAUSE {
		spec.OnFailure = towlinev1.FailureAction_FAILURE_ACTION_UNSPECIFIED
	}
	if err := checkWaves(spec.GetWaves()); err != nil {
		return err
	}
	if err := checkShare("spec.rollout.max_failures", spec.GetMaxFailures(), 0); err != nil {
		return err
	}
	if spec.GetClusterWindows() && spec.GetWindow() != nil {
		return badSetting("spec.rollout.window", "give either a window or each cluster's own windows, and not both")
	}
	if err := checkWindow(spec.GetWindow()); err != nil {
		return err
	}
	if err := checkDuration("spec.rollout.soak", spec.GetSoak(), 0); err != nil {
		return err
	}
	if err := checkDuration("spec.rollout.timeout", spec.GetTimeout(), time.Second); err != nil {
		return err
	}
	return checkDuration("spec.rollout.revert_if_cut_off", spec.GetRevertIfCutOff(), minRevert)
}

func checkWaves(waves []*towlinev1.Wave) error {
	if len(waves) > maxWaves {
		return badSetting("spec.rollout.waves", "%d are over the limit of %d", len(waves), maxWaves)
	}
	names := sets.New[string]()
	for i, wave := range waves {
		wave.Name = cmp.Or(wave.GetName(), fmt.Sprint("wave-", i+1))
		wave.ClusterSelector = strings.TrimSpace(wave.GetClusterSelector())
		isLast := i == len(waves)-1
		if err := checkWave(fmt.Sprintf("spec.rollout.waves[%d]", i), wave, names, isLast); err != nil {
			return err
		}
		names.Insert(wave.GetName())
	}
	return nil
}

func checkWave(field string, wave *towlinev1.Wave, earlier sets.Set[string], isLast bool) error {
	if _, err := plan.ParseSelector(wave.GetClusterSelector()); err != nil {
		return badSetting(field+".cluster_selector", "%v", err)
	}
	takesAll := wave.GetSize() == nil && wave.GetClusterSelector() == ""
	switch name := wave.GetName(); {
	case !request.IsName(name):
		return badSetting(field+".name", "use at most 63 lower-case letters, digits, '-' and '.'")
	case earlier.Has(name) || name == plan.RestWave && !takesAll:
		return badSetting(field+".name", "another wave is called %s", name)
	case takesAll && !isLast:
		return badSetting(field, "it has no selector and no size, so it takes every cluster, and must be the last")
	}
	return checkShare(field+".size", wave.GetSize(), 1)
}

func checkShare(field string, share *towlinev1.Share, least int32) error {
	switch {
	case share.GetPercent() > 100:
		return badSetting(field, "%d%% is over 100%%", share.GetPercent())
	case share != nil && share.GetCount()+share.GetPercent() < least:
		return badSetting(field, "it must be at least %d", least)
	}
	return nil
}

func checkDuration(field string, d *durationpb.Duration, least time.Duration) error {
	if d != nil && (!d.IsValid() || d.AsDuration() < least || d.AsDuration() > maxDuration) {
		return badSetting(field, "it must be from %s to 30 days", least)
	}
	return nil
}

func checkWindow(spec *towlinev1.Window) error {
	if spec == nil {
		return nil
	}
	spec.Days = slices.Compact(slices.Sorted(slices.Values(spec.GetDays())))
	_, err := window.Parse(spec)
	if wrong, ok := errors.AsType[*window.FieldError](err); ok {
		return badSetting("spec.rollout.window."+wrong.Field, "%v", wrong.Err)
	}
	return err
}
