// Package agents says which agent is calling, and whether the hub still takes its word.
// Every subject that stores what an agent says does so through a [Link].
package agents

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/protocol/trust"
)

// Agent is a caller that has proved the key of a certificate.
// Whether the hub still accepts that key is another matter: see [Agent.FindCluster].
type Agent struct {
	Cluster     string
	Certificate *x509.Certificate
	// Untrusted says that the certificate is not from a CA that the hub trusts, so only its key means
	// anything. The CA may be retired, or later than the backup that the hub was restored from.
	Untrusted bool
}

// ErrRenewFirst sends an agent to renew its certificate.
var ErrRenewFirst = rpcerr.New(codes.Unauthenticated, towlinev1.ErrorReason_ERROR_REASON_CERTIFICATE_EXPIRED,
	"the agent's certificate has expired, or its CA has been replaced; renew it")

// KeyRevoked tells an agent that it needs a new join token.
func KeyRevoked(why string) error {
	return rpcerr.New(codes.Unauthenticated, towlinev1.ErrorReason_ERROR_REASON_KEY_REVOKED,
		"%s; to join again, apply a new manifest from `towline join`", why)
}

// IsKeyRevoked reports whether an error is from [KeyRevoked].
func IsKeyRevoked(err error) bool {
	return rpcerr.Reason(err) == towlinev1.ErrorReason_ERROR_REASON_KEY_REVOKED
}

// Key returns the fingerprint of the agent's key.
func (a Agent) Key() []byte {
	fingerprint := trust.FingerprintOf(a.Certificate)
	return fingerprint[:]
}

// ErrUnknown is the refusal for an agent whose key is not that of its cluster.
func (a Agent) ErrUnknown() error {
	return KeyRevoked("the cluster " + a.Cluster + " was deleted, or another agent replaced this one")
}

// FindCluster returns the cluster that the agent's key belongs to, or fails with [Agent.ErrUnknown].
func (a Agent) FindCluster(ctx context.Context, db store.Reader) (*store.Cluster, error) {
	cluster, err := db.Cluster(ctx, a.Cluster)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, a.ErrUnknown()
	case err != nil:
		return nil, err
	case !bytes.Equal(cluster.Key, a.Key()):
		return nil, a.ErrUnknown()
	}
	return cluster, nil
}
