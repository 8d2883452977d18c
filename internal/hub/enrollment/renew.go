package enrollment

import (
	"context"
	"crypto"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/towline-io/towline/internal/hub/agents"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// Renew issues a new certificate for an agent's key.
func (s *Service) Renew(ctx context.Context, agent agents.Agent) (certificate []byte, err error) {
	err = s.db.Batch(ctx, store.Pair{}, func(ctx context.Context, tx *txn.Tx) error {
		cluster, err := agent.FindCluster(ctx, tx.Reader)
		if err != nil {
			return err
		}
		if err := s.checkGrace(certifiedUntil(agent, cluster)); err != nil {
			return err
		}
		certificate, err = s.issue(ctx, tx, cluster, agent.Certificate.PublicKey)
		return err
	})
	return certificate, err
}

// certifiedUntil returns when an agent's newest certificate expires. A link that outlives its first still presents that one.
func certifiedUntil(agent agents.Agent, cluster *store.Cluster) time.Time {
	newest := cluster.GetStatus().GetCertificateExpireTime().AsTime()
	if agent.Untrusted || newest.After(agent.Certificate.NotAfter) {
		return newest
	}
	return agent.Certificate.NotAfter
}

// checkGrace refuses a certificate that expired too long ago.
func (s *Service) checkGrace(expiry time.Time) error {
	if time.Now().After(expiry.Add(s.renewalGrace)) {
		return agents.KeyRevoked("the agent's certificate expired on " + expiry.Format(time.DateOnly) + ", too long ago to renew")
	}
	return nil
}

// issue signs a certificate for a cluster's key, and stores the cluster with its expiry.
func (s *Service) issue(ctx context.Context, tx *txn.Tx, cluster *store.Cluster, key crypto.PublicKey) ([]byte, error) {
	expires := tx.Now.Add(s.certificateTTL).Truncate(time.Second) // As a certificate spells it.
	issuer := s.authority.CA()
	certificate, err := issuer.IssueAgent(cluster.GetName(), key, tx.Now, expires)
	if err != nil {
		return nil, err
	}
	cluster.Status.CertificateExpireTime = timestamppb.New(expires)
	cluster.Authority = issuer.Number()
	return certificate, tx.PutCluster(ctx, cluster)
}
