package prepull

import (
	"context"
	"time"

	"k8s.io/client-go/dynamic"

	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/pullplan"
	"github.com/towline-io/towline/internal/daemon/wake"
)

const (
	// The wait between looks at pods that pull doubles between these two, for as long as none ends.
	minPoll, maxPoll = 500 * time.Millisecond, 10 * time.Second
	// planLife is how long it takes a job to notice that a node or a pull secret has come or gone.
	planLife = 30 * time.Second
	// leaseWait is the wait between looks at whether the agent has its Lease again.
	leaseWait = time.Second
)

// job is the pre-pull of one distribution. All of it belongs to its own goroutine.
type job struct {
	puller *Puller
	name   string
	wake   wake.Signal
	record *record

	order    order
	progress *pullplan.Progress
	// client makes the pods and the Secrets. For a team's distribution, it has the team's rights.
	client dynamic.Interface
	// planned is when the cluster was last read, and poll is the last wait for pods.
	planned time.Time
	poll    time.Duration
}

// run works until ctx ends, or until nothing is to be pulled and nothing is left.
func (j *job) run(ctx context.Context) {
	for ctx.Err() == nil {
		next, ended := j.step(ctx)
		if ended && j.puller.retire(j.name) {
			return
		}
		var alarm <-chan time.Time
		if !next.IsZero() {
			alarm = time.After(time.Until(next))
		}
		select {
		case <-ctx.Done():
		case <-alarm:
		case <-j.wake:
		}
	}
}

// step does what is due. It returns when to do the next one, or zero if only a new order calls for one.
func (j *job) step(ctx context.Context) (next time.Time, ended bool) {
	permission := j.puller.Permission()
	order, others := j.puller.orderFor(j.name)
	if permission.Stopped && !order.isStop() {
		j.puller.Stop(j.name)
		j.puller.Changed(j.name) // The permission may be back by now.
		return time.Now(), false
	}
	j.follow(order)
	switch {
	case !permission.Leading:
		return time.Now().Add(leaseWait), false
	case order.revision == nil && time.Now().Before(order.keepUntil):
		return order.keepUntil, false
	case order.revision == nil:
		next = j.cleanUp(ctx)
		return next, next.IsZero()
	}

	if !j.progress.Status().Done || j.planned.IsZero() {
		next = j.advance(ctx, others)
	}
	if ctx.Err() != nil {
		return time.Time{}, false // What failed for that reason is no news.
	}
	status, active := j.progress.Status(), j.progress.Active()
	if status.Done {
		next, active = j.cleanUp(ctx), 0
	}
	j.puller.publish(j.name, order, status, active)
	return next, false
}

// follow takes up an order.
func (j *job) follow(next order) {
	switch {
	case next == j.order:
		return
	case next.revision != j.order.revision:
		j.progress = pullplan.NewProgress(next.revision)
	case next.revision != nil:
		j.progress.Recheck()
	}
	j.order = next
	j.planned = time.Time{}
}

// advance sees how the pulls are doing, and starts more. It returns when to do that again.
func (j *job) advance(ctx context.Context, others int) time.Time {
	if time.Since(j.planned) > planLife {
		if failure := j.plan(ctx); failure != nil {
			return j.progress.ClusterFailed(pullplan.Outcome{Cause: failure.Message, Definite: failure.Refused}, time.Now())
		}
	}
	ended, err := j.collectPods(ctx)
	if err != nil {
		j.planned = time.Time{}
		return j.progress.ClusterFailed(pullplan.Outcome{Cause: err.Error()}, time.Now())
	}
	j.progress.ClusterAnswered()

	start, retryAt := j.progress.Next(others, time.Now())
	before := j.progress.Active()
	j.startPulls(ctx, start)
	j.poll = min(2*j.poll, maxPoll)
	if ended > 0 || j.progress.Active() > before || j.poll == 0 {
		j.poll = minPoll
	}
	if j.progress.Active() > 0 || len(start) > 0 || retryAt.IsZero() {
		return time.Now().Add(j.poll)
	}
	return retryAt
}

func (j *job) plan(ctx context.Context) *decide.Problem {
	cluster, client, failure := survey(ctx, j.puller.Config, j.order.revision)
	if failure != nil {
		return failure
	}
	j.client = client
	j.record.isTeams = j.order.revision.IsTeams()
	j.progress.Plan(cluster)
	if err := j.record.keepOnlyCopies(ctx, j.progress.SecretCopies()); err != nil {
		return decide.Transient("deleting copies of pull secrets: " + err.Error())
	}
	j.planned = time.Now()
	return nil
}

// cleanUp deletes all that the job has made. It returns when to try again, or zero if nothing is left.
func (j *job) cleanUp(ctx context.Context) time.Time {
	err := j.record.deleteAll(ctx)
	if err == nil {
		return time.Time{}
	}
	if ctx.Err() == nil {
		j.puller.Log.Warn("cannot delete the pods of a pre-pull, retrying", "distribution", j.name, "error", err)
	}
	return time.Now().Add(decide.MaxRetry)
}
