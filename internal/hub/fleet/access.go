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
	"github.com/towline-io/towline/internal/rpcerr"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/token"
)

const (
	defaultJoinTTL = time.Hour
	defaultUserTTL = 90 * 24 * time.Hour

	// hubUser is who events name for what was done on the hub's own machine. No user can have it.
	hubUser = "(hub)"
)

// CreateJoinToken makes a join token.
func (f *Fleet) CreateJoinToken(ctx context.Context, user string, req *towlinev1.CreateJoinTokenRequest) (*towlinev1.CreateJoinTokenResponse, error) {
	want := req.GetJoinToken()
	ttl, err := Duration("ttl", req.GetTtl(), defaultJoinTTL)
	if err := cmp.Or(err, checkJoinToken(want)); err != nil {
		return nil, err
	}
	secret, now := token.NewJoin(f.CA.Fingerprint()), f.Now()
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

// CreateUser makes a user with one token.
func (f *Fleet) CreateUser(ctx context.Context, user string, req *towlinev1.CreateUserRequest) (resp *towlinev1.CreateUserResponse, err error) {
	ttl, err := Duration("ttl", req.GetTtl(), defaultUserTTL)
	if err != nil {
		return nil, err
	}
	err = f.update(ctx, user, false, func(e *edit) error {
		_, err := e.User(ctx, req.GetUser().GetName())
		if found, err := exists(err); err != nil || found {
			return cmp.Or(err, status.Errorf(codes.AlreadyExists, "the user %s exists already; delete them first, or choose another name", req.GetUser().GetName()))
		}
		created, err := e.addUser(ctx, req.GetUser().GetName(), req.GetUser().GetRole())
		if err != nil {
			return err
		}
		resp, err = e.addToken(ctx, created, ttl)
		return err
	})
	return resp, err
}

// IssueAdminToken gives an admin a new token, and makes the admin if there is none of that name.
// It is for whoever has the hub's own files. deliver gets the token before it is committed.
func (f *Fleet) IssueAdminToken(ctx context.Context, name string, ttl time.Duration, deliver func(token string) error) error {
	return f.update(ctx, hubUser, false, func(e *edit) error {
		admin, err := e.User(ctx, name)
		if errors.Is(err, store.ErrNotFound) {
			admin, err = e.addUser(ctx, name, towlinev1.Role_ROLE_ADMIN)
		}
		if err != nil {
			return err
		}
		if admin.GetRole() != towlinev1.Role_ROLE_ADMIN {
			return status.Errorf(codes.FailedPrecondition, "the user %s is not an admin; choose another name", name)
		}
		issued, err := e.addToken(ctx, admin, ttl)
		if err != nil {
			return err
		}
		return deliver(issued.GetToken())
	})
}

func (e *edit) addUser(ctx context.Context, name string, role towlinev1.Role) (*towlinev1.User, error) {
	if !userName.MatchString(name) {
		return nil, rpcerr.Invalid("user.name", `%.140q is not a valid user name; use at most 128 letters, digits and any of "._@+-", starting with a letter or digit`, name)
	}
	if role < towlinev1.Role_ROLE_VIEWER || role > towlinev1.Role_ROLE_ADMIN {
		return nil, rpcerr.Invalid("user.role", "the role must be viewer, editor or admin")
	}
	user := &towlinev1.User{Name: name, Role: role, CreateTime: timestamppb.New(e.now)}
	e.note(store.Pair{}, "UserCreated", "user %s created as %s", name, text.Word(role))
	return user, e.AddUser(ctx, user)
}

func (e *edit) addToken(ctx context.Context, user *towlinev1.User, ttl time.Duration) (*towlinev1.CreateUserResponse, error) {
	secret, expires := token.NewUser(), e.now.Add(ttl)
	e.note(store.Pair{}, "UserTokenCreated", "token %s for %s, until %s", secret.ID, user.GetName(), expires.UTC().Format(time.RFC3339))
	return &towlinev1.CreateUserResponse{User: user, Token: secret.Reveal(), ExpireTime: timestamppb.New(expires)},
		e.AddUserToken(ctx, store.UserToken{ID: secret.ID, User: user, Hash: secret.Hash(), Expires: expires})
}

// DeleteUser deletes a user with their tokens.
func (f *Fleet) DeleteUser(ctx context.Context, user, name string) error {
	return f.update(ctx, user, false, func(e *edit) error {
		if _, err := e.User(ctx, name); err != nil {
			return Missing(err, "user", name)
		}
		if err := e.DeleteUser(ctx, name); err != nil {
			return err
		}
		if admins, err := e.CountAdmins(ctx); err != nil || admins == 0 {
			return cmp.Or(err, status.Errorf(codes.FailedPrecondition, "%s is the last admin; create another first", name))
		}
		e.note(store.Pair{}, "UserDeleted", "user %s deleted", name)
		return nil
	})
}
