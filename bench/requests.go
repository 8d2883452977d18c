package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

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
	joinErr := l.join(ctx)
	config, configErr := l.throughHub(ctx)
	proxied, proxiedErr := getter(ctx, config)
	direct, directErr := getter(ctx, l.member.Config)
	if err := errors.Join(joinErr, configErr, proxiedErr, directErr); err != nil {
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
	joinErr := l.join(ctx)
	probe, probeErr := l.prober(ctx)
	config, configErr := l.throughHub(ctx)
	get, getErr := getter(ctx, config)
	pod, podErr := l.member.StartPod(ctx, "default", "endless")
	if err := errors.Join(joinErr, probeErr, configErr, getErr, podErr); err != nil {
		return err
	}
	if err := os.Symlink("/dev/zero", filepath.Join(pod, "log")); err != nil {
		return err
	}
	idle, idleErr := timings(1000, get, probe)
	before, memoryErr := l.hub.Memory("VmRSS")
	if err := errors.Join(idleErr, memoryErr); err != nil {
		return err
	}
	stop, err := bed.StallReaders(ctx, config, "/api/v1/namespaces/default/pods/endless/log", readers, l.hub.Process)
	if err != nil {
		return err
	}
	defer stop()
	loaded, loadedErr := timings(1000, get, probe)
	open, openErr := bed.Metric(ctx, l.hub.Ops, "towline_tunnel_open_requests")
	peak, peakErr := l.hub.Memory("VmHWM")
	agent, agentErr := l.agent.Memory("VmHWM")
	if err := errors.Join(loadedErr, openErr, peakErr, agentErr); err != nil {
		return err
	}
	if open < readers {
		return fmt.Errorf("only %.0f of the downloads are still open", open)
	}
	for i, name := range []string{"small GET", "heartbeat"} {
		l.figure(name+", idle and with 200 stalled", "%d µs and %d µs", median(idle[i]).Microseconds(), median(loaded[i]).Microseconds())
		l.figure(name+", the same at p99", "%d µs and %d µs", percentile(idle[i], 99).Microseconds(), percentile(loaded[i], 99).Microseconds())
		l.atMost(name+", × idle", ratio(median(loaded[i]), median(idle[i])), 1.5)
	}
	l.figure("the agent's peak memory", "%.0f MiB", agent)
	l.atMost("the hub's growth at its peak, MiB", peak-before, 250)
	return nil
}
