package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

var waveColumns = []column[*towlinev1.WaveStatus]{
	{title: "WAVE", value: (*towlinev1.WaveStatus).GetName},
	{title: "PASSED", value: func(w *towlinev1.WaveStatus) string { return ratio(w.GetPassed(), w.GetTotal()) }},
	{title: "OTHERS", value: waveOthers},
}

// waveOthers counts the clusters of a wave that have not passed.
func waveOthers(w *towlinev1.WaveStatus) string { return display.Unpassed(w).String() }

// waveBar draws a wave. A state that any cluster is in gets at least one cell, however large the wave.
func waveBar(w *towlinev1.WaveStatus) string {
	counts := []int32{
		w.GetPassed(), w.GetFailed(), w.GetSoaking(), w.GetDeploying() + w.GetSilent(), w.GetDeferred() + w.GetWaiting(), w.GetOffline(),
	}
	cells := make([]int, len(counts))
	used := 0
	for i, count := range counts {
		if count > 0 {
			cells[i] = max(barWidth*int(count)/int(w.GetTotal()), 1)
			used += cells[i]
		}
	}
	if used == 0 {
		return strings.Repeat("·", barWidth)
	}
	cells[slices.Index(counts, slices.Max(counts))] += barWidth - used
	var bar strings.Builder
	for i, glyph := range []string{"█", "✗", "▓", "▒", "░", "·"} {
		bar.WriteString(strings.Repeat(glyph, cells[i]))
	}
	return bar.String()
}

func rolloutState(r *towlinev1.Rollout) string {
	if r == nil {
		return ""
	}
	state := display.RevisionState(r.GetRevisionState(), r.GetState())
	return fmt.Sprintf("revision %d%s, %s: %s", r.GetRevision(), wordIf(r.GetRestart(), " (a restart)"), state, r.GetMessage())
}

// drawWaves returns a bar for each wave, or for the few around the current one.
func drawWaves(r *towlinev1.Rollout, limit int) string {
	var body strings.Builder
	rows := &table{out: &body}
	first := max(min(int(r.GetCurrentWave())-1, len(r.GetWaves())-limit), 0)
	for _, w := range r.GetWaves()[first:min(first+limit, len(r.GetWaves()))] {
		rows.add(w.GetName(), waveBar(w), ratio(w.GetPassed(), w.GetTotal())+" passed", cmp.Or(waveOthers(w), " "))
	}
	_ = rows.flush() // A Builder cannot fail.
	return body.String() + text.Printable(rolloutState(r)) + "\n"
}

func (p *progress) showRollout(r *towlinev1.Rollout) {
	if p.subject != "" {
		p.sayBriefly(rolloutState(r))
		return
	}
	if p.width > 0 {
		p.redraw(drawWaves(r, maxLiveRows))
		return
	}
	for _, w := range r.GetWaves() {
		line := fmt.Sprintf("wave %s: %s passed, %s", w.GetName(), ratio(w.GetPassed(), w.GetTotal()), waveOthers(w))
		p.sayIfChanged(w.GetName(), strings.TrimSuffix(line, ", "))
	}
	if rolloutError(r) == nil { // Or else the error says it.
		p.sayIfChanged("", rolloutState(r))
	}
}

// rolloutError returns the error of a rollout that has failed or gone back.
func rolloutError(r *towlinev1.Rollout) error {
	switch r.GetState() {
	case towlinev1.RolloutState_ROLLOUT_STATE_FAILED:
		return outcomeFailed.errorf("revision %d has failed, and is paused: %s; apply a fix, or use `towline rollout undo` or `resume`",
			r.GetRevision(), r.GetMessage())
	case towlinev1.RolloutState_ROLLOUT_STATE_ROLLED_BACK:
		return outcomeFailed.errorf("revision %d was rolled back: %s; apply a fix", r.GetRevision(), r.GetMessage())
	case towlinev1.RolloutState_ROLLOUT_STATE_ROLLBACK_FAILED:
		return outcomeFailed.errorf("revision %d has failed, and %s; see `towline describe distribution %s`",
			r.GetRevision(), r.GetMessage(), r.GetDistribution())
	default:
		return nil
	}
}

// waveTotals adds up a rollout's waves.
func waveTotals(r *towlinev1.Rollout) (passed, failed, offline int32) {
	for _, w := range r.GetWaves() {
		passed += w.GetPassed()
		failed += w.GetFailed()
		offline += w.GetOffline()
	}
	return passed, failed, offline
}

// skippedInWaves counts the clusters that all waves have left out, by what they are.
func skippedInWaves(r *towlinev1.Rollout) display.Counts {
	all := &towlinev1.WaveStatus{}
	byReason := map[string]*towlinev1.SkippedClusters{}
	for _, w := range r.GetWaves() {
		all.Offline += w.GetOffline()
		for _, skipped := range w.GetSkipped() {
			if byReason[skipped.GetReason()] == nil {
				byReason[skipped.GetReason()] = &towlinev1.SkippedClusters{Reason: skipped.GetReason()}
				all.Skipped = append(all.Skipped, byReason[skipped.GetReason()])
			}
			byReason[skipped.GetReason()].Count += skipped.GetCount()
		}
	}
	return display.Unpassed(all)
}

