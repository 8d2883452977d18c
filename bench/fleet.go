package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/test/bed"
)

const (
	fleetSize = 10_000
	// changeRounds is how many changes are timed.
	changeRounds = 5
)

// fleetFigures are what the floor and each hub are measured by.
type fleetFigures struct {
	// memory is the peak in MiB, and idle is a share of one processor.
	memory, idle    float64
	change, restart time.Duration
}

func (f fleetFigures) String() string {
	return fmt.Sprintf("%.0f MiB, idle %.1f%% of a CPU, a change %.2f s, a restart %.1f s",
		f.memory, 100*f.idle, f.change.Seconds(), f.restart.Seconds())
}

func timed(work func() error) (time.Duration, error) {
	started := time.Now()
	err := work()
	return time.Since(started), err
}

func medianTime(ctx context.Context, work func() error) (time.Duration, error) {
	samples := make([]time.Duration, changeRounds)
	for i := range samples {
		runtime.GC() // Or else the clients' own garbage would be collected in the middle of some.
		pause(ctx, time.Second)
		var err error
		if samples[i], err = timed(work); err != nil {
			return 0, err
		}
	}
	return median(samples), nil
}

func (l *lab) idleShare(ctx context.Context, p *bed.Process) (float64, error) {
	pause(ctx, protocol.DefaultHeartbeat)
	before, err := p.CPU()
	if err != nil {
		return 0, err
	}
	pause(ctx, l.idle)
	after, err := p.CPU()
	return ratio(after-before, l.idle), err
}

// largeFleet measures a hub on a database, with one replica or none for SQLite, beside the floor.
func largeFleet(database string, replicas int) func(context.Context, *lab) error {
	return func(ctx context.Context, l *lab) error {
		defer debug.SetGCPercent(debug.SetGCPercent(400)) // The clients should take little of the machine.
		floor, err := l.measureFloor(ctx, fleetSize)
		if err != nil {
			return err
		}
		l.figure("the floor", "%s", floor)
		small, err := l.simulate(ctx, fleetSize/10, replicas)
		if err != nil {
			return err
		}
		smallChange, err := medianTime(ctx, func() error { return small.change(ctx) })
		small.close()
		if err != nil {
			return err
		}
		hub, err := l.measureHub(ctx, database, replicas)
		if err != nil {
			return err
		}
		l.figure(database, "%s; a change to a tenth %.2f s", hub, smallChange.Seconds())
		l.atMost(database+": memory, MiB", hub.memory, 1024)
		l.atMost(database+": idle CPU, × the floor", hub.idle/floor.idle, 1.5)
		l.atMost(database+": a change, × the floor", ratio(hub.change, floor.change), 5)
		l.atMost(database+": a change, × that to a tenth", ratio(hub.change, smallChange), 12)
		l.atMost(database+": a restart, × the floor", ratio(hub.restart, floor.restart), 3)
		return nil
	}
}

func (l *lab) measureHub(ctx context.Context, database string, replicas int) (figures fleetFigures, err error) {
	s, err := l.simulate(ctx, fleetSize, replicas)
	if err != nil {
		return figures, err
	}
	defer s.close()
	hub := s.hubs[0]
	if figures.idle, err = l.measureIdle(ctx, database, hub); err != nil {
		return figures, err
	}
	calls, err := l.startReader(ctx, hub)
	if err != nil {
		return figures, err
	}
	defer calls.Kill()

	change := func() error { return s.change(ctx) }
	if figures.change, err = medianTime(ctx, calls.during(change)); err != nil {
		return figures, err
	}
	if err := l.checkReads(database+": reads in a change", calls, false); err != nil {
		return figures, err
	}
	if err := l.profile(ctx, "fleet-change-"+database, hub, change); err != nil {
		return figures, err
	}

	peakBefore, err := hub.Memory("VmHWM")
	if err != nil {
		return figures, err
	}
	if figures.restart, err = l.measureRestart(ctx, database, s, calls); err != nil {
		return figures, err
	}
	if err := change(); err != nil {
		return figures, err
	}
	peakAfter, err := hub.Memory("VmHWM")
	figures.memory = max(peakBefore, peakAfter)
	return figures, err
}

