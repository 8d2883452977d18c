package main

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/towline-io/towline/test/bed"
)

// The slow link: its speed in bytes a second, its delay each way, and the size of its packets.
const (
	linkRate   = 10e6 / 8
	linkDelay  = 50 * time.Millisecond
	linkPacket = 1448
	// linkQueue is how much can wait at its bottleneck: half of a round trip's worth.
	linkQueue = 64 << 10
)

// slowLink times a heartbeat's way there and back while a download fills the link.
func slowLink(ctx context.Context, l *lab) error {
	backend, err := l.startServer(ctx, "backend")
	if err != nil {
		return err
	}
	if err := l.start(ctx, bed.MemberOptions{}); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	shaped, err := shape(ctx, &running, l.hub.Address)
	if err != nil {
		return err
	}
	towline, err := l.towlineRoute(ctx, backend, "--hub", shaped)
	if err != nil {
		return err
	}
	probe, err := l.prober(ctx)
	if err != nil {
		return err
	}
	idle, err := timings(20, probe)
	if err != nil {
		return err
	}
	conn, err := towline.open(ctx, askDownload)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if _, err := io.CopyN(io.Discard, conn, 2<<20); err != nil {
		return err
	}
	started := time.Now()
	received := make(chan int64, 1)
	running.Go(func() {
		n, _ := io.Copy(io.Discard, conn)
		received <- n
	})
	// Back to back, the probes would fall in step with the download's writes.
	var loaded []time.Duration
	for range 40 {
		<-time.After(rand.N(4 * linkDelay))
		took, err := timed(probe)
		if err != nil {
			return err
		}
		loaded = append(loaded, took)
	}
	if err := conn.SetReadDeadline(time.Now()); err != nil { // That ends the download.
		return err
	}
	l.atLeast("the download, Mbit/s", float64(<-received)*8/1e6/time.Since(started).Seconds(), 9)
	l.figure("heartbeat, idle and behind the download", "%d ms and %d ms", median(idle[0]).Milliseconds(), median(loaded).Milliseconds())
	l.figure("heartbeat behind the download, slowest", "%d ms", slices.Max(loaded).Milliseconds())
	l.atMost("heartbeat behind the download, × idle", ratio(median(loaded), median(idle[0])), 3)
	return nil
}

// narrow gives a socket the slow link's queue and packets.
func narrow(_, _ string, raw syscall.RawConn) (err error) {
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, linkQueue/2) // Linux doubles it.
		if err == nil {
			err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, linkPacket)
		}
	})
	return errors.Join(err, controlErr)
}

// shape returns an address that reaches target over the slow link, until ctx ends.
func shape(ctx context.Context, running *sync.WaitGroup, target string) (string, error) {
	config := net.ListenConfig{Control: narrow}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := (&net.Dialer{Control: narrow}).DialContext(ctx, "tcp", target)
			if err != nil {
				_ = near.Close()
				continue
			}
			context.AfterFunc(ctx, func() {
				_ = near.Close()
				_ = far.Close()
			})
			running.Go(func() { carry(far, near) })
			running.Go(func() { carry(near, far) })
		}
	})
	return listener.Addr().String(), nil
}

// carry is one direction of the slow link.
func carry(to, from net.Conn) {
	type packet struct {
		data []byte
		due  time.Time
	}
	flying := make(chan packet, 4096)
	go func() {
		defer close(flying)
		pace := rate.NewLimiter(linkRate, 8*linkPacket)
		for {
			data := make([]byte, linkPacket)
			n, err := from.Read(data)
			if err != nil || pace.WaitN(context.Background(), n) != nil {
				return
			}
			flying <- packet{data[:n], time.Now().Add(linkDelay)}
		}
	}()
	for p := range flying {
		<-time.After(time.Until(p.due))
		if _, err := to.Write(p.data); err != nil {
			_ = from.Close()
		}
	}
	_ = to.Close()
}
