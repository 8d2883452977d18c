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

// batch collects the names for one message.
type batch struct {
	// names has those whose time has come, and first is the earliest of all times.
	names []string
	first time.Time
}

func (b *batch) add(name string, at, now time.Time) {
	b.first = earliest(b.first, at)
	if !at.After(now) {
		b.names = append(b.names, name)
	}
}

// dueAt returns when a batch may be sent, or zero if it has nothing to come.
func (b batching) dueAt(news batch, last *storev1.Cooldown) time.Time {
	if news.first.IsZero() {
		return time.Time{}
	}
	return latest(news.first.Add(b.gather), last.GetStartTime().AsTime().Add(last.GetLength().AsDuration()))
}

// nextCooldown returns the one after a message. It starts short again after a quiet time as long as the last.
func (b batching) nextCooldown(last *storev1.Cooldown, now time.Time) *storev1.Cooldown {
	length := b.firstCooldown
	if double := 2 * last.GetLength().AsDuration(); now.Before(last.GetStartTime().AsTime().Add(double)) {
		length = min(double, maxCooldown)
	}
	return &storev1.Cooldown{StartTime: timestamppb.New(now), Length: durationpb.New(length)}
}

// compareAbsences brings told up to date, with a message for those that are back and one for those that are absent.
// tell reports whether it could add the message. One that has been told of, and is not among all, is forgotten.
// It returns when to compare again if nothing happens before, or zero.
func (b batching) compareAbsences(
	told *storev1.NotifiedAbsences, all []presence, now time.Time, tell func(names []string, areBack bool) bool,
) (next time.Time) {
	known, remaining := sets.New(told.GetNames()...), sets.New[string]()
	var absent, back batch
	for _, p := range all {
		switch {
		case known.Has(p.name):
			remaining.Insert(p.name)
			if !p.backAt.IsZero() {
				back.add(p.name, p.backAt, now)
			}
		case !p.absentAt.IsZero():
			absent.add(p.name, p.absentAt, now)
		}
	}
	send := func(news batch, last *storev1.Cooldown, areBack bool) bool {
		due := b.dueAt(news, last)
		if due.IsZero() || due.After(now) {
			next = earliest(next, due)
			return false
		}
		slices.Sort(news.names)
		return tell(news.names, areBack) // The commit of that message brings another scan, which finds the next time.
	}
	if send(back, told.GetAfterBack(), true) {
		remaining.Delete(back.names...)
		told.AfterBack = b.nextCooldown(told.GetAfterBack(), now)
	}
	if send(absent, told.GetAfterAbsent(), false) {
		remaining.Insert(absent.names...)
		told.AfterAbsent = b.nextCooldown(told.GetAfterAbsent(), now)
	}
	told.Names = sets.List(remaining)
	return next
}
