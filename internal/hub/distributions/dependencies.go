package distributions

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
)

const dependsOnField = "spec.depends_on"

// checkDependencies refuses names that a user cannot see, and a cycle.
func checkDependencies(ctx context.Context, db store.Reader, name string, dependsOn []string, scope plan.Scope) error {
	if len(dependsOn) == 0 {
		return nil
	}
	graph := map[string][]string{}
	visible := sets.New(name)
	for dist, err := range db.Distributions(ctx, "") {
		if err != nil {
			return err
		}
		graph[dist.GetName()] = dist.GetSpec().GetDependsOn()
		if dist.Within(scope) && dist.GetDeleteTime() == nil {
			visible.Insert(dist.GetName())
		}
	}
	for _, dependency := range dependsOn {
		if !visible.Has(dependency) {
			return badSetting(dependsOnField, "there is no distribution %s, or it is being deleted; apply that first", dependency)
		}
	}
	graph[name] = dependsOn
	cycle := plan.Cycle(name, graph)
	if cycle == nil {
		return nil
	}
	for i, other := range cycle {
		if scope.Confined() && !visible.Has(other) {
			cycle[i] = "another"
		}
	}
	return badSetting(dependsOnField, "these would wait for each other: %s", strings.Join(cycle, " → "))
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
