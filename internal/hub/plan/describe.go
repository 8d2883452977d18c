package plan

import (
	"cmp"
	"fmt"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
)

// maxDescribed is how many clusters a message describes. It only names the rest.
const maxDescribed = 3

func listNames(clusters []*participant) string {
	var names []string
	for _, p := range clusters {
		names = append(names, p.Name)
	}
	return text.List(names)
}

// describeAll says how some clusters are doing.
func (a *advance) describeAll(clusters []*participant) string {
	var parts []string
	for _, p := range clusters[:min(len(clusters), maxDescribed)] {
		parts = append(parts, a.describe(p))
	}
	if len(clusters) > maxDescribed {
		parts = append(parts, "and "+listNames(clusters[maxDescribed:]))
	}
	return strings.Join(parts, "; ")
}

// describe says how a cluster is doing with its turn's revision, in words that do not change with the time.
func (a *advance) describe(p *participant) string {
	var d *towlinev1.Delivery
	if p.Assignment.delivery().GetRevision() == p.turn.GetRevision() {
		d = p.Assignment.delivery()
	}
	timeout := a.evaluator.timeout
	switch {
	case p.status == statusFailed && p.Presence != Connected:
		return fmt.Sprintf("%s took the revision, and was silent at the timeout of %s", p.Name, timeout)
	case p.status == statusFailed && d.GetState() != deliveryFailed:
		return fmt.Sprintf("%s was not healthy at the timeout of %s (%s)", p.Name, timeout, d.GetMessage())
	case d.GetMessage() != "":
		return fmt.Sprintf("%s (%s)", p.Name, d.GetMessage())
	default:
		return fmt.Sprintf("%s (%s)", p.Name, text.Word(cmp.Or(d.GetState(), deliveryWaiting)))
	}
}
