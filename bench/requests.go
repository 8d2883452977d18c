package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/rest"

	"github.com/towline-io/towline/test/bed"
)

const (
	smallPath = "/api/v1/namespaces/default"
	readers   = 200
)

// getter returns a function that makes a small GET as client-go would, on a connection that it keeps.
func getter(ctx context.Context, config *rest.Config) (func() error, error) {
	httpClient, err := rest.HTTPClientFor(config)
	return func() error {
		_, err := bed.Get(ctx, httpClient, config.Host+smallPath)
		return err
	}, err
}

// smallGet compares the whole proxy with a request that goes straight to the API server.
func smallGet(ctx context.Context, l *lab) error {
	if err := l.start(ctx, bed.MemberOptions{}); err != nil {
		return err
	}
	if err := l.join(ctx); err != nil {
		return err
	}
	config, err := l.throughHub(ctx)
	if err != nil {
		return err
	}
	proxied, err := getter(ctx, config)
	if err != nil {
		return err
	}
	direct, err := getter(ctx, l.member.Config)
	if err != nil {
		return err
	}
	samples, err := timings(4000, proxied, direct)
	if err != nil {
		return err
	}
	l.figure("small GET, through the hub", "%d µs", median(samples[0]).Microseconds())
	l.figure("small GET, direct", "%d µs", median(samples[1]).Microseconds())
	l.atMost("small GET, × direct", ratio(median(samples[0]), median(samples[1])), 2)
	return l.profile(ctx, "get", l.hub, proxied)
}

// stalledReaders starts endless downloads of a pod's log, reads none of them, and sees who suffers.
func stalledReaders(ctx context.Context, l *lab) error {
	if err := l.start(ctx, bed.MemberOptions{Nodes: 1}); err != nil {
		return err
	}
	if err := l.join(ctx); err != nil {
		return err
	}
	probe, err := l.prober(ctx)
	if err != nil {
		return err
	}
	config, err := l.throughHub(ctx)
	if err != nil {
		return err
	}
	get, err := getter(ctx, config)
	if err != nil {
		return err
	}
	pod, err := l.member.StartPod(ctx, "default", "endless")
	if err != nil {
		return err
	}
	if err := os.Symlink("/dev/zero", filepath.Join(pod, "log")); err != nil {
		return err
	}
	idle, err := timings(1000, get, probe)
	if err != nil {
		return err
	}
	before, err := l.hub.Memory("VmRSS")
	if err != nil {
		return err
	}
	stop, err := bed.StallReaders(ctx, config, "/api/v1/namespaces/default/pods/endless/log", readers, l.hub.Process)
	if err != nil {
		return err
	}
	defer stop()
	loaded, err := timings(1000, get, probe)
	if err != nil {
		return err
	}
	return l.reportStalled(ctx, idle, loaded, before)
}

// reportStalled reports on the timings without and with the stalled downloads, and on the hub's memory since before them.
func (l *lab) reportStalled(ctx context.Context, idle, loaded [][]time.Duration, before float64) error {
	open, err := bed.Metric(ctx, l.hub.Ops, "towline_tunnel_open_requests")
	if err != nil {
		return err
	}
	peak, err := l.hub.Memory("VmHWM")
	if err != nil {
		return err
	}
	agent, err := l.agent.Memory("VmHWM")
	if err != nil {
		return err
	}
	if open < readers {
		return fmt.Errorf("only %.0f of the downloads are still open", open)
	}
	for i, name := range []string{"small GET", "heartbeat"} {
		l.figure(name+", idle and with 200 stalled", "%d µs and %d µs", median(idle[i]).Microseconds(), median(loaded[i]).Microseconds())
		l.figure(name+", the same at p99", "%d µs and %d µs",
			percentile(idle[i], 99).Microseconds(), percentile(loaded[i], 99).Microseconds())
		l.atMost(name+", × idle", ratio(median(loaded[i]), median(idle[i])), 1.5)
	}
	l.figure("the agent's peak memory", "%.0f MiB", agent)
	l.atMost("the hub's growth at its peak, MiB", peak-before, 250)
	return nil
}
