package content_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

// diff returns the groups of a diff, each as "CLUSTERS: OBJECTS", and all of their hunks and problems.
func diff(t *testing.T, h *hubtest.Hub, req *towlinev1.ApplyDistributionRequest) (groups []string, details string) {
	t.Helper()
	parts, err := hubtest.ReadAll(h.DiffDistribution(t.Context(), &towlinev1.DiffDistributionRequest{Apply: req}))
	hubtest.Check(t, err)
	for _, part := range parts {
		if group := part.GetGroup(); group != nil {
			groups = append(groups, strings.Join(group.GetClusters(), ",")+":")
			details += group.GetProblem()
		}
		if object := part.GetObject(); object != nil {
			groups[len(groups)-1] += " " + object.GetObject()
			details += object.GetHunks()
		}
	}
	return groups, details
}

func TestClustersThatGetTheSameChangeAreOneGroup(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.AddCluster("a")
		h.AddCluster("b")
		h.AddCluster("pinned", "pinned=yes")
		version := func(content, password string) *towlinev1.ApplyDistributionRequest {
			return app(t, patching("pinned", "data: {content: pinned}"), hubtest.ConfigMap("a", content), secret("s", "{password: "+password+"}"))
		}
		h.Apply(version("one", "hunter1"))
		groups, _ := diff(t, h, version("one", "hunter1"))
		hubtest.EqualList(t, groups)

		groups, hunks := diff(t, h, version("two", "hunter2"))
		hubtest.EqualList(t, groups, "a,b: ConfigMap a Secret s", "pinned: Secret s")
		hubtest.Contains(t, hunks, "-  content: one\n+  content: two\n", "-  password: (hidden, before)\n+  password: (hidden, after)\n")
		hubtest.Lacks(t, hunks, "hunter")
	})
}

func TestAValueSplitsAGroupOnlyIfAChangedObjectUsesIt(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.AddCluster("a")
		h.AddCluster("b")
		named := hubtest.ConfigMap("name", "${cluster.name}")
		h.Apply(app(t, substitute, named, plain))

		groups, _ := diff(t, h, app(t, substitute, named, hubtest.ConfigMap("a", "2")))
		hubtest.EqualList(t, groups, "a,b: ConfigMap a")

		groups, hunks := diff(t, h, app(t, "", named, plain))
		hubtest.EqualList(t, groups, "a: ConfigMap name", "b: ConfigMap name")
		hubtest.Contains(t, hunks, "-  content: b\n+  content: ${cluster.name}\n")
	})
}

func TestClustersWithDifferentVariantsShareAGroupIfTheirChangeIsTheSame(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.AddCluster("a")
		h.AddCluster("pinned", "pinned=yes")
		pin := patching("pinned", "data: {content: pinned}")
		h.Apply(app(t, pin, plain))
		groups, _ := diff(t, h, app(t, pin, plain, secret("new", "{}")))
		hubtest.EqualList(t, groups, "a,pinned: Secret new")
	})
}

func TestWithNoClustersADiffShowsTheObjectsBeforeAnyOverride(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(app(t, "", plain))
		groups, hunks := diff(t, h, app(t, patching("", "data: {content: patched}"), hubtest.ConfigMap("a", "two")))
		hubtest.EqualList(t, groups, ": ConfigMap a")
		hubtest.Contains(t, hunks, "+  content: two\n")
	})
}

func TestADiffSaysWhereTheChangeWouldFail(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.AddCluster("a")
		h.Apply(app(t, "", plain))
		_, details := diff(t, h, app(t, substitute, hubtest.ConfigMap("a", "${cluster.values.colour}")))
		hubtest.Contains(t, details, "--value colour=VALUE")

		unfit := app(t, patching("", patchThatFitsNothing), plain)
		_, err := hubtest.ReadAll(h.DiffDistribution(t.Context(), &towlinev1.DiffDistributionRequest{Apply: unfit}))
		hubtest.RefusedFor(t, err, codes.InvalidArgument, "INVALID_MANIFEST", "for the cluster a, overrides[0] cannot patch")
	})
}
