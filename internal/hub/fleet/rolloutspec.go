package fleet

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
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/protocol/window"
)

const (
	maxWaves    = 32
	maxDuration = 30 * 24 * time.Hour
	// minRevert leaves an agent time to apply something, and to dial once.
	minRevert = 5 * time.Second
)

// badSetting is the refusal of a field below spec.rollout.
func badSetting(field, format string, args ...any) error {
	field = "spec.rollout." + field
	return rpcerr.Invalid(field, "%s: %s", field, fmt.Sprintf(format, args...))
}

// checkRollout checks a rollout's settings, and puts them in the one form that equal ones share.
func checkRollout(spec *towlinev1.RolloutSpec) error {
	if spec == nil {
		return nil
	}
	if _, known := towlinev1.FailureAction_name[int32(spec.GetOnFailure())]; !known {
		return badSetting("on_failure", "it must be pause or rollback")
	} else if spec.GetOnFailure() == towlinev1.FailureAction_FAILURE_ACTION_PAUSE {
		spec.OnFailure = towlinev1.FailureAction_FAILURE_ACTION_UNSPECIFIED
	}
	return cmp.Or(checkWaves(spec.GetWaves()), checkShare("max_failures", spec.GetMaxFailures(), 0), checkWindow(spec.GetWindow()),
		checkDuration("soak", spec.GetSoak(), 0), checkDuration("timeout", spec.GetTimeout(), time.Second),
		checkDuration("revert_if_cut_off", spec.GetRevertIfCutOff(), minRevert))
}

func checkWaves(waves []*towlinev1.Wave) error {
	if len(waves) > maxWaves {
		return badSetting("waves", "%d are over the limit of %d", len(waves), maxWaves)
	}
	names := sets.New[string]()
	for i, wave := range waves {
		field, takesAll := fmt.Sprintf("waves[%d]", i), wave.GetSize() == nil && strings.TrimSpace(wave.GetClusterSelector()) == ""
		wave.Name, wave.ClusterSelector = cmp.Or(wave.GetName(), fmt.Sprint("wave-", i+1)), strings.TrimSpace(wave.GetClusterSelector())
		switch _, err := plan.ParseSelector(wave.GetClusterSelector()); {
		case err != nil:
			return badSetting(field+".cluster_selector", "%v", err)
		case CheckName("", "", wave.GetName()) != nil:
			return badSetting(field+".name", "use at most 63 lower-case letters, digits, '-' and '.'")
		case names.Has(wave.GetName()) || wave.GetName() == plan.RestWave && !takesAll:
			return badSetting(field+".name", "another wave is called %s", wave.GetName())
		case takesAll && i < len(waves)-1:
			return badSetting(field, "it has no selector and no size, so it takes every cluster, and must be the last")
		}
		names.Insert(wave.GetName())
		if err := checkShare(field+".size", wave.GetSize(), 1); err != nil {
			return err
		}
	}
	return nil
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
		return badSetting("window."+wrong.Field, "%v", wrong.Err)
	}
	return err
}
