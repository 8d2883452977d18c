// Package enrollment gives agents their identity. It makes join tokens, trades them for certificates,
// renews those, and rotates the CA that signs them.
package enrollment

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/clusters"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

// Config is what a Service works with.
type Config struct {
	DB        *txn.DB
	Authority *Authority
	Clusters  *clusters.Service
	Delivery  *delivery.Service
	// CertificateTTL is the life of an agent's certificate, and RenewalGrace is how long after that it can still be renewed.
	CertificateTTL, RenewalGrace time.Duration
}

// Service enrols agents.
type Service struct {
	db                           *txn.DB
	authority                    *Authority
	clusters                     *clusters.Service
	delivery                     *delivery.Service
	certificateTTL, renewalGrace time.Duration
}

// New returns a Service.
func New(c Config) *Service {
	return &Service{
		db:             c.DB,
		authority:      c.Authority,
		clusters:       c.Clusters,
		delivery:       c.Delivery,
		certificateTTL: c.CertificateTTL,
		renewalGrace:   c.RenewalGrace,
	}
}

func about(cluster string) store.Pair { return store.Pair{Cluster: cluster} }

func nameInUse(name string) error {
	return rpcerr.New(codes.AlreadyExists, towlinev1.ErrorReason_ERROR_REASON_NAME_IN_USE,
		"the name %[1]s belongs to a cluster that has joined already; choose another, or take it over with `towline join %[1]s --replace`", name)
}

// hasJoined reports whether a name is that of a cluster whose agent has enrolled.
func hasJoined(ctx context.Context, db store.Reader, name string) (bool, error) {
	cluster, err := db.Cluster(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return cluster.Key != nil, nil
}

// findOrMake returns the cluster of a name, or a new record, which the caller stores.
func findOrMake(ctx context.Context, tx *txn.Tx, name string) (*store.Cluster, error) {
	cluster, err := tx.Cluster(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		return clusters.NewRecord(tx, name), nil
	}
	return cluster, err
}