// reachedAll reports whether a rollout has reached every cluster that it can for now.
func reachedAll(r *towlinev1.Rollout) bool {
	passed, _, _ := waveTotals(r)
	return r.GetState() == towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE ||
		r.GetReason() == protocol.ReasonOffline && int(r.GetCurrentWave()) == len(r.GetWaves())-1 && passed > 0
}

// gateOf returns the name of the manual wave that waits to be promoted, or nothing.
func gateOf(r *towlinev1.Rollout) string {
	waits := r.GetState() == towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING && r.GetReason() == protocol.ReasonPromotion
	if !waits || int(r.GetCurrentWave()) >= len(r.GetWaves()) {
		return ""
	}
	return r.GetWaves()[r.GetCurrentWave()].GetName()
}

// awaitRollout follows a revision's rollout until it has ended, or failed.
func (a *app) awaitRollout(ctx context.Context, w wait) error {
	_, err := a.followRollout(ctx, w)
	return err
}

// followRollout is awaitRollout that also returns the wave at whose gate the wait has ended, if it did.
func (a *app) followRollout(ctx context.Context, w wait) (gate string, _ error) {
	waiting, cancel := withTimeout(ctx, w.timeout)
	defer cancel()
	screen := a.newProgress(w.goal)
	replaced := func(r *towlinev1.Rollout) bool {
		return r.GetDistributionUid() != w.uid || r.GetRevision() != w.revision
	}
	atGate := func(r *towlinev1.Rollout) bool { return w.goal == goalGate && gateOf(r) != "" }
	blocked := false
	updates := a.hub.WatchRollout(waiting, &towlinev1.WatchRolloutRequest{Distribution: w.name})
	r, err := until(updates, func(r *towlinev1.Rollout) bool {
		if replaced(r) || len(r.GetWaves()) == 0 {
			return true
		}
		screen.showRollout(r)
		blocked = a.isRolloutBlocked(waiting, w, r)
		return reachedAll(r) || rolloutError(r) != nil || atGate(r) || blocked || standsAtFrozenWave(r) && !w.outlastsFreezes
	})
	passed, failed, _ := waveTotals(r)
	switch {
	case err != nil && timedOut(waiting):
		return "", timedOutAfter(w.timeout, "%s; the rollout goes on, and `towline rollout status %s` follows it", r.GetMessage(), w.name)
	case err != nil:
		return "", err
	case r.GetDistributionUid() != w.uid:
		return "", outcomeSuperseded.errorf("the distribution %s has been deleted meanwhile", w.name)
	case replaced(r):
		return "", outcomeSuperseded.errorf("revision %d has replaced revision %d meanwhile; follow it with `towline rollout status %s`",
			r.GetRevision(), w.revision, w.name)
	case rolloutError(r) != nil:
		_, _ = io.WriteString(a.stderr, describeFailures(r))
		return "", rolloutError(r)
	case blocked:
		return "", errBlocked
	case standsAtFrozenWave(r):
		a.reportLeftOut(ctx, r)
		return "", w.frozenError(r.GetMessage())
	case atGate(r):
		a.say("distribution %s is at a gate: revision %d has passed on %s, and wave %s waits for `towline rollout promote %[1]s`",
			w.name, r.GetRevision(), text.Count(passed, "cluster"), gateOf(r))
		a.warnOfFailed(w.name, failed)
		a.reportLeftOut(ctx, r)
		return gateOf(r), nil
	case passed == 0: // There were no waves, or nobody in them, so only the deliveries can tell.
		return "", a.awaitAndListFailures(ctx, w)
	}
	a.sayRolledOut(r)
	a.reportLeftOut(ctx, r)
	return "", nil
}

func (a *app) sayRolledOut(r *towlinev1.Rollout) {
	name := r.GetDistribution()
	passed, failed, offline := waveTotals(r)
	a.say("distribution %s is rolled out: revision %d has passed on %s", name, r.GetRevision(), text.Count(passed, "cluster"))
	a.warnOfFailed(name, failed)
	if r.GetState() != towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE {
		a.say("no cluster of its last wave is connected and active, so it is not complete until one passes, or `towline rollout promote %s`",
			name)
	} else if offline > 0 {
		a.say("skipped %s (%s), which will catch up when they can", text.Count(offline, "cluster"), skippedInWaves(r))
	}
}

// warnOfFailed warns of the failures that a rollout has allowed.
func (a *app) warnOfFailed(name string, failed int32) {
	if failed > 0 {
		a.warn(fmt.Sprintf("it has failed on %s; see `towline describe distribution %s`", text.Count(failed, "cluster"), name))
	}
}
