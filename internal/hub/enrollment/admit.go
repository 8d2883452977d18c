package enrollment

import (
	"bytes"
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/agents"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// Admit checks that an agent may open a link, and returns its cluster. A valid certificate that the hub
// has no record of, as after the loss of recent data, makes its cluster pending.
func (s *Service) Admit(ctx context.Context, agent agents.Agent) (*store.Cluster, error) {
	db := s.db.Store.ForAgents
	cluster, err := agent.FindCluster(ctx, db)
	if isUnrecorded(agent, err) {
		if err := s.recordUnknown(ctx, agent); err != nil {
			return nil, err
		}
		return agent.FindCluster(ctx, db)
	}
	if err != nil {
		return nil, err
	}
	if hasExpired(agent) {
		return nil, agents.ErrRenewFirst
	}
	return cluster, nil
}

func hasExpired(agent agents.Agent) bool { return time.Now().After(agent.Certificate.NotAfter) }

// isUnrecorded reports whether an agent has a valid certificate, although the search for its cluster ended in lookupErr.
func isUnrecorded(agent agents.Agent, lookupErr error) bool {
	return agents.IsKeyRevoked(lookupErr) && !hasExpired(agent)
}

// recordUnknown gives an agent that the hub does not know its cluster, unless its key was revoked or another agent has the name.
func (s *Service) recordUnknown(ctx context.Context, agent agents.Agent) error {
	return s.db.Batch(ctx, about(agent.Cluster), func(ctx context.Context, tx *txn.Tx) error {
		if err := checkNotRevoked(ctx, tx.Reader, agent); err != nil {
			return err
		}
		cluster, err := findOrMake(ctx, tx, agent.Cluster)
		switch {
		case err != nil:
			return err
		case bytes.Equal(cluster.Key, agent.Key()): // Another link of its own has come first.
			return nil
		case cluster.Key != nil:
			return agent.ErrUnknown()
		}
		cluster.Key = agent.Key()
		cluster.Mode = towlinev1.ClusterMode_CLUSTER_MODE_PENDING
		cluster.Status.CertificateExpireTime = timestamppb.New(agent.Certificate.NotAfter)
		cluster.Authority = s.authority.CA().Number()
		tx.Warn(about(agent.Cluster), "Unrecorded",
			"the agent has a valid certificate that the hub has no record of; approve the cluster or delete it")
		if err := s.clusters.SaveAndReplan(ctx, tx, cluster); err != nil {
			return err
		}
		// The hub has lost a part of its past, and cannot know what became of the cluster's assignments.
		return tx.MarkRestored(ctx, agent.Cluster)
	})
}

func checkNotRevoked(ctx context.Context, db store.Reader, agent agents.Agent) error {
	revoked, err := db.KeyRevoked(ctx, agent.Key())
	if err != nil {
		return err
	}
	if revoked {
		return agent.ErrUnknown()
	}
	return nil
}
