package fleet

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

// Renew issues a new certificate for an agent's key.
func (f *Fleet) Renew(ctx context.Context, agent Agent) (certificate []byte, err error) {
	err = f.share(ctx, store.Pair{}, func(ctx context.Context, e *edit) error {
		cluster, err := recognise(ctx, e.Reader, agent)
		if err != nil {
			return err
		}
		if err := f.checkGrace(certifiedUntil(agent, cluster)); err != nil {
			return err
		}
		certificate, err = f.issue(ctx, e, cluster, agent.Certificate.PublicKey)
		return err
	})
	return certificate, err
}

// certifiedUntil returns when an agent's newest certificate expires. A link that outlives its first still presents that one.
func certifiedUntil(agent Agent, cluster *store.Cluster) time.Time {
	if newest := cluster.GetStatus().GetCertificateExpireTime().AsTime(); newest.After(agent.Certificate.NotAfter) || agent.Unvouched {
		return newest
	}
	return agent.Certificate.NotAfter
}

func (f *Fleet) checkGrace(expired time.Time) error {
	if f.Now().After(expired.Add(f.RenewalGrace)) {
		return KeyRevoked("the agent's certificate expired on " + expired.Format(time.DateOnly) + ", too long ago to renew")
	}
	return nil
}

func (f *Fleet) issue(ctx context.Context, e *edit, cluster *store.Cluster, key crypto.PublicKey) ([]byte, error) {
	expires := e.now.Add(f.CertificateTTL).Truncate(time.Second) // As a certificate spells it.
	issuer := f.CA()
	certificate, err := issuer.IssueAgent(cluster.GetName(), key, e.now, expires)
	if err != nil {
		return nil, err
	}
	cluster.Status.CertificateExpireTime, cluster.Authority = timestamppb.New(expires), issuer.Number()
	return certificate, e.PutCluster(ctx, cluster)
}

// ErrRenewFirst sends an agent to renew its certificate.
var ErrRenewFirst = rpcerr.New(codes.Unauthenticated, towlinev1.ErrorReason_ERROR_REASON_CERTIFICATE_EXPIRED, "the agent's certificate has expired, or its CA has been replaced; renew it")

// Admit checks that an agent may open a link, and returns its cluster. A valid certificate that the hub
// has no record of, as after the loss of recent data, makes its cluster pending.
func (f *Fleet) Admit(ctx context.Context, agent Agent) (*store.Cluster, error) {
	cluster, unknown := recognise(ctx, f.Store.ForAgents, agent)
	if f.Now().After(agent.Certificate.NotAfter) {
		return nil, cmp.Or(unknown, ErrRenewFirst)
	}
	if rpcerr.Reason(unknown) != towlinev1.ErrorReason_ERROR_REASON_KEY_REVOKED {
		return cluster, unknown
	}
	if err := f.record(ctx, agent, unknown); err != nil {
		return nil, err
	}
	return recognise(ctx, f.Store.ForAgents, agent)
}

// record gives an agent that the hub does not know its cluster, or else returns unknown.
func (f *Fleet) record(ctx context.Context, agent Agent, unknown error) error {
	return f.share(ctx, aboutCluster(agent.Cluster), func(ctx context.Context, e *edit) error {
		if revoked, err := e.KeyRevoked(ctx, agent.Key()); err != nil || revoked {
			return cmp.Or(err, unknown)
		}
		cluster, err := e.Cluster(ctx, agent.Cluster)
		if errors.Is(err, store.ErrNotFound) {
			cluster, err = e.newCluster(agent.Cluster), nil
		}
		if err != nil || bytes.Equal(cluster.Key, agent.Key()) {
			return err
		}
		if cluster.Key != nil {
			return unknown
		}
		cluster.Key, cluster.Mode = agent.Key(), towlinev1.ClusterMode_CLUSTER_MODE_PENDING
		cluster.Status.CertificateExpireTime, cluster.Authority = timestamppb.New(agent.Certificate.NotAfter), f.CA().Number()
		e.warn(aboutCluster(agent.Cluster), "Unrecorded", "the agent has a valid certificate that the hub has no record of; approve the cluster or delete it")
		if err := e.save(ctx, cluster); err != nil {
			return err
		}
		// The hub has lost a part of its past, and cannot know what became of these.
		return cmp.Or(e.replanCluster(ctx, cluster), e.MarkRestored(ctx, agent.Cluster))
	})
}
