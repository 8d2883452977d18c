package api

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

const (
	// maxBacklog is how many resources may have changed unseen before a watch is ended.
	maxBacklog = 1 << 17
	// watchInterval folds a burst of changes into fewer reads and messages.
	watchInterval = 50 * time.Millisecond
)

// watch sends a snapshot and then changes. It keeps no queue of messages, only the set of resources
// to read again, so a slow watcher costs the writer nothing.
type watch[M proto.Message] struct {
	// concerns returns the key of the resource that a change may have touched, if any.
	concerns func(store.Change) (store.Pair, bool)
	// only, if set, is the one resource to watch, and list is not used.
	only store.Pair
	// list returns a page of the matching resources.
	list func(pageToken string) ([]M, string, error)
	// get returns one resource, or store.ErrNotFound if it is gone or does not match.
	get func(store.Pair) (M, error)
	key func(M) store.Pair
	// stub returns a resource with only its name.
	stub func(store.Pair) M
	// significant returns what must differ for a resource to be sent again. If nil, all of it counts.
	significant func(M) M
	send        func(towlinev1.WatchEventType, M) error

	sent map[store.Pair][sha256.Size]byte
}

func (w watch[M]) run(ctx context.Context, db *store.Store) error {
	pending := newBacklog(maxBacklog)
	unsubscribe := db.Subscribe(func(change store.Change) {
		if key, ok := w.concerns(change); ok {
			pending.add(key)
		}
	})
	defer unsubscribe()

	w.sent = map[store.Pair][sha256.Size]byte{}
	if err := w.sendSnapshot(); err != nil {
		return err
	}
	if err := w.send(towlinev1.WatchEventType_WATCH_EVENT_TYPE_SYNCED, *new(M)); err != nil {
		return err
	}
	pace := rate.NewLimiter(rate.Every(watchInterval), 1)
	for {
		select {
		case <-pending.grown:
		case <-ctx.Done():
			return ctx.Err()
		}
		select {
		case <-time.After(pace.Reserve().Delay()):
		case <-ctx.Done():
			return ctx.Err()
		}
		keys, err := pending.take()
		if err != nil {
			return err
		}
		for _, key := range keys {
			if err := w.refresh(key); err != nil {
				return err
			}
		}
	}
}

func (w watch[M]) sendSnapshot() error {
	if w.only != (store.Pair{}) {
		return w.refresh(w.only)
	}
	token := ""
	for {
		page, next, err := w.list(token)
		if err != nil {
			return err
		}
		for _, resource := range page {
			if err := w.put(resource); err != nil {
				return err
			}
		}
		if next == "" {
			return nil
		}
		token = next
	}
}

func (w watch[M]) refresh(key store.Pair) error {
	resource, err := w.get(key)
	if err == nil {
		return w.put(resource)
	}
	if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if _, wasSent := w.sent[key]; !wasSent {
		return nil
	}
	delete(w.sent, key)
	return w.send(towlinev1.WatchEventType_WATCH_EVENT_TYPE_DELETED, w.stub(key))
}

func (w watch[M]) put(resource M) error {
	compared := resource
	if w.significant != nil {
		compared = w.significant(resource)
	}
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(compared)
	key, sum := w.key(resource), sha256.Sum256(data)
	if err != nil || w.sent[key] == sum {
		return err
	}
	w.sent[key] = sum
	return w.send(towlinev1.WatchEventType_WATCH_EVENT_TYPE_PUT, resource)
}

// backlog is the set of resources that a watch must read again. Past its limit it gives up.
type backlog struct {
	grown wake.Signal
	limit int

	mu   sync.Mutex
	keys map[store.Pair]struct{} // Nil once it has overflowed.
}

func newBacklog(limit int) *backlog {
	return &backlog{grown: wake.New(), limit: limit, keys: map[store.Pair]struct{}{}}
}

func (b *backlog) add(key store.Pair) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.keys != nil {
		b.keys[key] = struct{}{}
		if len(b.keys) > b.limit {
			b.keys = nil
		}
	}
	b.grown.Raise()
}

func (b *backlog) take() ([]store.Pair, error) {
	b.mu.Lock()
	taken := b.keys
	if taken != nil {
		b.keys = map[store.Pair]struct{}{}
	}
	b.mu.Unlock()
	if taken == nil {
		return nil, rpcerr.New(codes.Aborted, towlinev1.ErrorReason_ERROR_REASON_WATCH_EXPIRED,
			"the watch fell too far behind; start it again")
	}
	return slices.SortedFunc(maps.Keys(taken), func(a, b store.Pair) int {
		return cmp.Or(strings.Compare(a.Distribution, b.Distribution), strings.Compare(a.Cluster, b.Cluster))
	}), nil
}
