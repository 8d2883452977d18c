package pullplan

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// Status is what the agent says of a pre-pull.
type Status struct {
	Done, Failed bool
	// Total counts each image once for each node that needs it.
	Total, Pulled int32
	// Message says what the revision waits for, or why it has failed. Once it is done, it has only warnings.
	Message string
}

// Checking is the status of a pre-pull that has yet to read the cluster.
var Checking = Status{Message: "checking which images the nodes have"}

// Status says how far the pre-pull has come.
func (p *Progress) Status() Status {
	status := p.count()
	remaining := p.remaining()
	switch {
	case p.unreadable.tries > 0:
		status.Failed = p.unreadable.failed
		status.Message = "cannot pull the images: " + p.unreadable.cause
	case !p.planned:
		return Checking
	case len(remaining) == 0:
		status.Done = true
		status.Message = p.warning()
	default:
		worst := p.worstOf(remaining)
		status.Failed = p.setbacks[worst.Pod].failed
		status.Message = p.describe(worst)
	}
	return status
}

func (p *Progress) count() Status {
	type imageOnNode struct{ image, node string }
	all, lacking := sets.New[imageOnNode](), sets.New[imageOnNode]()
	for _, pull := range p.pulls {
		key := imageOnNode{fullName(pull.Image), pull.Node}
		all.Insert(key)
		if !p.isPulled(pull) {
			lacking.Insert(key)
		}
	}
	return Status{Total: int32(len(all)), Pulled: int32(len(all) - len(lacking))}
}

// worstOf returns the first of some pulls that has failed, or else that has had a setback, or else the first of all.
func (p *Progress) worstOf(pulls []Pull) Pull {
	worst := pulls[0]
	for _, pull := range pulls {
		last := p.setbacks[pull.Pod]
		if last.failed {
			return pull
		}
		if last.tries > 0 && p.setbacks[worst.Pod].tries == 0 {
			worst = pull
		}
	}
	return worst
}

func (p *Progress) describe(pull Pull) string {
	last := p.setbacks[pull.Pod]
	if last.tries == 0 {
		return joinParts(fmt.Sprintf("pulling %s on the node %s", pull.Image, pull.Node), p.warning())
	}
	message := fmt.Sprintf("cannot pull %s on the node %s", pull.Image, pull.Node)
	if !last.failed {
		message += " yet"
	}
	if len(pull.missing) > 0 {
		message += fmt.Sprintf(" (the pull secret %s is neither in the cluster nor in the revision)", text.List(pull.missing))
	}
	return message + ": " + last.cause
}

// warning names the images that may need the registry although the pre-pull is done.
func (p *Progress) warning() string {
	var always, skipped string
	if images := sets.List(p.revision.alwaysPulled); len(images) > 0 {
		always = "with imagePullPolicy Always, pods still need the registry for " + text.List(images) + "; set IfNotPresent"
	}
	givenUp := sets.New[string]()
	for _, pull := range p.pulls {
		if !p.isPulled(pull) && pull.workload.optional && p.setbacks[pull.Pod].failed {
			givenUp.Insert(pull.Image)
		}
	}
	if len(givenUp) > 0 {
		skipped = "could not pull " + text.List(sets.List(givenUp)) + ", which no pod may need"
	}
	return joinParts(always, skipped)
}

func joinParts(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + "; " + second
}

// Gate returns what to do about an assignment with this pre-pull. Without one, the action would be to take it,
// or to wait for its window.
func (s Status) Gate(action decide.OfferAction) decide.OfferAction {
	problem := decide.Problem{Reason: protocol.ReasonPulling, Message: s.Message, Deferred: true}
	switch {
	case s.Done && action.Verb == decide.Take:
		return action
	case s.Done:
		problem = *action.Problem
		problem.Message = joinParts(problem.Message, s.Message)
	case s.Failed:
		problem = *decide.Refusal(protocol.ReasonPullFailed, s.Message)
	}
	if s.Total > 0 {
		problem.Pull = &towlinev1.PullProgress{Total: s.Total, Pulled: s.Pulled}
	}
	action.Verb = decide.Decline
	action.Problem = &problem
	return action
}
