package delivery

import (
	"bytes"
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/agents"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
)

var errNotAssigned = status.Error(codes.PermissionDenied, "that content is not assigned to this cluster")

// Fetch calls send with each compressed blob that an agent asks for, if all of them belong to what its cluster is assigned.
func (s *Service) Fetch(ctx context.Context, agent agents.Agent, req *agentv1.FetchContentRequest, send func([]byte) error) error {
	db := s.db.Store.ForAgents
	hold, err := s.assignedHold(ctx, db, agent, req)
	if err != nil {
		return err
	}
	blobs := s.content.Blobs(ctx, db)
	allowed, err := blobs.DigestsOf(hold.GetContent())
	if err != nil {
		return err
	}
	for _, secret := range hold.GetSecrets() {
		allowed.Insert(string(secret))
	}
	for _, digest := range req.GetDigests() {
		if !allowed.Has(string(digest)) {
			return errNotAssigned
		}
		allowed.Delete(string(digest)) // Each blob only once.
	}
	for _, digest := range req.GetDigests() {
		blob, err := blobs.Compressed(digest)
		if err != nil {
			return err
		}
		if err := send(blob); err != nil {
			return err
		}
	}
	return nil
}

// assignedHold returns the hold that a request names, if the agent may act on it now.
func (s *Service) assignedHold(
	ctx context.Context, db store.Reader, agent agents.Agent, req *agentv1.FetchContentRequest,
) (*agentv1.Hold, error) {
	cluster, err := agent.FindCluster(ctx, db)
	if err != nil {
		return nil, err
	}
	a, err := db.Assignment(ctx, store.Pair{Distribution: req.GetDistribution(), Cluster: agent.Cluster})
	if err != nil {
		return nil, err
	}
	switch {
	case cluster.GetMode() != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE || cluster.Link != store.LinkOnline:
		return nil, errNotAssigned
	case a == nil || a.Held != nil || a.Blocked() || a.Order.GetTerms().GetWithheld() || a.HasOutdatedTerms():
		return nil, errNotAssigned
	case len(req.GetContent()) == 0 || !bytes.Equal(protocol.HoldOf(a.Order).GetContent(), req.GetContent()):
		return nil, errNotAssigned
	}
	blocked, err := s.isAboutToBeBlocked(ctx, db, cluster, a)
	if err != nil {
		return nil, err
	}
	if blocked {
		return nil, errNotAssigned
	}
	return protocol.HoldOf(a.Order), nil
}
