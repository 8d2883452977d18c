package apply

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// effectDelay is how long something that is applied may take to bite, as a network policy does.
const effectDelay = 10 * time.Second

// trial is the way back from a revision that may cut the cluster off.
type trial struct {
	*statev1.Trial
	content *statev1.Content
	// ripe is when reaching the hub would confirm the revision, or zero while it has not settled.
	ripe time.Time
}

func (t *trial) record() *statev1.Trial {
	if t == nil {
		return nil
	}
	return t.Trial
}

// trialOf returns the trial that taking an assignment begins or goes on with, or nil.
func (h *holding) trialOf(next *agentv1.Assignment) *trial {
	period := next.GetTerms().GetRevertAfter()
	switch {
	case h.has(next.GetHold()):
		return h.trial
	case period == nil || next.GetHold() == nil:
		return nil
	}
	t := &trial{Trial: &statev1.Trial{Period: period, Deadline: timestamppb.New(time.Now().Add(period.AsDuration()))}, content: &statev1.Content{}}
	switch {
	case releases(next, h.assignment):
	case h.trial != nil:
		t.Fallback, t.content = h.trial.GetFallback(), h.trial.content
	case h.assignment.GetHold() != nil:
		t.Fallback, t.content = h.assignment.GetHold(), h.content
	}
	return t
}

// withFallback returns content as it is stored during a trial, with each blob's data once.
func withFallback(content *statev1.Content, t *trial) *statev1.Content {
	if t == nil {
		return content
	}
	shared, fallback := dataOf(content), &statev1.Content{Secrets: t.content.GetSecrets()}
	for _, blob := range t.content.GetBlobs() {
		if shared[string(blob.GetDigest())] != nil {
			blob = &statev1.Blob{Digest: blob.GetDigest()}
		}
		fallback.Blobs = append(fallback.Blobs, blob)
	}
	return &statev1.Content{Blobs: content.GetBlobs(), Secrets: content.GetSecrets(), Fallback: fallback}
}

// storedTrial takes the fallback out of stored content, and returns the trial that it is for, if any.
func storedTrial(record *statev1.Trial, content *statev1.Content) *trial {
	fallback, shared := cmp.Or(content.GetFallback(), &statev1.Content{}), dataOf(content)
	if content != nil {
		content.Fallback = nil
	}
	if record == nil {
		return nil
	}
	for _, blob := range fallback.GetBlobs() {
		if len(blob.GetData()) == 0 {
			blob.Data = shared[string(blob.GetDigest())]
		}
	}
	return &trial{Trial: record, content: fallback}
}

func dataOf(content *statev1.Content) map[string][]byte {
	data := map[string][]byte{}
	for _, blob := range content.GetBlobs() {
		data[string(blob.GetDigest())] = blob.GetData()
	}
	return data
}

// try goes on with a trial. The hub is tried once the revision has settled, and from half of the time
// on in any case. Reaching it before all is applied confirms nothing, but buys more time.
func (p *pass) try(ctx context.Context, counts *towlinev1.ObjectCounts) {
	t, now := p.trial, time.Now()
	deadline, period := t.GetDeadline().AsTime(), t.GetPeriod().AsDuration()
	halfway, applied := deadline.Add(-period/2), counts.GetApplied() == counts.GetTotal()
	if !applied || counts.GetHealthy() < counts.GetTotal() && now.Before(halfway) {
		t.ripe = time.Time{}
	} else if t.ripe.IsZero() {
		t.ripe = now.Add(min(effectDelay, period/4))
	}
	p.callAt(t.ripe, halfway, deadline)
	ripe, expired := !t.ripe.IsZero() && !now.Before(t.ripe), !now.Before(deadline)
	if !ripe && !expired && (applied || now.Before(halfway)) {
		return
	}
	if p.again = true; !p.due {
		return
	}

	var err error
	switch unreached := p.applier.reach(ctx); {
	case ctx.Err() != nil, unreached != nil && !expired:
		return
	case unreached != nil:
		err = p.revert(ctx, fmt.Sprintf("the agent went back, since it could not reach the hub within %s of taking the revision: %v", period, unreached))
	case ripe:
		p.trial, p.unsaved = nil, true
		if err = p.save(ctx); err != nil { // Nothing may be pruned while a restart could still go back.
			p.trial = t
		}
	default:
		t.Deadline, p.unsaved = timestamppb.New(time.Now().Add(period)), true
	}
	if err != nil {
		p.log.Warn("cannot store the end of a trial, retrying", "error", err)
		return
	}
	p.nudged.Store(true)
	p.wake.Raise()
}

// revert goes back to the trial's fallback. It keeps the stamp, so that the hub does not send it again.
func (p *pass) revert(ctx context.Context, why string) error {
	assignment, hold := proto.CloneOf(p.assignment), cmp.Or(proto.CloneOf(p.trial.GetFallback()), &agentv1.Hold{})
	hold.Content = assignment.GetHold().GetContent()
	assignment.Action = &agentv1.Assignment_Hold{Hold: hold}
	assignment.Terms = &agentv1.Terms{ReleaseAdopted: true}
	r, err := p.applier.readRevision(hold, p.trial.content, p.objects)
	if err == nil {
		err = p.commit(ctx, &statev1.Record{Assignment: assignment, Reverted: clip(why)}, r, p.entries(), nil)
	}
	if err == nil {
		p.log.Warn("reverted", "why", why)
	}
	return err
}
