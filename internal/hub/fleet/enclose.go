package fleet

import (
	"bytes"
	"context"
	"sync"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

const (
	// maxEnclosed bounds the blobs in one message of orders, which a heartbeat may have to wait behind.
	maxEnclosed = 16 << 10
	// maxEnclosures bounds the enclosures that are remembered.
	maxEnclosures = 256
)

// enclosures remembers what takes an agent from one content to another. Content never changes, and a
// whole fleet asks for the same at the same time.
type enclosures struct {
	mu    sync.Mutex
	known map[[2]string]func() ([]*agentv1.Blob, error)
}

// Enclose adds to orders the blobs that their agent lacks, as far as they are few. It would fetch any others.
func (f *Fleet) Enclose(ctx context.Context, r Recipient, orders *agentv1.Orders) {
	room := maxEnclosed
	for _, a := range orders.GetAssignments() {
		hold, held := a.GetHold(), r.Known[a.GetDistribution()].Content
		if len(hold.GetContent()) == 0 || hold.GetProblem() != "" || a.GetTerms().GetWithheld() || bytes.Equal(held, hold.GetContent()) {
			continue
		}
		if blobs := f.enclosure(ctx, held, hold.GetContent()); sizeOf(blobs) <= room {
			orders.Blobs, room = append(orders.Blobs, blobs...), room-sizeOf(blobs)
		}
	}
}

func sizeOf(blobs []*agentv1.Blob) (size int) {
	for _, blob := range blobs {
		size += len(blob.GetDigest()) + len(blob.GetData())
	}
	return size
}

func (f *Fleet) enclosure(ctx context.Context, from, to []byte) []*agentv1.Blob {
	c, key := &f.enclosures, [2]string{string(from), string(to)}
	c.mu.Lock()
	if c.known[key] == nil {
		if c.known == nil || len(c.known) >= maxEnclosures {
			c.known = map[[2]string]func() ([]*agentv1.Blob, error){}
		}
		c.known[key] = sync.OnceValues(func() ([]*agentv1.Blob, error) { return newShelf(ctx, f.Store.Reader, f.Vault).difference(from, to) })
	}
	read := c.known[key]
	c.mu.Unlock()
	blobs, err := read()
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.known, key)
	}
	return blobs
}

// difference returns the index of one content with the objects that another lacks, or nil if they are too large.
func (s *shelf) difference(from, to []byte) (blobs []*agentv1.Blob, _ error) {
	wanted, err := s.digestsOf(&agentv1.Hold{Content: to})
	if err != nil {
		return nil, err
	}
	held, _ := s.digestsOf(&agentv1.Hold{Content: from}) // What the hub has no record of counts as nothing.
	for digest := range wanted.Difference(held) {
		data, err := s.compressed([]byte(digest))
		if blobs = append(blobs, &agentv1.Blob{Digest: []byte(digest), Data: data}); err != nil || sizeOf(blobs) > maxEnclosed {
			return nil, err
		}
	}
	return blobs, nil
}
