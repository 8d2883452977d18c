package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/pkg/client"
)

// errBlocked ends a wait in which all that is left waits for another distribution, which has stopped.
var errBlocked = errors.New("it waits for another distribution")

// waitResult is how the wait for one distribution has ended.
type waitResult struct {
	err error
	// gate is the manual wave at which it waits to be promoted.
	gate string
	// behind has the distributions that it waits for. With no err, each of them is at a gate, or behind one.
	behind []string
	leftOut
}

// stopped reports whether the distribution goes no further without a person.
func (r waitResult) stopped() bool { return r.err != nil || r.gate != "" || len(r.behind) > 0 }

func (r waitResult) document() jsonObject {
	doc := jsonObject{"outcome": outcomeOf(r.err)}
	if r.err != nil {
		doc["message"] = token.Redact(r.err.Error())
	}
	if r.gate != "" {
		doc["gate"] = r.gate
	}
	if len(r.behind) > 0 {
		doc["behind"] = r.behind
	}
	if len(r.frozen) > 0 {
		doc["frozen"] = r.frozen
	}
	if len(r.skipped) > 0 {
		doc["skipped"] = r.skipped
	}
	return doc
}

// awaitApplied waits for what an apply has done to one distribution.
func (a *app) awaitApplied(ctx context.Context, d *towlinev1.DistributionResult, w wait) (result waitResult) {
	defer func() { result.leftOut = a.report.leftOut }()
	w.name = d.GetName()
	w.uid = d.GetUid()
	if d.GetAction() == actionDelete {
		w.goal = goalDeleted
		w.removals = len(d.GetLostClusters())
		return waitResult{err: a.await(ctx, w)}
	}
	w.revision = d.GetRevision()
	if !d.GetNewRevision() {
		w.grace = retryGrace // Its cause may have been mended since the failure.
	}
	if !d.GetHasRollout() || w.mayReachNone {
		return waitResult{err: a.await(ctx, w)}
	}
	result.gate, result.err = a.followRollout(ctx, w)
	if w.inSet && !result.stopped() && !d.GetNewRevision() {
		// Its rollout may have ended long ago. Clusters that have come or changed since then take no waves.
		w.afterRollout = true
		result.err = a.await(ctx, w)
	}
	return result
}

// isRevisionHealthy reports whether the hub counts a wait's revision as healthy, which allows for maxFailures.
func (a *app) isRevisionHealthy(ctx context.Context, w wait) bool {
	r, err := a.hub.Rollouts.GetRollout(ctx, &towlinev1.GetRolloutRequest{Distribution: w.name})
	if err != nil {
		return false // The wait goes on.
	}
	isSame := r.GetDistributionUid() == w.uid && r.GetRevision() == w.revision
	return isSame && r.GetRevisionState() == towlinev1.RevisionState_REVISION_STATE_HEALTHY
}

// setWait is the wait for one distribution of a set.
type setWait struct {
	*towlinev1.DistributionResult
	// after has the waits that end before this one starts. How they end decides whether this one can.
	after []*setWait
	// result and warnings may be read once done is closed.
	done     chan struct{}
	result   waitResult
	warnings []string
}

// planWaits returns a wait for each distribution that the set has applied or pruned. The results must be in the hub's order.
func planWaits(files []*towlinev1.SetDistribution, results []*client.DistributionResult) (waits []*setWait) {
	dependsOn := map[string][]string{}
	for _, file := range files {
		dependsOn[file.GetApply().GetName()] = file.GetApply().GetSpec().GetDependsOn()
	}
	for _, d := range results {
		dependencies, inSet := dependsOn[d.GetName()]
		pruned := d.GetAction() == actionDelete
		if d.GetAction() == actionSkip || !inSet && !pruned {
			continue
		}
		next := &setWait{DistributionResult: d.DistributionResult, done: make(chan struct{})}
		for _, earlier := range waits {
			// Any that stays may be the one to which a pruned one hands objects over.
			if pruned && earlier.GetAction() != actionDelete || slices.Contains(dependencies, earlier.GetName()) {
				next.after = append(next.after, earlier)
			}
		}
		waits = append(waits, next)
	}
	return waits
}

// awaitSet follows all the distributions of a set under one timeout.
func (a *app) awaitSet(ctx context.Context, waits []*setWait, w wait) error {
	w.inSet = true
	ctx, cancel := withTimeout(ctx, w.timeout)
	defer cancel()
	stderr := &sharedWriter{out: a.stderr}
	var running sync.WaitGroup
	for _, s := range waits {
		running.Go(func() {
			defer close(s.done)
			follower := &app{hub: a.hub, stderr: stderr, subject: s.GetName(), report: report{format: a.report.format}}
			s.result = follower.awaitInSet(ctx, s, w)
			s.warnings = follower.report.warnings
			if s.result.err != nil && (ctx.Err() == nil || timedOut(ctx)) {
				follower.say("distribution %s: %s", s.GetName(), s.result.err)
			}
		})
	}
	running.Wait()
	a.report.waits = map[string]waitResult{}
	for _, s := range waits {
		a.report.waits[s.GetName()] = s.result
		a.report.warnings = append(a.report.warnings, s.warnings...)
	}
	return setWaitError(waits)
}

