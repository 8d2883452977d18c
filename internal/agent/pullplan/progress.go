package pullplan

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// MaxAtOnce bounds the pulls of a cluster, whose nodes share one line. A distribution may always have one pull,
	// so that a slow one holds up no other.
	MaxAtOnce = 3

	// The wait before another try doubles between these two.
	minRetry, maxRetry = 5 * time.Second, 2 * time.Minute
	// A pull has failed after so many tries in a row. The second number takes about five minutes, for a line that is down.
	triesIfDefinite, triesOtherwise = 2, 7
	// A try that outlasts longTry is getting data, so it ends such a row.
	// containerd gives up on a pull that gets none after five minutes.
	longTry = 10 * time.Minute
)

// setback is the tries at something that have failed in a row.
type setback struct {
	cause           string
	tries, definite int
	retryAt         time.Time
	// failed stays set until a try works.
	failed bool
}

func (s setback) after(outcome Outcome, now time.Time) setback {
	s.cause = outcome.Cause
	s.retryAt = now.Add(min(minRetry<<min(s.tries, triesOtherwise), maxRetry))
	s.tries++
	s.definite++
	if !outcome.Definite {
		s.definite = 0
	}
	s.failed = s.failed || s.definite >= triesIfDefinite || s.tries >= triesOtherwise
	return s
}

// Progress is how far the pre-pull of a revision has come. None of it needs to be stored:
// a pod finds an image that is on its node without asking the registry.
type Progress struct {
	revision *Revision
	// planned says that the cluster has been read, and unreadable is why the last tries at that have failed.
	planned    bool
	unreadable setback
	pulls      []Pull

	// The rest goes by the names of the pulls' pods.
	wanted, active sets.Set[types.NamespacedName]
	// pulled has the pulls that have worked, and pulledBefore those that had before the last Recheck.
	pulled, pulledBefore sets.Set[types.NamespacedName]
	setbacks             map[types.NamespacedName]setback
	// started is when each try that is under way was first seen.
	started map[types.NamespacedName]time.Time
}

// NewProgress returns the progress of a pre-pull that has yet to read the cluster.
func NewProgress(revision *Revision) *Progress {
	return &Progress{
		revision: revision,
		active:   sets.New[types.NamespacedName](),
		pulled:   sets.New[types.NamespacedName](),
		setbacks: map[types.NamespacedName]setback{},
		started:  map[types.NamespacedName]time.Time{},
	}
}

// Plan works out the pulls anew, since nodes and Secrets come and go.
func (p *Progress) Plan(c Cluster) {
	p.planned = true
	p.pulls = p.revision.Pulls(c)
	p.wanted = sets.New[types.NamespacedName]()
	for _, pull := range p.pulls {
		p.wanted.Insert(pull.Pod)
	}
}

// SecretCopies returns the names of the copies of pull secrets that the planned pulls use.
func (p *Progress) SecretCopies() sets.Set[types.NamespacedName] {
	names := sets.New[types.NamespacedName]()
	for _, pull := range p.pulls {
		for _, secret := range pull.SecretCopies {
			names.Insert(types.NamespacedName{Namespace: secret.Namespace, Name: secret.Name})
		}
	}
	return names
}

// ClusterAnswered notes that the cluster could be read.
func (p *Progress) ClusterAnswered() { p.unreadable = setback{} }

// ClusterFailed notes that the cluster could not be read, and returns when to try again.
func (p *Progress) ClusterFailed(outcome Outcome, now time.Time) time.Time {
	p.unreadable = p.unreadable.after(outcome, now)
	return p.unreadable.retryAt
}

// Recheck has each image looked for again, unless its node lists it. The kubelet may have deleted one that no pod uses.
// Plan must follow.
func (p *Progress) Recheck() {
	p.pulledBefore = p.pulledBefore.Union(p.pulled)
	clear(p.pulled)
	clear(p.active)
}

// Observe takes in the outcomes of all pods that are there. It returns those that are to be deleted.
func (p *Progress) Observe(pods map[types.NamespacedName]Outcome, now time.Time) (spent []types.NamespacedName) {
	wasActive := p.active
	p.active = sets.New[types.NamespacedName]()
	for pod, outcome := range pods {
		switch {
		case !p.wanted.Has(pod):
			delete(p.started, pod)
			spent = append(spent, pod)
		case !outcome.Ended():
			p.Record(pod, outcome, now)
		default:
			p.Record(pod, outcome, now)
			spent = append(spent, pod)
		}
	}
	for pod := range wasActive.Intersection(p.wanted) {
		if _, isThere := pods[pod]; !isThere {
			p.Record(pod, Outcome{Cause: "something has deleted the pod that pulls it"}, now)
		}
	}
	return spent
}

// Record notes how a try has ended, or with the zero outcome that it has started.
func (p *Progress) Record(pod types.NamespacedName, outcome Outcome, now time.Time) {
	started, wasUnderWay := p.started[pod]
	if wasUnderWay && now.Sub(started) > longTry {
		delete(p.setbacks, pod)
	}
	switch {
	case outcome.Pulled:
		p.pulled.Insert(pod)
		delete(p.setbacks, pod)
	case outcome.Ended():
		p.setbacks[pod] = p.setbacks[pod].after(outcome, now)
	default:
		p.active.Insert(pod)
	}
	if outcome.Ended() {
		delete(p.started, pod)
	} else if !wasUnderWay {
		p.started[pod] = now
	}
}

// Active returns how many pulls are under way.
func (p *Progress) Active() int { return len(p.active) }

func (p *Progress) isPulled(pull Pull) bool {
	return p.pulled.Has(pull.Pod) || pull.listed && (pull.needsNoCheck || p.pulledBefore.Has(pull.Pod))
}

// remaining returns the pulls that the revision waits for. An image that no pod may need is given up
// where it has failed, and everywhere if it has also worked nowhere.
func (p *Progress) remaining() []Pull {
	failed, worked := sets.New[string](), sets.New[string]()
	for _, pull := range p.pulls {
		if p.isPulled(pull) {
			worked.Insert(pull.Image)
		} else if p.setbacks[pull.Pod].failed {
			failed.Insert(pull.Image)
		}
	}
	var pulls []Pull
	for _, pull := range p.pulls {
		isHopeless := p.setbacks[pull.Pod].failed || failed.Has(pull.Image) && !worked.Has(pull.Image)
		isGivenUp := pull.workload.optional && isHopeless
		if !p.isPulled(pull) && !isGivenUp {
			pulls = append(pulls, pull)
		}
	}
	return pulls
}

// Next returns the pulls to start now, while other distributions have some under way.
// It also returns when the next retry is due, or zero if none waits for its time.
func (p *Progress) Next(others int, now time.Time) (start []Pull, retryAt time.Time) {
	remaining := p.remaining()
	// An image that has failed is tried on no further node until it works, to spare the registry.
	troubled := sets.New[string]()
	for _, pull := range remaining {
		if p.setbacks[pull.Pod].tries > 0 {
			troubled.Insert(pull.Image)
		}
	}
	room := max(MaxAtOnce-others, 1) - p.Active()
	for _, pull := range remaining {
		last := p.setbacks[pull.Pod]
		switch {
		case p.active.Has(pull.Pod), last.tries == 0 && troubled.Has(pull.Image):
		case last.retryAt.After(now):
			if retryAt.IsZero() || last.retryAt.Before(retryAt) {
				retryAt = last.retryAt
			}
		case len(start) < room:
			start = append(start, pull)
		}
	}
	return start, retryAt
}
