package links

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/towline-io/towline/internal/hub/store"
)

// dispatchAtOnce is how many links' states one query reads, and how many are told at a time.
const dispatchAtOnce = 128

// stateUpdate is what the store says of a cluster's orders, for its link's writer.
type stateUpdate struct {
	store.OrderState
	// read orders it among the server's reads of orders.
	read int64
}

// Notify wakes the link that a change in the store concerns.
func (s *Server) Notify(change store.Change) {
	if change.Topic != store.TopicOrders {
		return
	}
	if l := s.link(change.Cluster); l != nil {
		s.wake(l)
	}
}

// wake has a link's state read again.
func (s *Server) wake(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !l.woken {
		l.woken = true
		s.woken = append(s.woken, l)
		s.wakeUp.Raise()
	}
}

// Run tells links of their orders until ctx ends.
func (s *Server) Run(ctx context.Context) {
	tidy := time.NewTicker(time.Minute)
	defer tidy.Stop()
	for {
		select {
		case <-s.wakeUp:
			s.dispatch(ctx)
		case <-tidy.C:
			s.forgetAllowances()
			s.unresponsive.Clear()
		case <-ctx.Done():
			return
		}
	}
}

func (s *Server) dispatch(ctx context.Context) {
	s.mu.Lock()
	woken := s.woken
	s.woken = nil
	s.mu.Unlock()
	for batch := range slices.Chunk(woken, dispatchAtOnce) {
		names := make([]string, len(batch))
		s.mu.Lock()
		for i, l := range batch {
			names[i] = l.Cluster
			l.woken = false
		}
		s.mu.Unlock()
		read := s.reads.Add(1)
		states, err := s.readStates(ctx, names)
		if err != nil {
			return
		}
		for _, l := range batch {
			if l.update.Swap(&stateUpdate{states[l.Cluster], read}) == nil {
				go l.write((*writer).sendOrders)
			}
		}
		// Go runs goroutines one after another, so a whole fleet's at once would stand ahead of every user's call, each with a
		// write buffer. These let the batch's writers run, then gRPC's own, which yield once before they flush.
		for range 3 {
			runtime.Gosched()
		}
	}
}

// readStates fails only when ctx ends.
func (s *Server) readStates(ctx context.Context, names []string) (map[string]store.OrderState, error) {
	for {
		trying, cancel := context.WithTimeout(ctx, readTimeout)
		states, err := s.db.OrderStates(trying, names)
		cancel()
		if err == nil || !s.retry(ctx, err) {
			return states, err
		}
	}
}
