package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// maxAccounts is how many clusters a message tells of in full.
const maxAccounts = 3

// Presence says whether a cluster can take part in a rollout.
type Presence int

// The presences.
const (
	// Present is connected and active, with an API that answers.
	Present Presence = iota
	// Awaited was connected to a hub that has stopped, and has not had time to come back.
	Awaited
	// Silent is offline, or its API does not answer.
	Silent
	// Frozen is in a mode other than active.
	Frozen
)

// Member is a target of a distribution, with its assignment if it has one.
type Member struct {
	Cluster
	Presence   Presence
	Assignment *Assignment
}

// Event is a step of a rollout that is worth a record.
type Event struct {
	Reason, Message string
	Warning         bool
}

// Outcome is what Advance has decided.
type Outcome struct {
	Progress *storev1.Progress
	// Turns has those that have changed, by cluster. Nil is one that was taken away.
	Turns  map[string]*storev1.Turn
	Events []Event
	// Next is when to advance again if nothing happens before, or zero.
	Next time.Time
}

// Active reports whether a rollout has yet to end.
func Active(progress *storev1.Progress) bool {
	state := progress.GetRollout().GetState()
	return state == towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING || state == towlinev1.RolloutState_ROLLOUT_STATE_ROLLING_BACK || halted(progress)
}

func halted(progress *storev1.Progress) bool {
	state := progress.GetRollout().GetState()
	return state == towlinev1.RolloutState_ROLLOUT_STATE_PAUSED || state == towlinev1.RolloutState_ROLLOUT_STATE_FAILED
}

// GivenUp reports whether a rollout has been rolled back, or is being.
func GivenUp(progress *storev1.Progress) bool { return progress.GetFailure() != "" }

// advance is one call of Advance.
type advance struct {
	Outcome
	*judge
	rollout *towlinev1.Rollout
	spec    *towlinev1.RolloutSpec
	seats   []*seat
}

// Advance takes a rollout as far as it can go now. The members whose turns it changes, and all of
// them if it completes or is given up, must then be assigned again.
func Advance(spec *towlinev1.RolloutSpec, progress *storev1.Progress, members []Member, now time.Time) Outcome {
	if !Active(progress) {
		return Outcome{Progress: progress}
	}
	a := &advance{Outcome: Outcome{Progress: proto.CloneOf(progress), Turns: map[string]*storev1.Turn{}}, judge: newJudge(spec, progress, now), spec: spec}
	a.rollout = a.Progress.GetRollout()
	for _, m := range members {
		a.seats = append(a.seats, &seat{Member: m, turn: m.Assignment.GetTurn()})
	}
	if !GivenUp(progress) {
		a.forward()
	}
	if GivenUp(a.Progress) {
		a.back()
	}
	for _, s := range a.seats {
		if !proto.Equal(s.turn, s.Assignment.GetTurn()) {
			a.Turns[s.Name] = s.turn
		}
	}
	if Active(a.Progress) {
		a.Next = a.next
	}
	return a.Outcome
}

func (a *advance) say(reason, format string, args ...any) {
	a.rollout.Reason, a.rollout.Message = reason, text.Clip(fmt.Sprintf(format, args...), (maxAccounts+1)*protocol.MaxMessage)
}

func (a *advance) record(reason string, warning bool, message string) {
	a.Events = append(a.Events, Event{reason, fmt.Sprintf("revision %d: %s", a.rollout.GetRevision(), message), warning})
}

// forward passes the waves that can be passed.
func (a *advance) forward() {
	waves := wavesOf(a.spec)
	for {
		a.recall()
		arranged, current := arrange(waves, a.seats, a.rollout), int(a.rollout.GetCurrentWave())
		a.survey(waves, arranged)
		if a.rollout.GetState() != towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING {
			return
		}
		if a.fail(slices.Concat(arranged...)) {
			continue // To recall, and count again.
		}
		if current == len(waves) {
			a.rollout.State, a.rollout.CompletedRevision, a.rollout.CurrentWave = towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE, a.rollout.GetRevision(), int32(current-1)
			a.say("", "every wave has passed")
			a.record("RolloutComplete", false, a.rollout.GetMessage())
			return
		}
		// A gate holds even if its wave is empty, for the sake of those behind it.
		gated := waves[current].GetManual() && !a.Progress.GetPromoted() && len(slices.Concat(arranged[current:]...)) > 0
		open := current + 1
		if gated {
			open = current
		}
		if a.admit(arranged[:open]) {
			a.survey(waves, arranged)
		}
		name := waves[current].GetName()
		if gated {
			was := a.rollout.GetReason()
			if a.say(protocol.ReasonPromotion, "wave %s waits for `towline rollout promote %s`", name, a.rollout.GetDistribution()); was != protocol.ReasonPromotion {
				a.record("AwaitingPromotion", false, a.rollout.GetMessage())
			}
			return
		}
		if a.waits(name, arranged[current]) {
			return
		}
		if passed := a.rollout.GetWaves()[current].GetPassed(); passed > 0 {
			a.record("WavePassed", false, fmt.Sprintf("wave %s has passed, with %s", name, text.Count(passed, "healthy cluster")))
		}
		a.rollout.CurrentWave, a.rollout.Reason, a.Progress.Promoted = int32(current+1), "", false
	}
}

