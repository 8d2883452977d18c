package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/pkg/client"
)

// statusInterval keeps the work of following a large fleet from growing with its square.
const statusInterval = 50 * time.Millisecond

var errTimeout = errors.New("timed out")

func timeoutFlag(cmd *cobra.Command, timeout *time.Duration) {
	cmd.Flags().DurationVar(timeout, "timeout", 5*time.Minute, "how long to wait, or 0 for no limit")
}

var waitGoals = map[string]goal{"applied": goalApplied, "healthy": goalHealthy, "gate": goalGate}

// waitFlags adds --wait and --timeout to a command that makes a revision.
func waitFlags(cmd *cobra.Command, target *goal, timeout *time.Duration) {
	cmd.Flags().Var(choice[goal]{target, waitGoals}, "wait", "wait for the connected, active targets; gate also succeeds at a manual wave")
	cmd.Flags().Lookup("wait").NoOptDefVal = "healthy"
	timeoutFlag(cmd, timeout)
}

func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	// A timer and not a deadline, which the hub would get too, and might report first.
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(cmp.Or(timeout, math.MaxInt64), func() { cancel(errTimeout) })
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

func timedOut(ctx context.Context) bool { return errors.Is(context.Cause(ctx), errTimeout) }

// timedOutAfter returns the error of a wait that has run out of time.
func timedOutAfter(timeout time.Duration, format string, args ...any) error {
	return outcomeTimeout.errorf("timed out after %s: %s", timeout, fmt.Sprintf(format, args...))
}

func (a *app) waitCommand() *cobra.Command {
	return group("wait KIND NAME", "Wait for a cluster or a distribution to reach a state",
		"  towline wait cluster shop-1 --for ready\n  towline wait distribution shop --for healthy --timeout 10m",
		a.waitClusterCommand(), a.waitDistributionCommand())
}

func (a *app) waitClusterCommand() *cobra.Command {
	type state struct{ word, kind, status string }
	var (
		want    = state{"ready", condition.Ready, condition.True}
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use: "cluster NAME", Aliases: aliases["cluster"], Args: arguments(1, 1), ValidArgsFunction: a.completeCluster(),
		Short:   "Wait for a cluster, which need not have joined yet",
		Example: "  towline wait cluster shop-1 --for connected\n  towline wait cluster shop-1 --for disconnected --timeout 1m",
		RunE: a.withHub(func(ctx context.Context, _ *cobra.Command, args []string) error {
			ctx, cancel := withTimeout(ctx, timeout)
			defer cancel()
			updates := a.hub.WatchClusters(ctx, &towlinev1.WatchClustersRequest{Name: args[0]})
			last, err := until(updates, func(c *towlinev1.Cluster) bool {
				return condition.Of(c, want.kind) == want.status
			})
			switch {
			case err == nil:
				a.say("cluster %s is %s", args[0], want.word)
			case timedOut(ctx) && last == nil:
				return timedOutAfter(timeout, "no cluster %s has joined; check the name, and the agent's log", args[0])
			case timedOut(ctx):
				return timedOutAfter(timeout, "%s is not %s: %s; see `towline describe cluster %[1]s`",
					args[0], want.word, condition.Find(last.GetStatus().GetConditions(), want.kind).GetMessage())
			}
			return err
		}),
	}
	cmd.Flags().Var(choice[state]{&want, map[string]state{
		"ready":        want,
		"connected":    {"connected", condition.Connected, condition.True},
		"disconnected": {"disconnected", condition.Connected, condition.False},
	}}, "for", "the state to wait for")
	timeoutFlag(cmd, &timeout)
	return cmd
}

// until follows the watch of one resource until done says so, and returns the resource as it was
// last seen. Nil stands for one that does not exist.
func until[T any](updates iter.Seq2[client.Update[*T], error], done func(*T) bool) (last *T, _ error) {
	for update, err := range updates {
		if err != nil {
			return last, err
		}
		switch update.Type {
		case towlinev1.WatchEventType_WATCH_EVENT_TYPE_PUT:
			last = update.Resource
		case towlinev1.WatchEventType_WATCH_EVENT_TYPE_DELETED:
			last = nil
		default:
		}
		if done(last) {
			break
		}
	}
	return last, nil
}

