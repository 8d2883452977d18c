package distributions

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

// draftKind is what a user has asked for.
type draftKind int

const (
	applyDraft draftKind = iota
	undoDraft
	restartDraft
)

// draft is what an apply would make of a distribution.
type draft struct {
	kind draftKind
	req  *towlinev1.ApplyDistributionRequest
	// user is who asks, and scope is theirs.
	user  *towlinev1.User
	scope plan.Scope
	// before has no revision if the distribution is new. after lacks only what a write gives it.
	before, after *store.Distribution
	content       *content.Content
	warnings      []string
	// hastened counts the clusters that the apply frees of the window.
	hastened int32
	// undecided says what becomes of the assignments that wait for a person.
	undecided delivery.Undecided
}

func (d *draft) isNewRevision() bool {
	return d.kind == restartDraft ||
		d.before.GetDeleteTime() != nil ||
		d.content.AddsUnread() ||
		d.before.GetScope() != d.after.GetScope() ||
		d.changesTeam() ||
		!proto.Equal(d.before.GetSpec(), d.after.GetSpec()) ||
		!bytes.Equal(d.before.Content, d.after.Content)
}

func (d *draft) warn(format string, args ...any) {
	d.warnings = append(d.warnings, fmt.Sprintf(format, args...))
}

// draftOf returns a distribution with a request's settings and some content. It checks nothing.
func draftOf(user *towlinev1.User, req *towlinev1.ApplyDistributionRequest, before *store.Distribution, c *content.Content) *draft {
	after := proto.CloneOf(before.Distribution)
	after.Labels = req.GetLabels()
	after.Spec = req.GetSpec()
	after.Overrides = c.Overrides()
	after.Charts = c.Charts()
	after.ObjectCount = c.ObjectCount()
	after.DeleteTime = nil
	after.SourceRevision = cmp.Or(req.GetSource().GetRevision(), after.GetSourceRevision())
	if req.Scope != nil {
		after.Scope = req.GetScope()
	}
	setTeam(after, req)
	return &draft{
		req:     req,
		user:    user,
		scope:   access.ScopeOf(user),
		before:  before,
		after:   &store.Distribution{Distribution: after, Content: c.Digest, Progress: before.Progress},
		content: c,
	}
}

// newDraft checks an apply against what is stored. Without content of its own, c is nil, and the stored content stays.
func (s *Service) newDraft(
	ctx context.Context, db store.Reader, user *towlinev1.User, req *towlinev1.ApplyDistributionRequest, c *content.Content,
) (*draft, error) {
	d, err := s.draftAgainst(ctx, db, user, req, c)
	if err != nil {
		return nil, err
	}
	if d.before.GetDeleteTime() != nil {
		if err := checkCanRevive(ctx, db, d.before); err != nil {
			return nil, err
		}
	}
	if err := d.warnOfExports(ctx, db); err != nil {
		return nil, err
	}
	if err := d.checkDependencies(ctx, db); err != nil {
		return nil, err
	}
	return d, d.checkChange()
}

// draftAgainst is the part of newDraft that looks at no other distribution, and at no cluster.
func (s *Service) draftAgainst(
	ctx context.Context, db store.Reader, user *towlinev1.User, req *towlinev1.ApplyDistributionRequest, c *content.Content,
) (*draft, error) {
	if err := checkScope(user, req); err != nil {
		return nil, err
	}
	before, err := findToApply(ctx, db, user, req)
	if err != nil {
		return nil, err
	}
	if err := request.CheckEtag(req.GetEtag(), before.GetEtag()); err != nil {
		return nil, err
	}
	// Stored content that was read before the transaction may have been replaced since.
	if c == nil || req.GetManifests() == nil && !bytes.Equal(c.Digest, before.Content) {
		if c, err = s.content.Blobs(ctx, db).Load(before); err != nil {
			return nil, err
		}
	}
	if err := c.CheckBasis(before); err != nil {
		return nil, err
	}
	d := draftOf(user, req, before, c)
	if err := d.checkTeam(user); err != nil {
		return nil, err
	}
	if d.warnings, err = c.Check(req.GetSpec()); err != nil {
		return nil, err
	}
	return d, nil
}

