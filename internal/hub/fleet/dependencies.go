package fleet

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

// checkDependencies refuses names that a user cannot see, and a cycle.
func checkDependencies(ctx context.Context, db store.Reader, name string, dependsOn []string, scope plan.Scope) error {
	if len(dependsOn) == 0 {
		return nil
	}
	const field = "spec.depends_on"
	graph, known := map[string][]string{}, sets.New(name)
	for dist, err := range db.Distributions(ctx, "") {
		if err != nil {
			return err
		}
		if graph[dist.GetName()] = dist.GetSpec().GetDependsOn(); dist.Within(scope) && dist.GetDeleteTime() == nil {
			known.Insert(dist.GetName())
		}
	}
	for _, dependency := range dependsOn {
		if !known.Has(dependency) {
			return rpcerr.Invalid(field, "%s: there is no distribution %s, or it is being deleted; apply that first", field, dependency)
		}
	}
	graph[name] = dependsOn
	cycle := plan.Cycle(name, graph)
	for i, link := range cycle {
		if scope.Confined() && !known.Has(link) {
			cycle[i] = "another"
		}
	}
	if cycle != nil {
		return rpcerr.Invalid(field, "%s: these would wait for each other: %s", field, strings.Join(cycle, " → "))
	}
	return nil
}

// dependents returns the distributions that a user can see, and that depend on one.
func dependents(ctx context.Context, db store.Reader, name string, scope plan.Scope) (names []string, _ error) {
	for dist, err := range db.Distributions(ctx, "") {
		if err != nil {
			return nil, err
		}
		if dist.Within(scope) && slices.Contains(dist.GetSpec().GetDependsOn(), name) {
			names = append(names, dist.GetName())
		}
	}
	return names, nil
}
