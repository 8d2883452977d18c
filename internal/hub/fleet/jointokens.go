package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/text"
)

const defaultJoinTTL = time.Hour

// CreateJoinToken makes a join token.
func (f *Fleet) CreateJoinToken(ctx context.Context, user string, req *towlinev1.CreateJoinTokenRequest) (*towlinev1.CreateJoinTokenResponse, error) {
	want := req.GetJoinToken()
	ttl, err := Duration("ttl", req.GetTtl(), defaultJoinTTL)
	if err := cmp.Or(err, checkJoinToken(want)); err != nil {
		return nil, err
	}
	secret, now := token.NewJoin(f.CA().Fingerprint()), f.Now()
	record := &towlinev1.JoinToken{
		Id: secret.ID, Cluster: want.GetCluster(), Labels: want.GetLabels(), MaxUses: max(want.GetMaxUses(), 1),
		RequireApproval: want.GetRequireApproval(), Replace: want.GetReplace(),
		Creator: user, CreateTime: timestamppb.New(now), ExpireTime: timestamppb.New(now.Add(ttl)),
	}
	return &towlinev1.CreateJoinTokenResponse{JoinToken: record, Token: secret.Reveal()}, f.update(ctx, user, false, func(e *edit) error {
		if err := e.checkGrant(ctx, want); err != nil {
			return err
		}
		e.note(aboutCluster(want.GetCluster()), "JoinTokenCreated", "join token %s, for %s within %s", secret.ID, text.Count(record.GetMaxUses(), "use"), ttl)
		return e.PutJoinToken(ctx, store.JoinToken{JoinToken: record, Hash: secret.Hash()})
	})
}

// checkGrant refuses a token that could not do to its cluster what it says.
func (e *edit) checkGrant(ctx context.Context, want *towlinev1.JoinToken) error {
	name := want.GetCluster()
	cluster, err := e.Cluster(ctx, name)
	switch {
	case errors.Is(err, store.ErrNotFound) && !want.GetReplace():
		return nil
	case err != nil:
		return Missing(err, "cluster", name)
	case cluster.Key != nil && !want.GetReplace():
		return nameInUse(name)
	}
	for key, value := range want.GetLabels() {
		if has, ok := cluster.GetLabels()[key]; ok && has != value {
			return status.Errorf(codes.FailedPrecondition, "%s has the label %s=%s, and a token overwrites none; run `towline label cluster %[1]s %[2]s=%[4]s`", name, key, has, value)
		}
	}
	return nil
}

func checkJoinToken(want *towlinev1.JoinToken) error {
	switch {
	case want.GetMaxUses() < 0:
		return rpcerr.Invalid("join_token.max_uses", "the number of uses must be at least 1")
	case want.GetCluster() == "" && want.GetReplace():
		return rpcerr.Invalid("join_token.replace", "a token that replaces a cluster must name it")
	case want.GetCluster() != "" && want.GetMaxUses() > 1:
		return rpcerr.Invalid("join_token.max_uses", "a token for one cluster has one use; leave the name out for a token with many")
	case want.GetCluster() != "":
		if err := CheckName("join_token.cluster", "cluster", want.GetCluster()); err != nil {
			return err
		}
	}
	return checkLabels("join_token.labels", want.GetLabels())
}

// DeleteJoinToken voids a join token.
func (f *Fleet) DeleteJoinToken(ctx context.Context, user, id string) error {
	if whole, err := token.ParseJoin(id); err == nil {
		id = whole.ID
	}
	return f.update(ctx, user, false, func(e *edit) error {
		stored, err := e.JoinToken(ctx, id)
		if err != nil {
			return Missing(err, "token", id)
		}
		e.note(aboutCluster(stored.GetCluster()), "JoinTokenDeleted", "join token %s deleted", id)
		return e.DeleteJoinToken(ctx, id)
	})
}