// admit gives the revision to those in some waves that can take it, and reports whether there were any.
func (a *advance) admit(waves [][]*seat) (some bool) {
	for i, wave := range waves {
		for _, s := range wave {
			if s.turn.GetRevision() != a.rollout.GetRevision() && s.eligible() {
				s.give(&storev1.Turn{Revision: a.rollout.GetRevision(), Wave: int32(i)}, a.rollout.GetCompletedRevision())
				some = true
			}
		}
	}
	return some
}

// give replaces a seat's turn, and notes in the new one what the cluster has, or may have, beyond the base revision.
func (s *seat) give(turn *storev1.Turn, base int64) {
	if s.turn.GetRevision() > base && !s.started() {
		s.withdraw()
	}
	if s.turn.GetRevision() > base {
		turn.Kept = s.turn.GetRevision()
	}
	if s.Assignment.waiting() {
		turn.Recalls = s.turn.GetRecalls()
	}
	s.turn = turn
}

// survey gives each seat its verdict, and counts them.
func (a *advance) survey(waves []*towlinev1.Wave, arranged [][]*seat) {
	a.rollout.Waves = nil
	for i, wave := range waves {
		w := &towlinev1.WaveStatus{Name: wave.GetName(), Manual: wave.GetManual(), Total: int32(len(arranged[i]))}
		counts := [...]*int32{&w.Waiting, &w.Offline, &w.Deferred, &w.Deploying, &w.Silent, &w.Soaking, &w.Passed, &w.Failed}
		for _, s := range arranged[i] {
			switch {
			case s.turn.GetRevision() == a.rollout.GetRevision():
				s.verdict = a.judge.judge(s)
			case s.eligible() || s.Presence == Awaited:
				s.verdict = verdictWaiting
			default:
				s.verdict = verdictOffline
			}
			*counts[s.verdict]++
		}
		a.rollout.Waves = append(a.rollout.Waves, w)
	}
}

func having(seats []*seat, verdicts ...verdict) (found []*seat) {
	for _, s := range seats {
		if slices.Contains(verdicts, s.verdict) {
			found = append(found, s)
		}
	}
	slices.SortFunc(found, func(a, b *seat) int { return strings.Compare(a.Name, b.Name) })
	return found
}

func names(seats []*seat) string {
	var names []string
	for _, s := range seats {
		names = append(names, s.Name)
	}
	return text.List(names)
}

func (a *advance) accounts(seats []*seat) string {
	var accounts []string
	for _, s := range seats[:min(len(seats), maxAccounts)] {
		accounts = append(accounts, a.account(s))
	}
	if len(seats) > maxAccounts {
		accounts = append(accounts, "and "+names(seats[maxAccounts:]))
	}
	return strings.Join(accounts, "; ")
}

