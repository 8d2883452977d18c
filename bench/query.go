package main

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/test/bed/sim"
)

const (
	querySize, hungEvery = 1000, 100
	queryTimeout         = 5 * time.Second
)

// queryFigures are what a query has come to.
type queryFigures struct {
	took             time.Duration
	bytes            int
	answered, failed int
}

func (s *simulation) query(
	ctx context.Context, clusters int, format towlinev1.QueryFormat, timeout time.Duration,
) (a queryFigures, _ error) {
	req := &towlinev1.QueryRequest{Timeout: durationpb.New(timeout), Query: &towlinev1.ResourceQuery{Resource: "pods", Format: format}}
	for i := range clusters {
		req.ClusterNames = append(req.ClusterNames, clusterName(i))
	}
	started := time.Now()
	for part, err := range s.api.Query(ctx, req) {
		if err != nil {
			return a, err
		}
		a.bytes += proto.Size(part)
		switch {
		case part.GetEnd().GetOutcome() == towlinev1.QueryOutcome_QUERY_OUTCOME_ANSWERED:
			a.answered++
		case part.GetEnd() != nil:
			a.failed++
		}
	}
	a.took = time.Since(started)
	return a, nil
}

// fleetQuery asks a fleet in which some clusters hang, and then for ever larger answers.
func fleetQuery(ctx context.Context, l *lab) error {
	var (
		pods atomic.Int64
		hang atomic.Bool
	)
	s, err := l.simulate(ctx, querySize, 0, func(i int, c *sim.Cluster) {
		c.API = func(ctx context.Context, path string, body io.Writer) {
			if i%hungEvery == hungEvery/2 && hang.Load() {
				sim.Hung(ctx, path, body)
			}
			sim.Pods(int(pods.Load()))(ctx, path, body)
		}
	})
	if err != nil {
		return err
	}
	defer s.close()
	pods.Store(10)
	healthy, err := s.query(ctx, querySize, towlinev1.QueryFormat_QUERY_FORMAT_TABLE, queryTimeout)
	if err != nil {
		return err
	}
	if err := expect("answers", healthy.answered, querySize); err != nil {
		return err
	}
	hang.Store(true)
	hung, err := s.query(ctx, querySize, towlinev1.QueryFormat_QUERY_FORMAT_TABLE, queryTimeout)
	hang.Store(false)
	if err != nil {
		return err
	}
	if err := expect("failures", hung.failed, querySize/hungEvery); err != nil {
		return err
	}
	l.figure("a query of 1,000", "%.2f s; with ten hung %.2f s, at a timeout of %s",
		healthy.took.Seconds(), hung.took.Seconds(), queryTimeout)
	l.atMost("what ten hung clusters add, in timeouts", ratio(hung.took-healthy.took, queryTimeout), 1)
	// The first fills no cluster's window, and the second fills all. The others are ten times the second, each in its own way.
	sizes := []struct{ clusters, pods int }{{querySize, 100}, {querySize / 10, 1000}, {querySize, 1000}, {querySize / 10, 10_000}}
	var peaks []float64
	for _, size := range sizes {
		pods.Store(int64(size.pods))
		large, err := s.query(ctx, size.clusters, towlinev1.QueryFormat_QUERY_FORMAT_OBJECT, 10*time.Minute)
		if err != nil {
			return err
		}
		if err := expect("answers", large.answered, size.clusters); err != nil {
			return err
		}
		peak, err := s.hubs[0].Memory("VmHWM")
		if err != nil {
			return err
		}
		peaks = append(peaks, peak)
		name := fmt.Sprintf("%d clusters with %d pods", size.clusters, size.pods)
		l.figure(name, "%d MiB in %.1f s; the hub has peaked at %.0f MiB", large.bytes>>20, large.took.Seconds(), peak)
	}
	l.atMost("the hub's peak for ten times the answer, ×", peaks[3]/peaks[1], 1.2)
	return nil
}
