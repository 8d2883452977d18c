package fleet

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/vault"
	"github.com/towline-io/towline/internal/protocol/compress"
)

// shelf is the blobs that are stored, and those that one request adds. It lasts for that request.
type shelf struct {
	ctx   context.Context
	db    store.Reader
	vault *vault.Vault
	// added has sealed blobs that are not stored yet, by digest.
	added map[string][]byte
	// size is that of all in added.
	size int
}

var errShelfFull = status.Error(codes.ResourceExhausted, "with its overrides, the distribution comes to over 256 MiB for all of its clusters; use fewer or smaller patches")

func newShelf(ctx context.Context, db store.Reader, keys *vault.Vault) *shelf {
	return &shelf{ctx: ctx, db: db, vault: keys, added: map[string][]byte{}}
}

// compressed returns a blob as agents get it.
func (s *shelf) compressed(digest []byte) (blob []byte, err error) {
	if blob = s.added[string(digest)]; blob == nil {
		blob, err = s.db.Blob(s.ctx, digest)
	}
	if err == nil {
		blob, err = s.vault.Open(digest, blob)
	}
	if err != nil {
		return nil, fmt.Errorf("reading content: %v", err) //nolint:errorlint // It must not pass for a resource that is not found.
	}
	return blob, nil
}

func (s *shelf) Get(digest []byte) ([]byte, error) {
	blob, err := s.compressed(digest)
	if err != nil {
		return nil, err
	}
	return compress.Decode(blob)
}

func (s *shelf) Put(data []byte) (digest []byte, err error) {
	if digest = s.vault.Digest(data); s.added[string(digest)] == nil {
		s.added[string(digest)], err = seal(s.vault, digest, data)
		if s.size += len(s.added[string(digest)]); s.size > 2*maxRequestBytes {
			return nil, errShelfFull
		}
	}
	return digest, cmp.Or(err, s.ctx.Err())
}

func (s *shelf) getMessage(digest []byte, into proto.Message) error {
	data, err := s.Get(digest)
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, into)
}

func (s *shelf) putMessage(message proto.Message) ([]byte, error) {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		return nil, err
	}
	return s.Put(data)
}

func (s *shelf) store(tx *store.Tx) error {
	for digest, sealed := range s.added {
		if err := tx.PutBlob(s.ctx, []byte(digest), sealed); err != nil {
			return err
		}
	}
	return nil
}

func seal(keys *vault.Vault, name, data []byte) ([]byte, error) {
	compressed, err := compress.Encode(data)
	return keys.Seal(name, compressed), err
}

// Content calls send with each compressed blob that an agent asks for, if all of them belong to
// what its cluster is assigned.
func (f *Fleet) Content(ctx context.Context, agent Agent, req *agentv1.FetchContentRequest, send func([]byte) error) error {
	cluster, err := recognise(ctx, f.Store.ForAgents, agent)
	if err != nil {
		return err
	}
	assignment, err := f.Store.ForAgents.Assignment(ctx, store.Pair{Distribution: req.GetDistribution(), Cluster: agent.Cluster})
	if err != nil {
		return err
	}
	denied := status.Error(codes.PermissionDenied, "that content is not assigned to this cluster")
	if cluster.GetMode() != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE || cluster.Link != store.LinkOnline || assignment == nil || assignment.Held != nil || assignment.Order.GetTerms().GetWithheld() ||
		len(req.GetContent()) == 0 || !bytes.Equal(assignment.Order.GetHold().GetContent(), req.GetContent()) {
		return denied
	}
	blobs := newShelf(ctx, f.Store.ForAgents, f.Vault)
	allowed, err := blobs.digestsOf(assignment.Order.GetHold())
	if err != nil {
		return err
	}
	for _, digest := range req.GetDigests() {
		if !allowed.Has(string(digest)) {
			return denied
		}
		allowed.Delete(string(digest)) // Each blob once.
	}
	for _, digest := range req.GetDigests() {
		blob, err := blobs.compressed(digest)
		if err == nil {
			err = send(blob)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// digestsOf returns the blobs that make up a hold.
func (s *shelf) digestsOf(hold *agentv1.Hold) (sets.Set[string], error) {
	var index agentv1.ContentIndex
	digests, err := sets.New(string(hold.GetContent())), s.getMessage(hold.GetContent(), &index)
	for _, digest := range slices.AppendSeq(index.GetObjects(), maps.Values(hold.GetSecrets())) {
		digests.Insert(string(digest))
	}
	return digests, err
}