func (a *app) awaitInSet(ctx context.Context, s *setWait, w wait) waitResult {
	var stopped []string
	var cause error
	for _, earlier := range s.after {
		<-earlier.done
		if earlier.result.stopped() {
			stopped = append(stopped, earlier.GetName())
		}
		if earlier.result.err != nil {
			cause = earlier.result.err
		}
	}
	if timedOut(ctx) {
		return waitResult{behind: stopped, err: timedOutAfter(w.timeout, "it comes after %s, and was not followed", namesOfWaits(s.after))}
	}
	var err error
	if w.isBlocked, err = a.blockedBy(ctx, stopped); err != nil {
		return waitResult{err: err}
	}
	w.mayReachNone = s.GetTargetCount() == 0
	if s.GetAction() == actionDelete {
		w.mayReachNone = len(s.GetLostClusters()) == 0
	}
	result := a.awaitApplied(ctx, s.DistributionResult, w)
	switch {
	case !errors.Is(result.err, errBlocked):
		return result
	case cause != nil:
		return waitResult{behind: stopped, err: outcomeOf(cause).errorf("it waits for %s, which has not succeeded", text.List(stopped))}
	}
	a.say("distribution %s has gone as far as it can before the gate of %s", s.GetName(), text.List(stopped))
	return waitResult{behind: stopped}
}

// blockedBy returns a test for the deliveries that wait for another distribution, on a cluster
// where one of the stopped distributions is not healthy. It returns nil if none has stopped.
func (a *app) blockedBy(ctx context.Context, stopped []string) (func(*towlinev1.Delivery) bool, error) {
	if len(stopped) == 0 {
		return nil, nil
	}
	notHealthy := map[string]bool{}
	for _, name := range stopped {
		for d, err := range a.hub.ListDeliveries(ctx, &towlinev1.ListDeliveriesRequest{Distribution: name, PageSize: largePage}) {
			if err != nil {
				return nil, err
			}
			notHealthy[d.GetCluster()] = notHealthy[d.GetCluster()] || !goalHealthy.isReached(d)
		}
	}
	return func(d *towlinev1.Delivery) bool {
		// A distribution that is healthy at an earlier revision satisfies a dependency. Only its newest
		// revision brings what is handed over, or lets go of what it needed.
		switch d.GetReason() {
		case protocol.ReasonDependency:
			return notHealthy[d.GetCluster()]
		case protocol.ReasonHandover, protocol.ReasonDependents:
			_, isTarget := notHealthy[d.GetCluster()]
			return isTarget
		}
		return false
	}, nil
}

// isRolloutBlocked reports whether a rollout has nothing left to do but wait for another distribution, which has stopped.
func (a *app) isRolloutBlocked(ctx context.Context, w wait, r *towlinev1.Rollout) bool {
	if w.isBlocked == nil || r.GetReason() != protocol.ReasonDeferred {
		return false
	}
	for _, wave := range r.GetWaves() {
		if wave.GetSoaking() > 0 {
			return false
		}
	}
	req := &towlinev1.ListDeliveriesRequest{Distribution: w.name, PageSize: largePage}
	deliveries, err := seq.Collect(a.hub.ListDeliveries(ctx, req), 0)
	return err == nil && slices.ContainsFunc(deliveries, w.isBlocked) // After an error the wait goes on.
}

func namesOfWaits(waits []*setWait) string {
	var names []string
	for _, s := range waits {
		names = append(names, s.GetName())
	}
	return text.List(names)
}

// waitFailures has the ways in which a wait can fail, the gravest first.
var waitFailures = []struct {
	outcome outcome
	words   string
}{
	{outcomeFailed, "failed"},
	{outcomeUnreachable, "lost the hub"},
	{outcomeRefused, "could not be followed"},
	{outcomeError, "ended with an error"},
	{outcomeTimeout, "timed out"},
	{outcomeSuperseded, "superseded"},
	{outcomeFrozen, "frozen"},
}

// setWaitError names the distributions whose waits have failed. Its outcome is the gravest of theirs.
func setWaitError(waits []*setWait) error {
	var (
		gravest outcome
		parts   []string
		count   int
	)
	for _, failure := range waitFailures {
		these := slices.DeleteFunc(slices.Clone(waits), func(s *setWait) bool { return outcomeOf(s.result.err) != failure.outcome })
		if len(these) == 0 {
			continue
		}
		if count == 0 {
			gravest = failure.outcome
		}
		count += len(these)
		parts = append(parts, fmt.Sprintf("%s: %s", failure.words, namesOfWaits(these)))
	}
	if count == 0 {
		return nil
	}
	return gravest.errorf("the set is applied, but %d of %s did not succeed; %s",
		count, text.Count(len(waits), "distribution"), strings.Join(parts, "; "))
}

// sharedWriter lets several goroutines write whole lines.
type sharedWriter struct {
	mu  sync.Mutex
	out io.Writer
}

func (w *sharedWriter) Write(lines []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.out.Write(lines)
}
