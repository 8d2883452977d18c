package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/transport/kubeproxy"
)

const (
	defaultUserTTL = 90 * 24 * time.Hour
	maxGroups      = 32
	// hubUser is who events name for what was done on the hub's own machine. No user can have it.
	hubUser = "(hub)"
)

// ScopeOf returns the part of the fleet that a user can see.
func ScopeOf(user *towlinev1.User) plan.Scope { return plan.ScopeOf(user.GetClusterSelector()) }

// CreateUser makes a user with one token.
func (f *Fleet) CreateUser(ctx context.Context, user string, req *towlinev1.CreateUserRequest) (*towlinev1.CreateUserResponse, error) {
	ttl, err := Duration("ttl", req.GetTtl(), defaultUserTTL)
	if err != nil {
		return nil, err
	}
	want := req.GetUser()
	resp := &towlinev1.CreateUserResponse{User: &towlinev1.User{Name: want.GetName(), Role: want.GetRole(), Groups: want.GetGroups(), ClusterSelector: want.GetClusterSelector()}}
	return resp, f.update(ctx, user, false, func(e *edit) error {
		_, err := e.User(ctx, want.GetName())
		if found, err := exists(err); err != nil || found {
			return cmp.Or(err, status.Errorf(codes.AlreadyExists,
				"the user %[1]s exists already; change them with `towline set user %[1]s`, or give them a token with `towline create token --user %[1]s`", want.GetName()))
		}
		if err := e.addUser(ctx, resp.GetUser()); err != nil {
			return err
		}
		issued, err := e.addToken(ctx, resp.GetUser(), ttl)
		resp.Token, resp.ExpireTime = issued.GetToken(), issued.GetUserToken().GetExpireTime()
		return err
	})
}

