package content

import (
	"bytes"
	"context"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/revision"
)

// AtRevision returns a distribution with the spec and the content of one of its revisions.
func AtRevision(ctx context.Context, db store.Reader, dist *store.Distribution, number int64) (*store.Distribution, error) {
	if number == dist.GetRevision() {
		return dist, nil
	}
	return ReadRevision(ctx, db, dist, number)
}

// ReadRevision is AtRevision with a result that is the caller's to change. It never has the distribution's labels.
func ReadRevision(ctx context.Context, db store.Reader, dist *store.Distribution, number int64) (*store.Distribution, error) {
	stored, digest, err := db.Revision(ctx, dist.GetName(), number)
	if err != nil {
		return nil, err
	}
	return &store.Distribution{Content: digest, Distribution: &towlinev1.Distribution{
		Name:        dist.GetName(),
		Scope:       dist.GetScope(),
		Namespaces:  dist.GetNamespaces(),
		Secrets:     dist.GetSecrets(),
		Revision:    number,
		Spec:        stored.GetSpec(),
		Overrides:   stored.GetOverrides(),
		Charts:      stored.GetCharts(),
		LastRestart: stored.GetLastRestart(),
	}}, nil
}

// SameObjects reports whether two revisions give every cluster the same, with no restart between them.
func SameObjects(a, b *store.Distribution) bool {
	return a.GetLastRestart() == b.GetLastRestart() && SameButForRestarts(a, b)
}

// SameButForRestarts reports whether two revisions give every cluster the same objects.
func SameButForRestarts(a, b *store.Distribution) bool {
	holdA := newHold(a, nil, plan.Cluster{})
	holdB := newHold(b, nil, plan.Cluster{})
	holdB.Restarts = holdA.GetRestarts()
	return bytes.Equal(a.Content, b.Content) && proto.Equal(holdA, holdB)
}

// newHold returns what a cluster is told, but for the digest of its objects. needs are their placeholders.
func newHold(dist *store.Distribution, needs []*storev1.Need, cluster plan.Cluster) *agentv1.Hold {
	spec := dist.GetSpec()
	hold := &agentv1.Hold{
		Namespace:  spec.GetNamespace(),
		Adopt:      spec.GetAdopt(),
		Drift:      spec.GetDrift(),
		Substitute: spec.GetSubstitute(),
		Health:     spec.GetHealth(),
		Restarts:   dist.GetLastRestart(),
	}
	if !hold.GetSubstitute() {
		return hold
	}
	if hold.Problem = whySecretsAreOutOfReach(dist, needs); hold.GetProblem() != "" {
		return hold
	}
	revision.SetValues(hold, needs, revision.Cluster{
		Name: cluster.Name, Labels: cluster.Labels, Values: cluster.Values, Secrets: cluster.Secrets,
	})
	return hold
}
