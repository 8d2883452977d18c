package plan

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// fleet is one distribution on some clusters, with the hub's part played as package fleet plays it.
type fleet struct {
	now      time.Time
	counter  int64
	spec     *towlinev1.RolloutSpec
	progress *storev1.Progress
	// contents has each revision's, from 1.
	contents []string
	members  []*Member
	next     time.Time
	// taken is what the agent that was last sent something holds.
	taken *agentv1.Holding
}

func (f *fleet) member(name string) *Member {
	return f.members[slices.IndexFunc(f.members, func(m *Member) bool { return m.Name == name })]
}

func (f *fleet) snapshot() (members []Member) {
	for _, m := range f.members {
		members = append(members, *m)
	}
	return members
}

func (f *fleet) assign(m *Member, turn *storev1.Turn, overrule bool) {
	if f.progress == nil {
		return
	}
	dist := Staged(Distribution{Name: "d", UID: "u", Targets: Targets{selector: labels.Everything()}, Rollout: f.spec}, f.progress, turn, m.Assignment)
	dist.Hold = &agentv1.Hold{Content: []byte(f.contents[dist.Revision-1])}
	f.counter++
	m.Assignment = Assign(m.Cluster, dist, m.Assignment, Occasion{Now: f.now, Stamp: &agentv1.Stamp{Counter: f.counter}, Overrule: overrule})
}

func (f *fleet) join(name, env string) {
	m := &Member{Cluster: Cluster{Name: name, Labels: map[string]string{"env": env}}}
	f.members = append(f.members, m)
	f.assign(m, nil, false)
}

func (f *fleet) apply(content string, l Launch) {
	l.SameObjects = len(f.contents) > 0 && f.contents[len(f.contents)-1] == content
	f.contents = append(f.contents, content)
	l.Distribution, l.UID, l.Revision = "d", "u", int64(len(f.contents))
	f.progress = Begin(f.progress, l, f.now)
	for _, m := range f.members {
		f.assign(m, m.Assignment.GetTurn(), true)
	}
}

func (f *fleet) carryOut(outcome Outcome) {
	f.progress, f.next = outcome.Progress, outcome.Next
	for _, m := range f.members {
		if turn, changed := outcome.Turns[m.Name]; changed {
			f.assign(m, turn, false)
		} else if !Active(f.progress) {
			f.assign(m, m.Assignment.GetTurn(), false)
		}
	}
}

// advance goes on for as long as it changes turns, as the hub does.
func (f *fleet) advance() {
	for changed := true; changed; {
		outcome := Advance(f.spec, f.progress, f.snapshot(), f.now)
		f.carryOut(outcome)
		changed = len(outcome.Turns) > 0
	}
}

// pass lets time pass, and advances only when the rollout has asked for that.
func (f *fleet) pass(d time.Duration) {
	end := f.now.Add(d)
	for !f.next.IsZero() && !f.next.After(end) {
		f.now = f.next
		f.advance()
	}
	f.now = end
}

func (f *fleet) report(m *Member, state towlinev1.DeliveryState, reason string) {
	applied := state == towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY || state == towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING
	status := &agentv1.HoldingStatus{State: state, Reason: reason, Message: reason, Applied: applied}
	m.Assignment = Report(m.Assignment, &agentv1.Holding{Stamp: m.Assignment.Order.GetStamp(), Status: status}, f.now)
}

func (f *fleet) restart() {
	for _, m := range f.members {
		if m.Presence == Present {
			m.Presence = Awaited
		}
	}
	f.progress = RestartClocks(f.progress, f.now)
}

// steer does what a user asks for.
func (f *fleet) steer(verb string, force bool) (err error) {
	outcome := Outcome{}
	switch verb {
	case "pause":
		outcome.Progress, err = Pause(f.progress, "")
	case "resume":
		outcome.Progress, err = Resume(f.progress, f.now)
	default:
		outcome, err = Promote(f.progress, f.snapshot(), force)
	}
	if err == nil {
		f.carryOut(outcome)
	}
	return err
}
