package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/test/bed"
)

const (
	bulkRounds = 7
	// A bulk transfer is counted for bulkTime, after bulkWarmUp in which the buffers on its way fill.
	bulkWarmUp, bulkTime = 300 * time.Millisecond, time.Second
	roundTrips           = 10_000
)

// streams sends the same bytes through Towline, konnectivity and the relay.
func streams(ctx context.Context, l *lab) error {
	backend, err := l.startServer(ctx, "backend")
	if err != nil {
		return err
	}
	if err := l.start(ctx, bed.MemberOptions{}); err != nil {
		return err
	}
	if err := writeIdentity(l.Dir); err != nil {
		return err
	}
	config, err := mutualTLS(l.Dir)
	if err != nil {
		return err
	}
	towline, err := l.towlineRoute(ctx, backend)
	if err != nil {
		return err
	}
	konnectivity, err := l.konnectivityRoute(ctx, backend, config)
	if err != nil {
		return err
	}
	relay, err := l.relayRoute(ctx, backend, config)
	if err != nil {
		return err
	}
	routes := []route{towline, konnectivity, relay}
	if err := l.compareRoundTrips(ctx, routes); err != nil {
		return err
	}
	if err := l.compareBulk(ctx, routes, 1); err != nil {
		return err
	}
	return l.compareBulk(ctx, routes, 16)
}

func (l *lab) compareRoundTrips(ctx context.Context, routes []route) error {
	var trips []func() error
	for _, r := range routes {
		conn, err := r.open(ctx, askEcho)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		message := make([]byte, 1<<10)
		trips = append(trips, func() error {
			if _, err := conn.Write(message); err != nil {
				return err
			}
			_, err := io.ReadFull(conn, message)
			return err
		})
	}
	samples, err := timings(roundTrips, trips...)
	if err != nil {
		return err
	}
	for i, r := range routes {
		l.figure("1 KiB round trip, "+r.name, "%d µs", median(samples[i]).Microseconds())
	}
	l.atMost("1 KiB round trip, × konnectivity", ratio(median(samples[0]), median(samples[1])), 0.7)
	return l.profile(ctx, "round-trip", l.hub, trips[0])
}

func (l *lab) compareBulk(ctx context.Context, routes []route, connections int) error {
	rates := make([][]float64, len(routes))
	for range bulkRounds {
		for i, r := range routes {
			rate, err := download(ctx, r, connections)
			if err != nil {
				return err
			}
			rates[i] = append(rates[i], rate)
		}
	}
	name := "bulk, " + text.Count(connections, "connection")
	for i, r := range routes {
		l.figure(name+", "+r.name, "%.0f MB/s", median(rates[i])/1e6)
	}
	l.atLeast(name+", × konnectivity", ratio(median(rates[0]), median(rates[1])), 2.5)
	l.atLeast(name+", × relay", ratio(median(rates[0]), median(rates[2])), 0.7)
	return l.profile(ctx, fmt.Sprint("bulk-", connections), l.hub, func() error {
		_, err := download(ctx, routes[0], connections)
		return err
	})
}

// download returns the bytes a second that some connections get together.
func download(ctx context.Context, r route, connections int) (float64, error) {
	conns := make([]net.Conn, connections)
	for i := range conns {
		conn, err := r.dial(ctx)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", r.name, err)
		}
		defer func() { _ = conn.Close() }()
		conns[i] = conn
	}
	var (
		group errgroup.Group
		total atomic.Int64
		from  = time.Now().Add(bulkWarmUp)
	)
	for _, conn := range conns {
		group.Go(func() error {
			err := countDownload(conn, from, &total)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				return nil
			}
			return fmt.Errorf("%s: %w", r.name, err)
		})
	}
	err := group.Wait()
	return float64(total.Load()) / bulkTime.Seconds(), err
}

// countDownload starts a download, and adds to total what arrives for bulkTime after from. It ends with the read's error.
func countDownload(conn net.Conn, from time.Time, total *atomic.Int64) error {
	if _, err := conn.Write([]byte{askDownload}); err != nil {
		return err
	}
	if err := conn.SetReadDeadline(from.Add(bulkTime)); err != nil {
		return err
	}
	buffer := make([]byte, chunk)
	for {
		n, err := conn.Read(buffer)
		if time.Now().After(from) {
			total.Add(int64(n))
		}
		if err != nil {
			return err
		}
	}
}
