package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"runtime/debug"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

const (
	freezeCount, notifierCount = 1000, 10
	// freezeRounds is how many times the freezes and notifiers are made and deleted again.
	freezeRounds = 3
	// changesPerRound is how many changes are timed with them in each round, and how many without.
	changesPerRound = 3
)

// frozenFleet compares a change to a fleet that has freezes and notifiers with one to the same fleet without any.
// The two take turns, so that a change in the machine's speed falls on both alike.
func frozenFleet(ctx context.Context, l *lab) error {
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer receiver.Close()
	s, err := l.simulate(ctx, l.clusters, 0)
	if err != nil {
		return err
	}
	defer s.close()

	var without, with changeCosts
	for round := range freezeRounds {
		if err := s.timeChanges(ctx, &without); err != nil {
			return err
		}
		if err := s.addFreezesAndNotifiers(ctx, receiver.URL); err != nil {
			return err
		}
		if err := s.timeChanges(ctx, &with); err != nil {
			return err
		}
		if round < freezeRounds-1 {
			if err := s.deleteFreezesAndNotifiers(ctx); err != nil {
				return err
			}
		}
	}
	l.figure(fmt.Sprintf("a change to %d clusters, with freezes and without", l.clusters),
		"%.2f s and %.2f s", median(with.times).Seconds(), median(without.times).Seconds())
	l.atMost("with freezes and notifiers, × without", ratio(median(with.times), median(without.times)), 1.2)
	l.atMost("the hub's CPU for that, × without", ratio(with.cpu, without.cpu), 1.2)

	pause(ctx, settleTime)
	share, err := l.measureIdle(ctx, "with freezes and notifiers", s.hubs[0])
	if err != nil {
		return err
	}
	l.figure("idle, with freezes and notifiers", "%.1f%% of a CPU", 100*share)
	return l.profile(ctx, "fleet-change-freezes", s.hubs[0], func() error { return s.change(ctx) })
}

// settleTime lets the notifiers take note of the last change, which is not yet idleness.
const settleTime = 20 * time.Second

// changeCosts is what some changes took.
type changeCosts struct {
	times []time.Duration
	// cpu is the hub's, for all of them. It has the second after each, since notifiers work after a commit.
	cpu time.Duration
}

// timeChanges adds the costs of one round's changes.
func (s *simulation) timeChanges(ctx context.Context, costs *changeCosts) error {
	runtime.GC()
	pause(ctx, time.Second)
	before, err := s.hubs[0].CPU()
	if err != nil {
		return err
	}
	for range changesPerRound {
		took, err := timed(func() error { return s.change(ctx) })
		if err != nil {
			return err
		}
		costs.times = append(costs.times, took)
		runtime.GC()
		pause(ctx, time.Second)
	}
	after, err := s.hubs[0].CPU()
	costs.cpu += after - before
	return err
}

func freezeName(i int) string   { return fmt.Sprint("freeze-", i) }
func notifierName(i int) string { return fmt.Sprint("notifier-", i) }

// freeze returns freeze number i. The hub must consider each, but none stops a change of app-0, so both sides do the same work.
func (s *simulation) freeze(i int) *towlinev1.Freeze {
	oneCluster := &towlinev1.Targets{ClusterNames: []string{clusterName(i % len(s.clusters))}}
	everyCluster := &towlinev1.Targets{ClusterSelector: fmt.Sprintf("env=prod,region!=south-%d", i)}
	otherDistribution := []string{fmt.Sprint("app-", 2+i%(distributionsEach-2))}
	tomorrow := timestamppb.New(time.Now().Add(24 * time.Hour))

	f := &towlinev1.Freeze{Name: freezeName(i), Reason: "a benchmark"}
	switch i % 10 {
	case 0, 1, 2:
		f.Targets, f.Distributions = oneCluster, otherDistribution
	case 3:
		f.Targets, f.Distributions = everyCluster, otherDistribution
	case 4:
		f.Targets = &towlinev1.Targets{ClusterSelector: fmt.Sprintf("env=prod,region in (east-%d,west-%d)", i, i)}
	case 5: // This asks for no label, so no index spares the hub from trying it on every cluster.
		f.Targets = &towlinev1.Targets{ClusterSelector: fmt.Sprintf("region notin (north,south-%d)", i)}
	case 6, 7:
		f.Targets, f.StartTime = oneCluster, tomorrow
	case 8:
		f.Targets, f.StartTime = everyCluster, tomorrow
	default:
		f.Targets, f.Distributions, f.Revision = oneCluster, []string{"app-1"}, 1
	}
	return f
}

func (s *simulation) addFreezesAndNotifiers(ctx context.Context, url string) error {
	for i := range freezeCount {
		if _, err := s.api.Freezes.CreateFreeze(ctx, &towlinev1.CreateFreezeRequest{Freeze: s.freeze(i)}); err != nil {
			return err
		}
	}
	for i := range notifierCount {
		notifier := &towlinev1.Notifier{Name: notifierName(i)}
		if i%2 == 1 {
			notifier.Format = towlinev1.NotifierFormat_NOTIFIER_FORMAT_SLACK
			notifier.ClusterSelector = "env=prod"
		}
		if _, err := s.api.Notifiers.CreateNotifier(ctx, &towlinev1.CreateNotifierRequest{Notifier: notifier, Url: url}); err != nil {
			return err
		}
		tried, err := s.api.Notifiers.TestNotifier(ctx, &towlinev1.TestNotifierRequest{Name: notifier.GetName()})
		if err != nil {
			return err
		}
		if !tried.GetDelivered() {
			return fmt.Errorf("%s does not work: %s", notifier.GetName(), tried.GetError())
		}
	}
	return nil
}

func (s *simulation) deleteFreezesAndNotifiers(ctx context.Context) error {
	for i := range freezeCount {
		if _, err := s.api.Freezes.DeleteFreeze(ctx, &towlinev1.DeleteFreezeRequest{Name: freezeName(i)}); err != nil {
			return err
		}
	}
	for i := range notifierCount {
		if _, err := s.api.Notifiers.DeleteNotifier(ctx, &towlinev1.DeleteNotifierRequest{Name: notifierName(i)}); err != nil {
			return err
		}
	}
	return nil
}
