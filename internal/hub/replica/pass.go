package replica

import (
	"context"
	"crypto/subtle"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const passHeader = "towline-replica-pass"

// pass is a term's secret, which only the live database has. So the key file alone, from an old
// backup say, opens no tunnel. It is also how a caller finds that an address has a new replica.
type pass string

// GetRequestMetadata implements credentials.PerRPCCredentials.
func (p pass) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{passHeader: string(p)}, nil
}

// RequireTransportSecurity implements credentials.PerRPCCredentials.
func (pass) RequireTransportSecurity() bool { return true }

// CheckPass refuses a call that does not have the pass of the present term.
func (m *Member) CheckPass(ctx context.Context) error {
	given := metadata.ValueFromIncomingContext(ctx, passHeader)
	if !m.Fleet.Store.Shared() || len(given) != 1 || subtle.ConstantTimeCompare([]byte(given[0]), []byte(m.Term().pass)) != 1 {
		return status.Error(codes.Unavailable, "another replica serves at this address")
	}
	return nil
}
