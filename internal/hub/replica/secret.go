package replica

import (
	"context"
	"crypto/subtle"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const secretHeader = "towline-replica-pass"

// secret goes with every call to a replica. It belongs to one lease, and only the live database has it. So the key
// file alone, from an old backup say, opens no tunnel. It is also how a caller finds that an address has a new replica.
type secret string

// GetRequestMetadata implements credentials.PerRPCCredentials.
func (s secret) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{secretHeader: string(s)}, nil
}

// RequireTransportSecurity implements credentials.PerRPCCredentials.
func (secret) RequireTransportSecurity() bool { return true }

// CheckSecret refuses a call that does not have the secret of the present lease.
func (r *Replica) CheckSecret(ctx context.Context) error {
	given := metadata.ValueFromIncomingContext(ctx, secretHeader)
	if !r.db.Shared() || len(given) != 1 || subtle.ConstantTimeCompare([]byte(given[0]), []byte(r.Lease().secret)) != 1 {
		return status.Error(codes.Unavailable, "another replica serves at this address")
	}
	return nil
}
