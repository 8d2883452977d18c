// Package prepull has the nodes fetch a revision's images before the agent takes it. Package pullplan has the rules.
//
// Each distribution's pre-pull is a job with a goroutine of its own. It thus goes on while the link is down,
// and holds up no repair of drift. A job records where it makes pods and Secrets before it does, and deletes them
// however it ends. After a crash, the next leader finds that record.
package prepull

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"k8s.io/client-go/dynamic"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/agent/pullplan"
	"github.com/towline-io/towline/internal/agent/team"
	"github.com/towline-io/towline/internal/daemon/wake"
)

const (
	// resumeTime is how long the pods of an earlier run go on pulling, for the hub to repeat their assignment.
	resumeTime = 2 * time.Minute
	// reportInterval is the least time between two reports of mere progress, since each is a write at the hub.
	reportInterval = 3 * time.Second
)

// Permission is what the agent may do at some moment.
type Permission struct {
	// Leading says that it has its Lease. Without that, a pre-pull stays as it is.
	Leading bool
	// Stopped says that the cluster is suspended, or frozen on site. That ends every pre-pull.
	Stopped bool
}

// Config is what a Puller works with.
type Config struct {
	// Agent has the agent's own rights.
	Agent dynamic.Interface
	Teams *team.Guard
	// Namespace is the agent's own.
	Namespace  string
	Permission func() Permission
	// Changed is told of a distribution whose pre-pull has another status.
	Changed func(distribution string)
	Log     hclog.Logger
}

// Puller runs the pre-pulls of a cluster. It calls the functions of its Config with no lock held.
type Puller struct {
	Config
	added wake.Signal

	mu        sync.Mutex
	tasks     map[string]*task
	unstarted []*job
}

// task is what a job and the Puller's callers exchange. The Puller's mu guards it.
type task struct {
	wake wake.Signal
	order
	// due says that the assignment could be taken, when its status was last asked for.
	due bool
	// The rest comes from the job.
	status pullplan.Status
	active int
	// reported is when the job last changed the status.
	reported time.Time
}

// order is what a job is to do.
type order struct {
	// revision is nil if it is to clean up, which it does not before keepUntil.
	revision  *pullplan.Revision
	keepUntil time.Time
	// rechecks counts the times that the window has opened.
	rechecks int
}

func (o order) isStop() bool { return o == order{} }

// Load returns a puller that knows what earlier runs have left in the cluster.
func Load(ctx context.Context, config Config) (*Puller, error) {
	records, err := loadRecords(ctx, config)
	if err != nil {
		return nil, err
	}
	p := &Puller{Config: config, added: wake.New(), tasks: map[string]*task{}}
	for _, r := range records {
		p.addJob(r).keepUntil = time.Now().Add(resumeTime)
	}
	return p, nil
}

// addJob makes a job for Run to start. The caller has locked mu, or is Load.
func (p *Puller) addJob(r *record) *task {
	t := &task{wake: wake.New()}
	p.tasks[r.distribution] = t
	p.unstarted = append(p.unstarted, &job{puller: p, name: r.distribution, wake: t.wake, record: r})
	p.added.Raise()
	return t
}

// Run runs the jobs until ctx ends.
func (p *Puller) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.added:
		}
		p.mu.Lock()
		for _, j := range p.unstarted {
			group.Go(func() { j.run(ctx) })
		}
		p.unstarted = nil
		p.mu.Unlock()
	}
}

// Start starts the pre-pull of a revision, in place of any other of its distribution. Pulls that both need go on.
// due says that only the pre-pull keeps the assignment from being taken.
func (p *Puller) Start(revision *pullplan.Revision, due bool) pullplan.Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	name := revision.Assignment.GetDistribution()
	t := p.tasks[name]
	if t == nil {
		t = p.addJob(newRecord(p.Config, name))
	}
	t.order = order{revision: revision}
	t.due = due
	t.status = pullplan.Checking
	t.reported = time.Time{}
	t.wake.Raise()
	return t.status
}

// Status returns the status of an assignment's pre-pull, if that has been started.
// When the assignment becomes due, the pre-pull is not done until it has checked that the images are still there.
func (p *Puller) Status(assignment *agentv1.Assignment, due bool) (_ pullplan.Status, started bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.tasks[assignment.GetDistribution()]
	if t == nil || t.revision == nil || !proto.Equal(t.revision.Assignment.GetStamp(), assignment.GetStamp()) {
		return pullplan.Status{}, false
	}
	if due && !t.due {
		t.rechecks++
		t.wake.Raise()
		if t.status.Done {
			t.status.Done = false
			t.status.Message = pullplan.Checking.Message
		}
	}
	t.due = due
	return t.status, true
}

// Stop ends a distribution's pre-pull, if it has one.
func (p *Puller) Stop(distribution string) {
	p.Retain(func(name string) bool { return name != distribution })
}

// Retain ends the pre-pulls of all distributions but those that keep picks.
func (p *Puller) Retain(keep func(distribution string) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name, t := range p.tasks {
		if !keep(name) && !t.isStop() {
			t.order = order{}
			t.wake.Raise()
		}
	}
}

// orderFor returns what a job is to do, and how many pulls the others have under way.
func (p *Puller) orderFor(name string) (_ order, others int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for other, t := range p.tasks {
		if other != name {
			others += t.active
		}
	}
	return p.tasks[name].order, others
}

// publish makes a job's status known, unless it has another order by now.
func (p *Puller) publish(name string, about order, status pullplan.Status, active int) {
	p.mu.Lock()
	t := p.tasks[name]
	t.active = active
	isUrgent := status.Done || status.Failed != t.status.Failed || active == 0
	changed := t.order == about && t.status != status && (isUrgent || time.Since(t.reported) >= reportInterval)
	if changed {
		t.status = status
		t.reported = time.Now()
	}
	p.mu.Unlock()
	if changed {
		p.Changed(name)
	}
}

// retire forgets a job that has cleaned up, unless it has a new revision. It reports whether it did.
func (p *Puller) retire(name string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tasks[name].revision != nil {
		return false
	}
	delete(p.tasks, name)
	return true
}
