package content_test

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

// app returns a request that puts some objects on every cluster, with further fields of the request in YAML.
func app(t *testing.T, fields string, objects ...string) *towlinev1.ApplyDistributionRequest {
	t.Helper()
	req := hubtest.Distribution("app", "")
	req.Manifests = hubtest.Documents(objects...)
	return hubtest.FromYAML(t, req, "{"+fields+"}")
}

const substitute = "spec: {substitute: true}"

func secret(name, stringData string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: %s}", name, stringData)
}

// patching returns the field of a request that patches the ConfigMaps on some clusters.
func patching(selector, patch string) string {
	return fmt.Sprintf("overrides: [{clusterSelector: %q, target: {kind: ConfigMap}, patch: %q}]", selector, patch)
}

// patchThatFitsNothing is well formed, so it is found out only when a cluster needs it.
const patchThatFitsNothing = "[{op: replace, path: /no/such, value: 1}]"

var plain = hubtest.ConfigMap("a", "1")

func TestManifestsThatCannotWorkAreRefused(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		const inBase64 = "{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {a: JHtjbHVzdGVyLm5hbWV9}}"
		const rename = "[{op: replace, path: /metadata/name, value: b}]"
		for message, req := range map[string]*towlinev1.ApplyDistributionRequest{
			"objects.yaml, document 2":               app(t, "", plain, "kind: ConfigMap\n  name: x"),
			"is there twice":                         app(t, "", plain, plain),
			"no metadata.name":                       app(t, "", "{apiVersion: v1, kind: ConfigMap}"),
			"only in a Secret's stringData":          app(t, substitute, hubtest.ConfigMap("a", "${cluster.secrets.db}")),
			"data.content: a placeholder is not one": app(t, substitute, hubtest.ConfigMap("a", "${cluster.value.x}")),
			"a placeholder in base64":                app(t, substitute, inBase64),
			"turn substitute on":                     app(t, "", hubtest.ConfigMap("${cluster.name}", "1")),
			"for the cluster a, overrides[0] cannot": app(t, patching("", patchThatFitsNothing), plain),
			"cannot change what an object is":        app(t, patching("", rename), plain),
			"overrides.yaml, document 1":             app(t, "overrides: [{manifests: {files: [{name: overrides.yaml, text: words}]}}]", plain),
		} {
			hubtest.RefusedFor(t, h.ApplyError(req), codes.InvalidArgument, "INVALID_MANIFEST", message)
		}
		hubtest.EqualList(t, h.DistributionNames())
	})
}

func TestAPatchMustBeOneAndHaveAnObjectToPatch(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		err := h.ApplyError(app(t, patching("", "just words"), plain))
		hubtest.Invalid(t, err, "overrides[0].patch", "overrides[0]: ", "neither a map to merge")
		err = h.ApplyError(app(t, patching("", "data: {}"), secret("s", "{}")))
		hubtest.Invalid(t, err, "overrides[0].target", "the target of overrides[0], ConfigMap, is no object of the distribution")
	})
}

func TestEmptyManifestsPruneOnlyWhenThatIsAllowed(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.Apply(app(t, "", plain))
		hubtest.RefusedFor(t, h.ApplyError(app(t, "")), codes.InvalidArgument, "EMPTY_MANIFESTS",
			"the manifests hold no object, which would prune all of app", "--allow-empty")
		hubtest.RefusedFor(t, h.ApplyError(app(t, "overrides: [{manifests: {}}]", plain)), codes.InvalidArgument, "EMPTY_MANIFESTS",
			"the manifests of overrides[0] hold no object")
		hubtest.Equal(t, len(agent.Objects("app")), 1)

		h.Apply(app(t, "allowEmpty: true"))
		hubtest.Equal(t, h.Delivery("app", "a").GetAppliedRevision(), 2)
		hubtest.Equal(t, len(agent.Objects("app")), 0)
	})
}

func TestWhatMayBeAMistakeGetsAWarning(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		fields := "spec: {drift: {ignore: [{objects: {kind: Service}, path: /spec}]}}, " + patching("size=small", "data: {}")
		hubtest.EqualList(t, h.Apply(app(t, fields, hubtest.ConfigMap("a", "${cluster.name}"))).GetWarnings(),
			"drift.ignore[0] is about no object of the distribution",
			"${cluster.name} is shipped as it is written, since substitute is off",
			"overrides[0] matches none of the targets",
		)
	})
}

func TestAnExportedObjectGetsAWarning(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		var services []string
		for i := range 12 {
			services = append(services, fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: s%02d}, spec: {clusterIP: 10.0.0.1}}", i))
		}
		warnings := h.Apply(app(t, "", services...)).GetWarnings()
		hubtest.Equal(t, len(warnings), 11)
		hubtest.Equal(t, warnings[0], "Service s00 sets spec.clusterIP, which each cluster assigns for itself; "+
			"remove that, unless every target is to get the same value")
		hubtest.Equal(t, warnings[10], "fields that each cluster assigns for itself are also set in 2 more objects")
	})
}