// checkChange compares a draft with the distribution as it was.
func (d *draft) checkChange() error {
	if d.before.GetDeleteTime() != nil {
		d.warn("%s was being deleted, and this calls that off", d.req.GetName())
	}
	d.warnOfMissingSoak()
	return d.checkNamespaceChange()
}

// warnOfMissingSoak says what a rollback does not guard against, when a cluster passes as soon as it is healthy.
func (d *draft) warnOfMissingSoak() {
	rollout := d.after.GetSpec().GetRollout()
	rollsBack := rollout.GetOnFailure() == towlinev1.FailureAction_FAILURE_ACTION_ROLLBACK
	if d.isNewRevision() && rollsBack && rollout.GetSoak().AsDuration() == 0 {
		d.warn("with no soak, a cluster passes as soon as it is healthy, so a pod that crashes a moment later is not rolled back; " +
			"set rollout.soak, such as 2m")
	}
}

// checkNamespaceChange guards against moving objects by forgetting -n, and warns of any other move.
func (d *draft) checkNamespaceChange() error {
	before, after := d.before.GetSpec().GetNamespace(), d.after.GetSpec().GetNamespace()
	if before != "" && after == "" {
		return status.Errorf(codes.FailedPrecondition,
			"%s is in the namespace %s, and without one its objects would be deleted there and made again in default; "+
				"give -n %[2]s, or -n default if you mean it", d.req.GetName(), before)
	}
	before, after = cmp.Or(before, "default"), cmp.Or(after, "default")
	if d.before.GetRevision() > 0 && before != after {
		d.warn("objects that name no namespace are deleted in %s, and made again in %s", before, after)
	}
	return nil
}

// findToApply returns the distribution that a request names, which may be a new one.
func findToApply(
	ctx context.Context, db store.Reader, user *towlinev1.User, req *towlinev1.ApplyDistributionRequest,
) (*store.Distribution, error) {
	dist, err := db.Distribution(ctx, req.GetName())
	switch {
	case errors.Is(err, store.ErrNotFound):
		return newDistribution(ctx, db, user, req)
	case err != nil:
		return nil, err
	case !dist.Within(access.ScopeOf(user)):
		return nil, nameTaken(req.GetName())
	}
	return dist, nil
}

func newDistribution(
	ctx context.Context, db store.Reader, user *towlinev1.User, req *towlinev1.ApplyDistributionRequest,
) (*store.Distribution, error) {
	name := req.GetName()
	if req.GetManifests() == nil {
		return nil, rpcerr.Invalid("manifests", "the distribution %s is new, so it needs manifests", name)
	}
	left, err := db.Assignments(ctx, about(name))
	if err != nil {
		return nil, err
	}
	// What is Held under the name is not a confined user's to replace.
	if access.ScopeOf(user).Confined() && slices.ContainsFunc(left, (*plan.Assignment).Present) {
		return nil, nameTaken(name)
	}
	if isLeftByOthers(left, user.GetNamespaces()) {
		return nil, nameTaken(name)
	}
	return &store.Distribution{Distribution: &towlinev1.Distribution{
		Name: name, Uid: uuid.NewString(), Scope: user.GetClusterSelector(), Namespaces: user.GetNamespaces(), Secrets: user.GetSecrets(),
	}}, nil
}

// checkCanRevive refuses to apply a distribution that is being deleted, if waiting would free the name. It would not
// where another distribution holds the deletion up. A deletion that comes from a backup may have been followed by a
// new apply, which this one repeats.
func checkCanRevive(ctx context.Context, db store.Reader, dist *store.Distribution) error {
	name := dist.GetName()
	left, err := db.Assignments(ctx, about(name))
	if err != nil {
		return err
	}
	if slices.ContainsFunc(left, func(a *plan.Assignment) bool { return a.Held != nil || a.Restored || a.AwaitsHandover() }) {
		return nil
	}
	names, err := dependents(ctx, db, dist, plan.Scope{})
	if err != nil || len(names) > 0 {
		return err
	}
	return status.Errorf(codes.FailedPrecondition, "%[1]s is being deleted; wait with `towline wait distribution %[1]s --for deleted`, "+
		"or free the name with `towline delete distribution %[1]s --force`", name)
}

func nameTaken(name string) error {
	return status.Errorf(codes.AlreadyExists,
		"the name %s is taken by a distribution that is not confined to your clusters and namespaces; choose another", name)
}