// fail stops the rollout if more clusters have failed than may, and reports whether it has.
func (a *advance) fail(seats []*seat) bool {
	given := slices.DeleteFunc(seats, func(s *seat) bool { return s.turn.GetRevision() != a.rollout.GetRevision() || s.turn.GetExcused() })
	failed, budget := having(given, verdictFailed), a.spec.GetMaxFailures()
	if len(failed) <= int(budget.GetCount())+len(given)*int(budget.GetPercent())/100 {
		return false
	}
	wave := a.rollout.GetWaves()[slices.MaxFunc(failed, func(a, b *seat) int { return cmp.Compare(a.turn.GetWave(), b.turn.GetWave()) }).turn.GetWave()]
	a.rollout.CurrentWave = min(a.rollout.GetCurrentWave(), int32(len(a.rollout.GetWaves())-1))
	a.say("ClustersFailed", "wave %s failed: %s", wave.GetName(), a.accounts(failed))
	base := a.rollout.GetCompletedRevision()
	if a.spec.GetOnFailure() != towlinev1.FailureAction_FAILURE_ACTION_ROLLBACK || base == 0 {
		a.rollout.State = towlinev1.RolloutState_ROLLOUT_STATE_FAILED
		a.record("RolloutFailed", true, "paused, since "+a.rollout.GetMessage())
		return true
	}
	a.rollout.State, a.Progress.Failure = towlinev1.RolloutState_ROLLOUT_STATE_ROLLING_BACK, a.rollout.GetMessage()
	a.record("RolloutFailed", true, fmt.Sprintf("rolling back to revision %d, since %s", base, a.rollout.GetMessage()))
	return true
}

// waits reports whether a wave has yet to pass, and says what for.
func (a *advance) waits(name string, seats []*seat) bool {
	for _, c := range []struct {
		verdict        verdict
		reason, format string
		list           func([]*seat) string
	}{
		{verdictDeploying, "Deploying", "wave %s waits for %s", a.accounts},
		{verdictSilent, "Silent", "wave %s waits to hear again from %s", names},
		{verdictWaiting, "Silent", "wave %s waits for %s to come back, since the hub has restarted", names},
		{verdictDeferred, "Deferred", "wave %s waits for %s", a.accounts},
		{verdictSoaking, "Soaking", "wave %s waits for %s to stay healthy for " + a.soak.String(), names},
	} {
		if found := having(seats, c.verdict); len(found) > 0 {
			a.say(c.reason, c.format, name, c.list(found))
			return true
		}
	}
	switch failed := having(seats, verdictFailed); {
	case len(seats) == 0 || len(having(seats, verdictPassed)) > 0:
		return false
	case len(failed) > 0:
		a.say(reasonNobodyHealthy, "wave %s has no healthy cluster: %s", name, a.accounts(failed))
	default:
		a.say(protocol.ReasonOffline, "wave %s has no cluster that is connected and active; it waits for any of %s, or for `towline rollout promote %s`",
			name, names(having(seats, verdictOffline)), a.rollout.GetDistribution())
	}
	return true
}

const reasonNobodyHealthy = "NobodyHealthy"

// back follows the clusters that go back to the last completed revision. Those that are away do so
// when they can, and hold nothing up.
func (a *advance) back() {
	base := a.rollout.GetCompletedRevision()
	a.soak = 0
	var returning []*seat
	for _, s := range a.seats {
		if given := s.turn.GetRevision() == a.rollout.GetRevision(); given && s.started() {
			s.turn = &storev1.Turn{Revision: base, Wave: returningWave}
		} else if given {
			s.withdraw()
		}
		s.giveUpRecalls(base)
		if s.turn.GetWave() == returningWave && s.turn.GetRevision() == base {
			if s.verdict = a.judge.judge(s); !s.eligible() && s.Presence != Awaited {
				s.verdict = verdictOffline
			}
			returning = append(returning, s)
		}
	}
	failure := a.Progress.GetFailure()
	switch busy, failed := having(returning, verdictDeploying, verdictSilent, verdictSoaking), having(returning, verdictFailed); {
	case len(busy) > 0:
		a.say("Deploying", "going back to revision %d waits for %s; %s", base, a.accounts(busy), failure)
	case len(failed) > 0:
		a.rollout.State = towlinev1.RolloutState_ROLLOUT_STATE_ROLLBACK_FAILED
		a.say("ClustersFailed", "going back to revision %d failed too: %s; before that, %s", base, a.accounts(failed), failure)
		a.record("RollbackFailed", true, a.rollout.GetMessage())
	default:
		note := ""
		if away := having(returning, verdictOffline); len(away) > 0 {
			note = fmt.Sprintf(", but for %s, which will when they can", names(away))
		}
		a.rollout.State = towlinev1.RolloutState_ROLLOUT_STATE_ROLLED_BACK
		a.say("ClustersFailed", "the clusters have gone back to revision %d%s; %s", base, note, failure)
		a.record("RolledBack", true, a.rollout.GetMessage())
	}
}

// returningWave is the wave of a turn in a rollback.
const returningWave = -1