// measureIdle returns the share of a processor that an idle hub takes, and checks that it commits nothing.
func (l *lab) measureIdle(ctx context.Context, database string, hub *bed.Hub) (float64, error) {
	const commits = `towline_store_transactions_total{outcome="committed"}`
	before, err := bed.Metric(ctx, hub.Ops, commits)
	if err != nil {
		return 0, err
	}
	share, err := l.idleShare(ctx, hub.Process)
	if err != nil {
		return 0, err
	}
	after, err := bed.Metric(ctx, hub.Ops, commits)
	if err != nil {
		return 0, err
	}
	l.atMost(database+": commits while idle", after-before, 0)
	return share, nil
}

// measureRestart kills the hub, and returns how long it takes until the whole fleet is healthy again.
func (l *lab) measureRestart(ctx context.Context, database string, s *simulation, calls *reader) (time.Duration, error) {
	hub := s.hubs[0]
	sent := s.sent()
	took, err := timed(calls.during(func() error {
		hub.Kill()
		return s.restart(ctx, hub)
	}))
	if err != nil {
		return 0, err
	}
	pause(ctx, 2*time.Second) // For anything that would be sent again.
	l.atMost(database+": assignments sent again", float64(s.sent()-sent), 0)
	return took, l.checkReads(database+": reads in a restart", calls, true)
}

// checkReads checks the slowest kind of call against the target.
func (l *lab) checkReads(name string, calls *reader, restart bool) error {
	took, failed := calls.take(restart)
	if len(took) != len(readKinds) {
		return errors.New("some kind of read was never answered")
	}
	var worst time.Duration
	for _, kind := range slices.Sorted(maps.Keys(took)) {
		p99 := percentile(took[kind], 99)
		l.figure(name+", "+kind, "%d answered, median %d ms, p99 %d ms",
			len(took[kind]), median(took[kind]).Milliseconds(), p99.Milliseconds())
		worst = max(worst, p99)
	}
	l.atMost(name+" that failed", float64(failed), 0)
	l.atMost(name+" at p99, ms", worst.Seconds()*1e3, 100)
	return nil
}

// killedReplica kills the oldest of three replicas, which also advances rollouts and sweeps.
func killedReplica(ctx context.Context, l *lab) error {
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	s, err := l.simulate(ctx, fleetSize, 3)
	if err != nil {
		return err
	}
	defer s.close()
	before, err := s.api.Hub.ListReplicas(ctx, &towlinev1.ListReplicasRequest{})
	if err != nil {
		return err
	}
	oldest := before.GetReplicas()[0]
	at := slices.IndexFunc(s.hubs, func(hub *bed.Hub) bool { return hub.Address == oldest.GetAddress() })
	victim, survivor := s.hubs[at], s.hubs[(at+1)%3]
	_ = s.api.Close()
	if s.api, err = survivor.Client(); err != nil {
		return err
	}
	calls, err := l.startReader(ctx, survivor)
	if err != nil {
		return err
	}
	endpoint, err := s.api.Endpoint(ctx)
	if err != nil {
		return err
	}
	kubectl, err := rest.HTTPClientFor(&rest.Config{
		BearerToken: endpoint.Token, TLSClientConfig: rest.TLSClientConfig{CAData: endpoint.CA},
	})
	if err != nil {
		return err
	}
	pause(ctx, protocol.DefaultHeartbeat)

	took, err := timed(calls.during(func() error {
		victim.Kill()
		if err := applyText(ctx, s.api, "app-0", configMap("after", "the kill"), false); err != nil {
			return err
		}
		// Only an agent that is back can report that change. Every tenth of the victim's is then asked through the tunnel.
		if err := s.awaitHealthy(ctx); err != nil {
			return err
		}
		for i := at; i < fleetSize; i += 30 {
			if _, err := bed.Get(ctx, kubectl, endpoint.Server(clusterName(i))+"/version"); err != nil {
				return err
			}
		}
		return nil
	}))
	if err != nil {
		return err
	}
	byKind, failed := calls.take(false)
	answered := slices.Concat(slices.Collect(maps.Values(byKind))...)
	l.figure("links on the replica that was killed", "%d", oldest.GetClusterCount())
	l.figure("reads meanwhile", "%d answered, %d ms at p99", len(answered), percentile(answered, 99).Milliseconds())
	l.atMost("reads that failed", float64(failed), 0)
	l.atMost("until its agents and their kubectl work, seconds", took.Seconds(), 30)
	return nil
}