// IssueAdminToken gives an admin a new token, and makes the admin if there is none of that name.
// It is for whoever has the hub's own files. deliver gets the token before it is committed.
func (f *Fleet) IssueAdminToken(ctx context.Context, name string, ttl time.Duration, deliver func(token string) error) error {
	return f.update(ctx, hubUser, false, func(e *edit) error {
		admin, err := e.User(ctx, name)
		if errors.Is(err, store.ErrNotFound) {
			admin = &towlinev1.User{Name: name, Role: towlinev1.Role_ROLE_ADMIN}
			err = e.addUser(ctx, admin)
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

func (e *edit) addUser(ctx context.Context, user *towlinev1.User) error {
	if err := checkUser("user.", user); err != nil {
		return err
	}
	user.CreateTime = timestamppb.New(e.now)
	e.note(store.Pair{}, "UserCreated", "user %s created as %s", user.GetName(), describeRights(user))
	return e.PutUser(ctx, user)
}

// checkUser checks a user, and puts their groups in order. prefix starts the names of the fields.
func checkUser(prefix string, user *towlinev1.User) error {
	const nameRule = `use at most 128 letters, digits and any of "._@+-", starting with a letter or digit`
	user.Groups = slices.Compact(slices.Sorted(slices.Values(user.GetGroups())))
	switch {
	case !userName.MatchString(user.GetName()):
		return rpcerr.Invalid(prefix+"name", "%.140q is not a valid user name; "+nameRule, user.GetName())
	case user.GetRole() < towlinev1.Role_ROLE_VIEWER || user.GetRole() > towlinev1.Role_ROLE_ADMIN:
		return rpcerr.Invalid(prefix+"role", "the role must be viewer, editor or admin")
	case len(user.GetGroups()) > maxGroups:
		return rpcerr.Invalid(prefix+"groups", "%d groups are over the limit of %d", len(user.GetGroups()), maxGroups)
	}
	for _, group := range user.GetGroups() {
		if !userName.MatchString(group) {
			return rpcerr.Invalid(prefix+"groups", `%.140q is not a valid group name; %s. Clusters see it with "towline:" in front`, group, nameRule)
		}
		if kubeproxy.IsRoleGroup(group) {
			return rpcerr.Invalid(prefix+"groups", "the group %s goes with a role; give the user that role, or choose another name", group)
		}
	}
	if user.GetClusterSelector() == "" {
		return nil
	}
	switch selector, err := plan.ParseSelector(user.GetClusterSelector()); {
	case err != nil:
		return rpcerr.Invalid(prefix+"cluster_selector", "%v", err)
	case selector.Empty():
		return rpcerr.Invalid(prefix+"cluster_selector", "the cluster selector is blank; leave it out for a user who sees every cluster")
	case user.GetRole() == towlinev1.Role_ROLE_ADMIN:
		return rpcerr.Invalid(prefix+"cluster_selector", "an admin cannot have a cluster selector, since they could remove it; use the role editor, or no selector")
	}
	return nil
}

func describeRights(user *towlinev1.User) string {
	rights := text.Word(user.GetRole())
	if selector := user.GetClusterSelector(); selector != "" {
		rights += " of " + selector
	}
	if groups := user.GetGroups(); len(groups) > 0 {
		rights += ", in " + strings.Join(groups, ", ")
	}
	return rights
}

// UpdateUser changes a user's rights.
func (f *Fleet) UpdateUser(ctx context.Context, user string, req *towlinev1.UpdateUserRequest) (updated *towlinev1.User, err error) {
	err = f.update(ctx, user, false, func(e *edit) error {
		before, err := e.User(ctx, req.GetName())
		if err != nil {
			return Missing(err, "user", req.GetName())
		}
		updated = proto.CloneOf(before)
		updated.Role = cmp.Or(req.GetRole(), before.GetRole())
		updated.Groups = sets.New(before.GetGroups()...).Delete(req.GetRemoveGroups()...).Insert(req.GetAddGroups()...).UnsortedList()
		if req.ClusterSelector != nil {
			updated.ClusterSelector = req.GetClusterSelector()
		}
		if err := checkUser("", updated); err != nil || proto.Equal(before, updated) {
			return err
		}
		e.note(store.Pair{}, "UserUpdated", "user %s is now %s", req.GetName(), describeRights(updated))
		if err := e.PutUser(ctx, updated); err != nil {
			return err
		}
		return e.keepAnAdmin(ctx, req.GetName())
	})
	return updated, err
}

// DeleteUser deletes a user with their tokens.
func (f *Fleet) DeleteUser(ctx context.Context, user, name string) error {
	return f.update(ctx, user, false, func(e *edit) error {
		if _, err := e.User(ctx, name); err != nil {
			return Missing(err, "user", name)
		}
		e.note(store.Pair{}, "UserDeleted", "user %s deleted", name)
		if err := e.DeleteUser(ctx, name); err != nil {
			return err
		}
		return e.keepAnAdmin(ctx, name)
	})
}

// keepAnAdmin refuses an edit of a user that has left the hub with no admin.
func (e *edit) keepAnAdmin(ctx context.Context, name string) error {
	if admins, err := e.CountAdmins(ctx); err != nil || admins > 0 {
		return err
	}
	return status.Errorf(codes.FailedPrecondition, "%s is the last admin; create another first", name)
}

// CreateUserToken gives a user one more token.
func (f *Fleet) CreateUserToken(ctx context.Context, user string, req *towlinev1.CreateUserTokenRequest) (resp *towlinev1.CreateUserTokenResponse, err error) {
	ttl, err := Duration("ttl", req.GetTtl(), defaultUserTTL)
	if err != nil {
		return nil, err
	}
	err = f.update(ctx, user, false, func(e *edit) error {
		owner, err := e.User(ctx, req.GetUser())
		if err == nil {
			resp, err = e.addToken(ctx, owner, ttl)
		}
		return Missing(err, "user", req.GetUser())
	})
	return resp, err
}

func (e *edit) addToken(ctx context.Context, user *towlinev1.User, ttl time.Duration) (*towlinev1.CreateUserTokenResponse, error) {
	secret, expires := token.NewUser(), e.now.Add(ttl)
	e.note(store.Pair{}, "UserTokenCreated", "token %s for %s, until %s", secret.ID, user.GetName(), expires.UTC().Format(time.RFC3339))
	return &towlinev1.CreateUserTokenResponse{
		UserToken: &towlinev1.UserToken{Id: secret.ID, User: user.GetName(), ExpireTime: timestamppb.New(expires)}, Token: secret.Reveal(),
	}, e.AddUserToken(ctx, store.UserToken{ID: secret.ID, User: user, Hash: secret.Hash(), Expires: expires})
}

// DeleteUserToken voids one of a user's tokens.
func (f *Fleet) DeleteUserToken(ctx context.Context, user, id string) error {
	if whole, err := token.ParseUser(id); err == nil {
		id = whole.ID
	}
	return f.update(ctx, user, false, func(e *edit) error {
		stored, err := e.UserToken(ctx, id)
		if err != nil {
			return Missing(err, "user-token", id)
		}
		e.note(store.Pair{}, "UserTokenDeleted", "token %s of %s deleted", id, stored.User.GetName())
		return e.DeleteUserToken(ctx, stored)
	})
}
