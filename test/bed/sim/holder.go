package sim

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/protocol/compress"
)

// refetchInterval is the wait after a fetch has failed.
const refetchInterval = 500 * time.Millisecond

// holding is one distribution in the cluster.
type holding struct {
	*agentv1.Holding
	// objects has the JSON of each, by digest.
	objects map[string][]byte
}

// holder is the cluster for one run of its agent. It fetches what it lacks, and has nothing to suspend.
type holder struct {
	*Cluster
	ctx     context.Context
	fetches *sync.WaitGroup
}

func (h holder) Greet(hello *agentv1.Hello) {
	h.mu.Lock()
	defer h.mu.Unlock()
	clear(h.offers)
	for _, held := range h.holdings {
		hello.Holdings = append(hello.Holdings, &agentv1.Holding{
			Distribution: held.GetDistribution(), Uid: held.GetUid(), Stamp: held.GetStamp(), Content: held.GetContent(),
		})
	}
	hello.LastRemoval = h.lastRemoval
}

func (h holder) Order(orders *agentv1.Orders, fetch link.Fetch) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, a := range orders.GetAssignments() {
		name := a.GetDistribution()
		h.assignments++
		delete(h.offers, name)
		switch {
		case a.GetTerms().GetWithheld():
		case a.GetRemove() != nil:
			h.notify(a, nil)
			delete(h.holdings, name)
			h.removed = append(h.removed, &agentv1.Removed{Distribution: name, Uid: a.GetUid(), Stamp: a.GetStamp()})
			h.lastRemoval = a.GetStamp()
			h.holdingsChanged.Raise()
		default:
			h.offers[name] = a
			known := h.holdings[name].objects
			h.fetches.Go(func() { h.take(a, known, fetch) })
		}
	}
}

// take tries to take an offer, until it succeeds or the offer is replaced.
func (h holder) take(a *agentv1.Assignment, known map[string][]byte, fetch link.Fetch) {
	name := a.GetDistribution()
	for {
		objects, err := h.fetch(a, known, fetch)
		h.mu.Lock()
		replaced := h.offers[name] != a
		if !replaced && err == nil {
			h.notify(a, objects) // This may set Outcome.
			taken := &agentv1.Holding{
				Distribution: name, Uid: a.GetUid(), Stamp: a.GetStamp(), Content: a.GetHold().GetContent(), Status: h.Outcome,
			}
			h.holdings[name] = holding{taken, objects}
			h.holdingsChanged.Raise()
		}
		h.mu.Unlock()
		if replaced || err == nil {
			return
		}
		select {
		case <-time.After(refetchInterval):
		case <-h.ctx.Done():
			return
		}
	}
}

func (h holder) notify(a *agentv1.Assignment, objects map[string][]byte) {
	if h.Took != nil {
		h.Took(a, join(objects))
	}
}

func (h holder) fetch(a *agentv1.Assignment, known map[string][]byte, fetch link.Fetch) (map[string][]byte, error) {
	objects := map[string][]byte{}
	get := func(digests ...[]byte) error {
		var damage error
		err := fetch(h.ctx, a, digests, func(digest, blob []byte) {
			data, err := compress.Decode(blob)
			if damage == nil {
				damage = err
			}
			objects[string(digest)] = data
		})
		if err != nil {
			return err
		}
		return damage
	}
	content := a.GetHold().GetContent()
	if err := get(content); err != nil {
		return nil, err
	}
	var index agentv1.ContentIndex
	if err := proto.Unmarshal(objects[string(content)], &index); err != nil {
		return nil, err
	}
	clear(objects)
	var missing [][]byte
	for _, digest := range index.GetObjects() {
		data := known[string(digest)]
		objects[string(digest)] = data
		if data == nil {
			missing = append(missing, digest)
		}
	}
	return objects, get(missing...)
}

func join(objects map[string][]byte) string {
	return string(bytes.Join(slices.SortedFunc(maps.Values(objects), bytes.Compare), []byte("\n")))
}

func (h holder) TakeRemoved() (removed []*agentv1.Removed) {
	h.mu.Lock()
	defer h.mu.Unlock()
	removed = h.removed
	h.removed = nil
	return removed
}

func (holder) TakeRepairs() *agentv1.Repairs            { return nil }
func (holder) Objects(string) []*towlinev1.ObjectStatus { return nil }
func (h holder) Changed() <-chan struct{}               { return h.holdingsChanged }

// Statuses returns what the cluster holds.
func (c *Cluster) Statuses() (statuses []*agentv1.Holding) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, held := range c.holdings {
		statuses = append(statuses, held.Holding)
	}
	return statuses
}

// Contents returns the JSON of each distribution's objects, one to a line.
func (c *Cluster) Contents() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	contents := map[string]string{}
	for name, held := range c.holdings {
		contents[name] = join(held.objects)
	}
	return contents
}
