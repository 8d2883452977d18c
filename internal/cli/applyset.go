package cli

import (
	"context"

	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/pkg/source"
)

// maxDifferenceBytes keeps the error short. The lines before it have all the differences.
const maxDifferenceBytes = 1000

// finishSet says what an apply has done to a set, and waits for it.
func (a *app) finishSet(ctx context.Context, o *applyOptions, set *source.Set, result *client.SetResult) error {
	a.report.plan = result
	prefix := wordIf(o.req.GetValidateOnly(), "(dry run) ")
	for _, d := range result.Distributions {
		if !isQuiet(d) {
			a.say("%s%s", prefix, describeResult(d))
		}
	}
	for _, line := range planCounts(result) {
		a.say("%s%s", prefix, line)
	}
	a.warn(planWarnings(result)...)
	unlike := differences(result)
	for _, line := range unlike {
		a.say("not as its files say: %s", line)
	}
	if o.goal == goalNone || o.req.GetValidateOnly() {
		a.warnOfSiteFreezes(ctx, changedDistributions(result)...) // A wait names them itself.
	} else if err := a.awaitSet(ctx, planWaits(set.Distributions, result.Distributions), o.wait()); err != nil {
		return err
	}
	if len(unlike) == 0 {
		return nil
	}
	return outcomeDiffers.errorf("%sthe rest of the set goes on, but the fleet is not as the files say: %s",
		prefix, text.Clip(text.List(unlike), maxDifferenceBytes))
}

// describeResult returns one line about what an apply does to a distribution.
func describeResult(d *client.DistributionResult) string {
	line := "distribution " + d.GetName() + " " + wordingOf(d.GetAction()).word
	if d.GetAction() != actionDelete && d.GetAction() != actionSkip {
		line += ": revision " + number(d.GetRevision()) + ", " +
			text.Count(d.GetObjectCount(), "object") + " for " + text.Count(d.GetTargetCount(), "cluster")
	}
	if gained := d.GetGainedClusters(); len(gained) > 0 && d.GetAction() != actionAdd {
		line += "; it goes onto " + text.List(gained)
	}
	if lost := d.GetLostClusters(); len(lost) > 0 {
		line += "; it comes off " + text.List(lost)
	}
	return line
}