func (a *app) waitDistributionCommand() *cobra.Command {
	w := wait{goal: goalHealthy, grace: math.MaxInt64, outlastsFreezes: true}
	cmd := &cobra.Command{
		Use: "distribution NAME", Aliases: aliases["distribution"], Args: arguments(1, 1), ValidArgsFunction: a.completeDistribution(),
		Short: "Wait for a distribution's connected, active targets, or for its deletion to end",
		Long: `Wait for a distribution.

"applied" and "healthy" wait for the targets that are connected and active, of which
there must be at least one, and name those that they skip. A failure does not
end the wait, since agents keep trying. Nor does a freeze of every target.
"deleted" waits until the name is free.
"gate" follows the rollout, and also succeeds when a manual wave waits to be promoted.`,
		Example: "  towline wait distribution shop --for healthy\n  towline wait distribution shop --for deleted --timeout 1h",
		RunE: a.withHub(func(ctx context.Context, _ *cobra.Command, args []string) error {
			w.name = args[0]
			if w.goal == goalDeleted {
				return a.awaitGone(ctx, w)
			}
			dist, err := a.hub.Distributions.GetDistribution(ctx, &towlinev1.GetDistributionRequest{Name: w.name})
			if err != nil {
				return err
			}
			w.uid = dist.GetUid()
			if w.goal == goalGate && dist.GetSpec().GetRollout() != nil {
				w.revision = dist.GetRevision()
				return a.awaitRollout(ctx, w)
			}
			w.oldest = dist.GetRevision()
			return a.await(ctx, w)
		}),
	}
	goals := map[string]goal{"applied": goalApplied, "healthy": goalHealthy, "gate": goalGate, "deleted": goalDeleted}
	cmd.Flags().Var(choice[goal]{&w.goal, goals}, "for", "the state to wait for")
	timeoutFlag(cmd, &w.timeout)
	return cmd
}

func (a *app) awaitGone(ctx context.Context, w wait) error {
	waiting, cancel := withTimeout(ctx, w.timeout)
	defer cancel()
	updates := a.hub.WatchDistributions(waiting, &towlinev1.WatchDistributionsRequest{Name: w.name})
	last, err := until(updates, func(d *towlinev1.Distribution) bool { return d == nil })
	switch {
	case err == nil:
		a.say("distribution %s is deleted", w.name)
		return nil
	case !timedOut(waiting):
		return err
	case last != nil && last.GetDeleteTime() == nil:
		return timedOutAfter(w.timeout, "nobody has deleted %s; run `towline delete distribution %[1]s`", w.name)
	}
	deliveries, err := seq.Collect(a.hub.ListDeliveries(ctx, &towlinev1.ListDeliveriesRequest{Distribution: w.name}), 0)
	if err != nil {
		return err
	}
	w.uid = last.GetUid()
	return w.timeoutError(w.status(deliveries))
}

func (w wait) timeoutError(t waitStatus) error {
	next := "see `towline describe distribution " + w.name + "`"
	if w.forced {
		next = "see `towline get deliveries --distribution " + w.name + "`"
	} else if w.goal == goalDeleted {
		next += ", or free the name with `towline delete distribution " + w.name + " --force`"
	}
	err := timedOutAfter(w.timeout, "%s; %s", t.obstacle(), next)
	if len(t.failed) > 0 {
		return outcomeFailed.of(err) // More time would not have helped.
	}
	return err
}

