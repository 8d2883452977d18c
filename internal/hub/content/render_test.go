package content_test

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

// render returns what a cluster gets of an apply, or for nil of the stored distribution app.
func render(t *testing.T, h *hubtest.Hub, cluster string, apply *towlinev1.ApplyDistributionRequest) (objects, warnings []string, _ error) {
	req := &towlinev1.RenderDistributionRequest{Cluster: cluster, Distribution: &towlinev1.RenderDistributionRequest_Name{Name: "app"}}
	if apply != nil {
		req.Distribution = &towlinev1.RenderDistributionRequest_Apply{Apply: apply}
	}
	parts, err := hubtest.ReadAll(h.RenderDistribution(t.Context(), req))
	for _, part := range parts {
		if warning := part.GetWarning(); warning != "" {
			warnings = append(warnings, warning)
		} else {
			objects = append(objects, part.GetObject())
		}
	}
	return objects, warnings, err
}

func TestARenderFillsValuesInHidesSecretsAndKeepsTheOrderOfApplying(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.AddCluster("small")
		h.SetSecret("small", "db", "hunter2")
		const namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"
		req := app(t, substitute, secret("db", `{url: "db://${cluster.secrets.db}"}`), hubtest.ConfigMap("a", "for-${cluster.name}"), namespace)

		unapplied, warnings, err := render(t, h, "small", req)
		hubtest.Check(t, err)
		hubtest.EqualList(t, warnings)
		hubtest.EqualList(t, h.DistributionNames())
		hubtest.Equal(t, len(unapplied), 3)
		hubtest.Contains(t, unapplied[0], `"Namespace"`)
		hubtest.Contains(t, fmt.Sprint(unapplied), "for-small", "(hidden)")
		hubtest.Lacks(t, fmt.Sprint(unapplied), "hunter")

		h.Apply(req)
		stored, _, err := render(t, h, "small", nil)
		hubtest.Check(t, err)
		hubtest.EqualList(t, stored, unapplied...)
	})
}

func TestARenderSaysWhyItWouldFail(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.AddCluster("a")
		_, _, err := render(t, h, "a", app(t, substitute, hubtest.ConfigMap("a", "${cluster.values.colour}")))
		hubtest.Refused(t, err, codes.FailedPrecondition, "it fails on a: ", "${cluster.values.colour}")
		_, _, err = render(t, h, "a", app(t, patching("", patchThatFitsNothing), plain))
		hubtest.RefusedFor(t, err, codes.InvalidArgument, "INVALID_MANIFEST", "for the cluster a, overrides[0] cannot patch")
		_, _, err = render(t, h, "a", app(t, "", "words"))
		hubtest.RefusedFor(t, err, codes.InvalidArgument, "INVALID_MANIFEST", "not a Kubernetes object")
	})
}

func TestAClusterThatIsNoTargetIsRenderedWithAWarning(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.AddCluster("a")
		h.AddCluster("b")
		h.Apply(hubtest.Naming("a", "app", "1"))
		objects, warnings, err := render(t, h, "b", nil)
		hubtest.Check(t, err)
		hubtest.Equal(t, len(objects), 1)
		hubtest.EqualList(t, warnings, "b is no target; this is what it would get if it were")
	})
}
