package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed"
)

// readInterval is the pause between a reader's calls.
const readInterval = 20 * time.Millisecond

// read calls Get and List in turn until ctx ends, and prints when each began, how long it took and whether it worked.
// It has a process of its own, since its goroutine would wait behind those of ten thousand agents.
func read(ctx context.Context, configFile string) error {
	config, err := client.LoadConfig(configFile)
	if err != nil {
		return err
	}
	api, err := client.New(config)
	if err != nil {
		return err
	}
	for turn := 0; ctx.Err() == nil; turn++ {
		started := time.Now()
		switch turn % 5 {
		case 0:
			_, err = api.Clusters.GetCluster(ctx, &towlinev1.GetClusterRequest{Name: clusterName(turn % 1000)})
		case 1:
			_, err = api.Clusters.ListClusters(ctx, &towlinev1.ListClustersRequest{})
		case 2:
			_, err = api.Distributions.GetDistribution(ctx, &towlinev1.GetDistributionRequest{Name: "app-0"})
		case 3:
			_, err = api.Distributions.ListDistributions(ctx, &towlinev1.ListDistributionsRequest{})
		case 4:
			_, err = api.Distributions.ListDeliveries(ctx, &towlinev1.ListDeliveriesRequest{Distribution: "app-0"})
		}
		fmt.Println(started.UnixNano(), int64(time.Since(started)), err == nil)
		pause(ctx, readInterval)
	}
	return api.Close()
}

// reader is a process that runs read, with the periods in which its calls count.
type reader struct {
	*bed.Process
	periods [][2]time.Time
}

func (l *lab) startReader(ctx context.Context, hub *bed.Hub) (*reader, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p, err := l.Spawn(filepath.Dir(hub.DataDir), self, "reader", hub.Config)
	if err != nil {
		return nil, err
	}
	return &reader{Process: p}, await(ctx, func() error { return expect("answers", min(strings.Count(p.Log(), "true"), 1), 1) })
}

// during returns work, with the calls counted that begin while it runs.
func (r *reader) during(work func() error) func() error {
	return func() error {
		started := time.Now()
		err := work()
		r.periods = append(r.periods, [2]time.Time{started, time.Now()})
		return err
	}
}

// take returns how long the calls that count took, and how many more failed. It then forgets their periods.
func (r *reader) take() (took []time.Duration, failed int) {
	for line := range strings.Lines(r.Log()) {
		var (
			began  int64
			lasted time.Duration
			worked bool
		)
		_, err := fmt.Sscan(line, &began, &lasted, &worked)
		switch {
		case err != nil || !slices.ContainsFunc(r.periods, func(p [2]time.Time) bool { return began >= p[0].UnixNano() && began <= p[1].UnixNano() }):
		case worked:
			took = append(took, lasted)
		default:
			failed++
		}
	}
	r.periods = nil
	return took, failed
}