// await follows a distribution's deliveries until the wait is decided.
func (a *app) await(ctx context.Context, w wait) error {
	ctx, cancel := withTimeout(ctx, w.timeout)
	snapshots := make(chan []*towlinev1.Delivery)
	ended := make(chan error, 1)
	go func() {
		ended <- a.follow(ctx, w.name, snapshots)
		close(snapshots)
	}()
	defer func() {
		cancel()
		for range snapshots { //nolint:revive // Wait for the goroutine.
		}
	}()

	var (
		t      waitStatus
		giveUp <-chan time.Time
		screen = a.newProgress(w.goal)
	)
	defer func() { a.report.leftOut = t.leftOut() }()
	for !t.succeeded() {
		select {
		case deliveries, open := <-snapshots:
			if !open && timedOut(ctx) {
				return w.timeoutError(t)
			}
			if !open {
				return <-ended
			}
			t = w.status(deliveries)
			if t.newer != 0 {
				return outcomeSuperseded.errorf("revision %d has replaced revision %d meanwhile; follow it with `towline wait distribution %s`",
					t.newer, w.revision, w.name)
			}
			if w.afterRollout && !t.succeeded() && !t.onlyFrozen() && a.isRevisionHealthy(ctx, w) {
				a.warnOfFailed(w.name, int32(len(t.failed)))
				a.warnOfFrozen(w.name, t.frozen)
				return nil
			}
			screen.show(t)
			if err := w.deadEnd(t); err != nil {
				return err
			}
			if !t.failing() {
				giveUp = nil
			} else if giveUp == nil {
				giveUp = time.After(w.grace)
			}
		case <-giveUp:
			return outcomeFailed.errorf("%s; see `towline describe distribution %s`", t.obstacle(), w.name)
		}
	}
	a.sayReached(w, t)
	return nil
}

// deadEnd returns the error of a wait in which nothing can happen without a person.
func (w wait) deadEnd(t waitStatus) error {
	switch {
	case t.onlyBlocked():
		return errBlocked
	case t.onlyFrozen() && !w.outlastsFreezes && !w.forced:
		return w.frozenError(t.obstacle())
	}
	return nil
}

// sayReached says where a wait has succeeded, and which clusters it has left out.
func (a *app) sayReached(w wait, t waitStatus) {
	switch {
	case w.mayReachNone && t.reached() == 0 && w.goal != goalDeleted:
		a.say("distribution %s has no target", w.name)
	case w.goal == goalDeleted:
		a.say("distribution %s is off %s", w.name, text.Count(t.reached(), "cluster"))
	default:
		a.say("distribution %s is %s on %s", w.name, w.goal, text.Count(t.reached(), "cluster"))
	}
	if len(t.skipped) > 0 {
		a.say("skipped %s, which will catch up when they can", t.skippedNames())
	}
	a.warnOfFrozen(w.name, t.frozen)
}

// follow sends all of a distribution's deliveries whenever some have changed, until ctx ends.
func (a *app) follow(ctx context.Context, name string, snapshots chan<- []*towlinev1.Delivery) error {
	var (
		group   errgroup.Group
		changed = wake.New()
		mu      sync.Mutex
		current = map[string]*towlinev1.Delivery{}
	)
	ctx, cancel := context.WithCancel(ctx)
	group.Go(func() error {
		defer cancel()
		synced := false
		for update, err := range a.hub.WatchDeliveries(ctx, &towlinev1.WatchDeliveriesRequest{Distribution: name}) {
			if err != nil {
				return err
			}
			mu.Lock()
			switch update.Type {
			case towlinev1.WatchEventType_WATCH_EVENT_TYPE_PUT:
				current[update.Resource.GetCluster()] = update.Resource
			case towlinev1.WatchEventType_WATCH_EVENT_TYPE_DELETED:
				delete(current, update.Resource.GetCluster())
			default:
				synced = true
			}
			mu.Unlock()
			if synced {
				changed.Raise()
			}
		}
		return nil
	})
	limiter := rate.NewLimiter(rate.Every(statusInterval), 1)
	for limiter.Wait(ctx) == nil {
		select {
		case <-changed:
			mu.Lock()
			snapshot := slices.SortedFunc(maps.Values(current), byCluster)
			mu.Unlock()
			snapshots <- snapshot
		case <-ctx.Done():
		}
	}
	return group.Wait()
}
