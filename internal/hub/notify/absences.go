package notify

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/sets"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
)

// Offline clusters and stale syncs are both absences, which often come in numbers. So the first waits a moment for others
// to share its message. A cooldown follows that message, and doubles for as long as more keep coming.

const (
	maxGather                     = 10 * time.Second
	minFirstCooldown              = 15 * time.Second
	maxFirstCooldown, maxCooldown = time.Minute, 15 * time.Minute
)

// presence is how one cluster or sync is. With neither time set, it is left as the receiver knows it.
type presence struct {
	name string
	// absentAt is when it will have been away for long enough, and backAt is when it came back.
	absentAt, backAt time.Time
}

// batching says how absences are put together in messages.
type batching struct {
	gather, firstCooldown time.Duration
}

// batchingFor keeps the waits in proportion to how long an absence must last.
func batchingFor(after time.Duration) batching {
	return batching{gather: min(after, maxGather), firstCooldown: min(max(after, minFirstCooldown), maxFirstCooldown)}
}

// sendTime returns when a message may go whose first news is from a time. last is the cooldown of its type.
func (b batching) sendTime(first time.Time, last *storev1.Cooldown) time.Time {
	return latest(first.Add(b.gather), last.GetStartTime().AsTime().Add(last.GetLength().AsDuration()))
}

// nextCooldown returns the one after a message. It starts short again after a quiet time as long as the last.
func (b batching) nextCooldown(last *storev1.Cooldown, now time.Time) *storev1.Cooldown {
	length := b.firstCooldown
	if double := 2 * last.GetLength().AsDuration(); now.Before(last.GetStartTime().AsTime().Add(double)) {
		length = min(double, maxCooldown)
	}
	return &storev1.Cooldown{StartTime: timestamppb.New(now), Length: durationpb.New(length)}
}

// teller adds a message about some names, and reports whether there was room for it.
type teller func(names []string, areBack bool) bool

// compareAbsences brings told up to date, with a message for those that are back and one for those that are absent.
// It returns when to compare again if nothing happens before, or zero. The commit of a message brings a comparison too.
func (b batching) compareAbsences(told *storev1.NotifiedAbsences, all []presence, now time.Time, tell teller) time.Time {
	forgetMissing(told, all)
	nextBack := b.tellOfBack(told, all, now, tell)
	nextDue := markDue(told, all, now)
	nextAbsent := b.tellOfDue(told, now, tell)
	return earliest(nextBack, earliest(nextDue, nextAbsent))
}

// forgetMissing forgets those that have been deleted, or no longer concern the notifier.
func forgetMissing(told *storev1.NotifiedAbsences, all []presence) {
	names := sets.New[string]()
	for _, p := range all {
		names.Insert(p.name)
	}
	isMissing := func(name string) bool { return !names.Has(name) }
	told.Names = slices.DeleteFunc(told.GetNames(), isMissing)
	told.Due = slices.DeleteFunc(told.GetDue(), isMissing)
}

func (b batching) tellOfBack(told *storev1.NotifiedAbsences, all []presence, now time.Time, tell teller) (next time.Time) {
	absent, back := sets.New(told.GetNames()...), sets.New[string]()
	var first time.Time
	for _, p := range all {
		if absent.Has(p.name) && !p.backAt.IsZero() {
			back.Insert(p.name)
			first = earliest(first, p.backAt)
		}
	}
	if len(back) == 0 {
		return time.Time{}
	}
	if at := b.sendTime(first, told.GetAfterBack()); at.After(now) {
		return at
	}
	if tell(sets.List(back), true) {
		told.Names = sets.List(absent.Difference(back))
		told.AfterBack = b.nextCooldown(told.GetAfterBack(), now)
	}
	return time.Time{}
}

// markDue notes those that have been absent for long enough. It returns when the next will have been, or zero.
func markDue(told *storev1.NotifiedAbsences, all []presence, now time.Time) (next time.Time) {
	known := sets.New(slices.Concat(told.GetNames(), told.GetDue())...)
	for _, p := range all {
		switch {
		case known.Has(p.name) || p.absentAt.IsZero():
		case p.absentAt.After(now):
			next = earliest(next, p.absentAt)
		default:
			told.Due = append(told.Due, p.name)
		}
	}
	slices.Sort(told.GetDue())
	if len(told.GetDue()) == 0 {
		told.DueTime = nil
	} else if told.GetDueTime() == nil {
		told.DueTime = timestamppb.New(now)
	}
	return next
}

func (b batching) tellOfDue(told *storev1.NotifiedAbsences, now time.Time, tell teller) (next time.Time) {
	if len(told.GetDue()) == 0 {
		return time.Time{}
	}
	if at := b.sendTime(told.GetDueTime().AsTime(), told.GetAfterAbsent()); at.After(now) {
		return at
	}
	if tell(told.GetDue(), false) {
		told.Names = slices.Concat(told.GetNames(), told.GetDue())
		slices.Sort(told.GetNames())
		told.Due, told.DueTime = nil, nil
		told.AfterAbsent = b.nextCooldown(told.GetAfterAbsent(), now)
	}
	return time.Time{}
}
