package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed"
)

// readInterval is between the starts of a reader's calls.
const readInterval = 25 * time.Millisecond

// readKinds are called one after another. A page has 100 items.
var readKinds = []struct {
	name string
	call func(ctx context.Context, api *client.Client, call int) error
}{
	{"GetCluster", func(ctx context.Context, api *client.Client, call int) error {
		_, err := api.Clusters.GetCluster(ctx, &towlinev1.GetClusterRequest{Name: clusterName(call % 1000)})
		return err
	}},
	{"ListClusters", func(ctx context.Context, api *client.Client, _ int) error {
		_, err := api.Clusters.ListClusters(ctx, &towlinev1.ListClustersRequest{})
		return err
	}},
	{"ListDistributions", func(ctx context.Context, api *client.Client, _ int) error {
		_, err := api.Distributions.ListDistributions(ctx, &towlinev1.ListDistributionsRequest{})
		return err
	}},
	{"ListDeliveries", func(ctx context.Context, api *client.Client, _ int) error {
		_, err := api.Distributions.ListDeliveries(ctx, &towlinev1.ListDeliveriesRequest{Distribution: "app-0"})
		return err
	}},
}

// read makes calls on a schedule until ctx ends, and prints each one's kind, when it was due, how long after that it ended and
// whether it worked. No call waits for another, so a stall counts for as many calls as it lasts.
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
	start := time.Now()
	for call := 0; ctx.Err() == nil; call++ {
		due := start.Add(time.Duration(call) * readInterval)
		pause(ctx, time.Until(due))
		go func() {
			kind := readKinds[call%len(readKinds)]
			err := kind.call(ctx, api, call)
			fmt.Println(kind.name, due.UnixNano(), int64(time.Since(due)), err == nil)
		}()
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

// counts reports whether a call that was due at a time, in nanoseconds, is in one of the periods.
func (r *reader) counts(due int64) bool {
	return slices.ContainsFunc(r.periods, func(p [2]time.Time) bool { return due >= p[0].UnixNano() && due <= p[1].UnixNano() })
}

// take returns how long the calls that count took, by kind, and how many failed. It then forgets their periods.
// In a restart, calls count from the first answer on: before that there is no hub.
func (r *reader) take(restart bool) (took map[string][]time.Duration, failed int) {
	took = map[string][]time.Duration{}
	var from int64
	if restart {
		from = math.MaxInt64
	}
	for line := range strings.Lines(r.Log()) {
		var (
			kind   string
			due    int64
			lasted time.Duration
			worked bool
		)
		if _, err := fmt.Sscan(line, &kind, &due, &lasted, &worked); err != nil || !r.counts(due) {
			continue
		}
		switch {
		case due < from:
			if worked && due > r.periods[0][0].Add(readInterval).UnixNano() { // Not the last answer of the hub that was killed.
				from = min(from, due+int64(lasted))
			}
		case worked:
			took[kind] = append(took[kind], lasted)
		default:
			failed++
		}
	}
	r.periods = nil
	return took, failed
}
