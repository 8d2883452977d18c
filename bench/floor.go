package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/test/bed"
)

// changeBytes is about the size of the orders that the fleet's one change makes.
const changeBytes = 500

// floorServer is a bare gRPC stream server with mutual TLS, the hub's transport settings and its heartbeat.
// It stores nothing and checks nothing else.
type floorServer struct {
	agentv1.UnimplementedAgentServiceServer
	acknowledged sync.WaitGroup

	mu      sync.Mutex
	streams map[wake.Signal]struct{}
}

func (f *floorServer) Connect(stream agentv1.AgentService_ConnectServer) error {
	changed := wake.New()
	f.mu.Lock()
	f.streams[changed] = struct{}{}
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.streams, changed)
	}()
	ended := make(chan error, 1)
	go func() { ended <- f.countAnswers(stream) }()
	beat := &agentv1.HubMessage{Message: &agentv1.HubMessage_Heartbeat{Heartbeat: &agentv1.Heartbeat{}}}
	ticker := time.NewTicker(protocol.DefaultHeartbeat)
	defer ticker.Stop()
	next := beat
	for {
		if err := stream.Send(next); err != nil {
			return err
		}
		select {
		case <-ticker.C:
			next = beat
		case <-changed:
			orders := &agentv1.Orders{Blobs: []*agentv1.Blob{{Data: make([]byte, changeBytes)}}}
			next = &agentv1.HubMessage{Message: &agentv1.HubMessage_Orders{Orders: orders}}
		case err := <-ended:
			return err
		}
	}
}

// countAnswers reads a stream until it ends.
func (f *floorServer) countAnswers(stream agentv1.AgentService_ConnectServer) error {
	for {
		message, err := stream.Recv()
		if err != nil {
			return err
		}
		if message.GetHolding() != nil {
			f.acknowledged.Done()
		}
	}
}

// ServeHTTP says how many streams there are. At /broadcast it first sends each a message, and waits for all answers.
func (f *floorServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	streams := slices.Collect(maps.Keys(f.streams))
	f.mu.Unlock()
	if r.URL.Path == "/broadcast" {
		f.acknowledged.Add(len(streams))
		for _, changed := range streams {
			changed.Raise()
		}
		f.acknowledged.Wait()
	}
	_, _ = fmt.Fprint(w, len(streams))
}

func serveFloor(ctx context.Context, address, control, dir string) error {
	config, err := mutualTLS(dir)
	if err != nil {
		return err
	}
	listener, err := daemon.Listen(ctx, "address", address)
	if err != nil {
		return err
	}
	controls, err := daemon.Listen(ctx, "control", control)
	if err != nil {
		return err
	}
	config.SessionTicketsDisabled = true
	floor := &floorServer{streams: map[wake.Signal]struct{}{}}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(config)), grpc.ReadBufferSize(0),
		grpc.StaticStreamWindowSize(int32(protocol.DefaultWindow)), grpc.StaticConnWindowSize(protocol.DefaultWindow.ForConnection()))
	agentv1.RegisterAgentServiceServer(server, floor)
	go func() { _ = server.Serve(listener) }()
	return daemon.ServeHTTP(ctx, controls, floor, hclog.NewNullLogger())
}

// floorClient keeps a stream open until ctx ends, and connects again with an agent's back-off.
func floorClient(ctx context.Context, address string, config *tls.Config) {
	for failures := 0; ctx.Err() == nil; {
		started := time.Now()
		if runStream(ctx, address, config) && time.Since(started) > protocol.DefaultHeartbeat {
			failures = 0
		} else {
			failures++
		}
		pause(ctx, link.Backoff(failures, protocol.DefaultHeartbeat))
	}
}

func runStream(ctx context.Context, address string, config *tls.Config) (welcomed bool) {
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithReadBufferSize(0), grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(int32(protocol.DefaultWindow)),
		grpc.WithStaticConnWindowSize(protocol.DefaultWindow.ForConnection()))
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := agentv1.NewAgentServiceClient(conn).Connect(ctx)
	if err != nil {
		return false
	}
	changed := wake.New()
	go func() { // A send that fails also ends the loop below.
		ticker := time.NewTicker(protocol.DefaultHeartbeat)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				beat := &agentv1.Heartbeat{Time: timestamppb.Now()}
				_ = stream.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Heartbeat{Heartbeat: beat}})
			case <-changed:
				holding := &agentv1.Holding{Distribution: "app"}
				_ = stream.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Holding{Holding: holding}})
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		message, err := stream.Recv()
		if err != nil {
			return welcomed
		}
		welcomed = true
		if message.GetOrders() != nil {
			changed.Raise()
		}
	}
}

// measureFloor puts the bare server through what a hub goes through.
func (l *lab) measureFloor(ctx context.Context, size int) (figures fleetFigures, err error) {
	self, err := os.Executable()
	if err != nil {
		return figures, err
	}
	if err := writeIdentity(l.Dir); err != nil {
		return figures, err
	}
	config, err := mutualTLS(l.Dir)
	if err != nil {
		return figures, err
	}
	address, control := bed.FreeAddress(), bed.FreeAddress()
	server, err := l.Spawn(l.Dir, self, "floor", address, control, l.Dir)
	if err != nil {
		return figures, err
	}
	defer server.Kill()
	hasAll := func(path string) func() error {
		return func() error {
			count, err := bed.Get(ctx, http.DefaultClient, "http://"+control+path)
			if err == nil && count != fmt.Sprint(size) {
				err = fmt.Errorf("the floor has %s streams", count)
			}
			return err
		}
	}
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := server.AwaitPort(ctx, address); err != nil {
		return figures, err
	}
	for range size {
		clients.Go(func() { floorClient(ctx, address, config) })
	}
	if err := await(ctx, hasAll("/")); err != nil {
		return figures, err
	}
	if figures.idle, err = l.idleShare(ctx, server); err != nil {
		return figures, err
	}
	if figures.change, err = medianTime(ctx, hasAll("/broadcast")); err != nil {
		return figures, err
	}
	if figures.memory, err = server.Memory("VmHWM"); err != nil {
		return figures, err
	}
	figures.restart, err = timed(func() error {
		server.Kill()
		if err := server.Start(); err != nil {
			return err
		}
		return await(ctx, hasAll("/"))
	})
	return figures, err
}
