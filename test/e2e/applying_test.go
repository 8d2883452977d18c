package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/test/bed"
)

// annotated adds annotations to an object whose metadata has none.
func annotated(object, annotations string) string {
	return strings.Replace(object, "metadata: {", "metadata: {annotations: {"+annotations+"}, ", 1)
}

const recreate = `towline.io/recreate: "true"`

// lastingJob returns a Job that is not cleaned up when it ends.
func lastingJob(name, image string) string {
	return strings.Replace(job(name, image), "ttlSecondsAfterFinished: 0, ", "", 1)
}

func volumeClaim(mode string) string {
	return "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, " +
		"spec: {accessModes: [" + mode + "], resources: {requests: {storage: 1Gi}}}}"
}

func TestImmutableFields(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	service := func(spec string) string {
		return annotated("{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {"+spec+"}}", recreate)
	}
	claim := func(mode string) string { return annotated(volumeClaim(mode), recreate) }
	reselected := strings.ReplaceAll(deployment("web", "web:1"), "app: web", "app: other")
	for _, c := range []struct{ name, object, before, after, field string }{
		{"job", "job/once", lastingJob("once", bed.ImageEndless), lastingJob("once", "once:2"), "spec.template"},
		{"selector", "deployment/web", deployment("web", "web:1"), reselected, "spec.selector"},
	} {
		s.ship(c.name+" --wait=applied", c.before)
		uid := s.uid(c.object)
		s.refuses(c.after, "apply "+c.name+" -f - --wait"+s.here(), c.field+" is immutable", recreate)
		equal(t, "the UID of "+c.object, s.uid(c.object), uid)
		s.ship(c.name+" --wait", annotated(c.after, recreate))
		if now := s.uid(c.object); now == uid || now == "" {
			t.Errorf("%s was not replaced", c.object)
		}
	}

	s.ship("kept --wait=applied", service("ports: [{port: 80}]"), claim("ReadWriteOnce"))
	uids := func() string { return s.uid("service/web") + s.uid("pvc/data") }
	before := uids()
	for spec, want := range map[string]string{
		"ports: [{port: 99999}]":                    "spec.ports[0].port",
		"clusterIP: None, ports: [{port: 99999}]":   "spec.ports[0].port",
		"clusterIP: 192.0.2.1, ports: [{port: 80}]": "its replacement would be refused",
	} {
		s.refuses(documents(service(spec), claim("ReadWriteOnce")), "apply kept -f - --wait"+s.here(), want)
	}
	newClaim := documents(service("ports: [{port: 80}]"), claim("ReadWriteMany"))
	s.refuses(newClaim, "apply kept -f - --wait"+s.here(), "protected from deletion")
	equal(t, "the UIDs", uids(), before)
}

func TestHooksRunInOrderForEachRevision(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	revision := func(value, image string) []string {
		return []string{
			annotated(job("announce", "announce"), "towline.io/hook: after"), configMap("a", value),
			annotated(lastingJob("migrate", image), "towline.io/hook: before"),
			annotated(configMap("script", "1"), "towline.io/hook: before, towline.io/hook-weight: '-1'"),
		}
	}
	since := func(skip int) string {
		writes := slices.DeleteFunc(s.writes()[skip:], func(w string) bool { return strings.HasPrefix(w, "create namespaces") })
		return strings.ReplaceAll(strings.Join(slices.Compact(writes), ", "), s.ns+"/", "")
	}
	s.ship("app --wait", revision("1", "migrate")...)
	equal(t, "the writes", since(0), "patch configmaps script, patch jobs migrate, patch configmaps a, patch jobs announce")
	s.becomes("job/announce", ".kind", "")
	done := len(s.writes())
	s.goOffline()
	s.comeBack()
	s.ship("app --wait", revision("2", "migrate")...)
	equal(t, "the writes of the next revision", since(done),
		"delete jobs migrate, patch jobs migrate, patch configmaps a, patch jobs announce")

	s.ship("app", revision("3", bed.ImageEndless)...)
	s.awaitDelivery("app", s.name, applying, "waiting for the hook Job "+s.ns+"/migrate")
	s.refuses(documents(revision("4", bed.ImageFailing)[1:3]...), "apply app -f - --wait"+s.here(), "Job "+s.ns+"/migrate")
	equal(t, "the ConfigMaps", s.configMaps(), "a=2 script=1")
}

func TestAJobRunsAgainOnlyForANewSpec(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	runs := func() int { return strings.Count(fmt.Sprint(s.writes()), "patch jobs") }
	s.ship("app --wait", canary, job("once", "once:1"))
	s.becomes("job/once", ".kind", "")
	s.settle()
	s.goOffline()
	s.comeBack()
	s.ship("app --wait", canary, annotated(job("once", "once:1"), "release: next"))
	equal(t, "the number of runs", runs(), 1)
	s.ship("app --wait", canary, job("once", "once:2"))
	equal(t, "the number of runs", runs(), 2)
}

// deny has the cluster refuse an operation on a resource in a namespace, until lift is called. probe
// is a kubectl command that it refuses, if run dry.
func (s *site) deny(namespace, operation, resource string, probe ...string) (lift func()) {
	s.t.Helper()
	policy := fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %[1]s}, spec: {
	  matchConstraints: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}},
	    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [%[2]s], resources: [%[3]s]}]},
	  validations: [{expression: "false", message: not today}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s},
  spec: {policyName: %[1]s, validationActions: [Deny]}}`,
		namespace, operation, resource)
	s.kubectl("---\n"+policy, "apply", "-f", "-")
	eventually(s.t, "the policy to be in force", func() (string, bool) {
		result := bed.Run(s.member.Kubectl(s.t.Context(), append(probe, "-n", namespace, "--dry-run=server")...), "")
		return result.Stderr, strings.Contains(result.Stderr, "not today")
	})
	return func() { s.kubectl("---\n"+policy, "delete", "-f", "-") }
}

func TestADeniedPruneIsShownAndThenDone(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", configMap("a", "1"), configMap("b", "1"))
	lift := s.deny(s.ns, "DELETE", "configmaps", "delete", "configmap/b")
	s.ship("app", configMap("a", "1"))
	s.awaitDelivery("app", s.name, progressing, "not today")
	s.goOffline()
	s.comeBack()
	eventually(t, "the agent to show it again", func() (string, bool) {
		objects := s.towline("get objects --distribution app --cluster site").Stdout
		return objects, strings.Contains(objects, "Pruning") && strings.Contains(objects, "not today")
	})
	lift()
	s.towline("wait distribution app")
	equal(t, "the ConfigMaps", s.configMaps(), "a=1")
}

func TestAStuckFinalizerBlocksNoOtherPruning(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	group := unique("g") + ".example.com"
	s.ship("app --wait", widgetCRD(group), configMap("a", "1"), configMap("b", "1"),
		"{apiVersion: "+group+"/v1, kind: Widget, metadata: {name: w, finalizers: [example.com/never]}}")
	s.ship("app", widgetCRD(group), configMap("a", "2"))
	s.awaitDelivery("app", s.name, progressing, "the finalizer example.com/never")
	s.ship("app --wait=applied", widgetCRD(group), configMap("a", "3"))
	equal(t, "the ConfigMaps", s.configMaps(), "a=3")
	equal(t, "the finalizers", s.field("widgets."+group+"/w", ".metadata.finalizers"), `["example.com/never"]`)
}

func TestAFailingStoreKeepsTheLastCompleteRevision(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", canary, configMap("old", "1"))
	lift := s.deny(s.home, "UPDATE", "secrets", "label", "secret/towline-index-app", "a=b")
	s.ship("app", canary, configMap("new", "1"))
	s.awaitDelivery("app", s.name, applying, "not today")
	s.goOffline()
	s.comeBack()
	s.settle()
	equal(t, "the ConfigMaps while the cluster's store fails", s.configMaps(), "canary=1 old=1")

	s.goOffline()
	lift()
	s.inDatabase(func(tx *store.Tx) error {
		digests, err := tx.BlobDigests(t.Context())
		if err != nil {
			return err
		}
		for _, digest := range digests {
			if err := tx.DeleteBlob(t.Context(), digest); err != nil {
				return err
			}
		}
		return nil
	})
	s.restart() // It remembers small content that it has sent.
	s.comeBack()
	s.awaitDelivery("app", s.name, applying, "fetching the objects")
	s.settle()
	equal(t, "the ConfigMaps while the hub's store fails", s.configMaps(), "canary=1 old=1")
}

// inDatabase runs a transaction behind the hub's back.
func (f *fleet) inDatabase(fn func(*store.Tx) error) {
	f.t.Helper()
	needsSQLite(f.t)
	db, err := store.OpenSQLite(filepath.Join(f.hub.DataDir, "hub.db"))
	check(f.t, err)
	defer func() { check(f.t, db.Close()) }()
	check(f.t, db.Update(f.t.Context(), fn))
}

func TestADeadAPIServiceOrWebhookHurtsOnlyItsKind(t *testing.T) {
	t.Parallel()
	s := newFleet(t).join(ownMember(t, 0), "site")
	const (
		nowhere    = "service: {name: none, namespace: default}"
		conversion = "conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {" + nowhere + "}}}"
		v2         = "{name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}"
		apiService = "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.dead.example.com}, " +
			"spec: {group: dead.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, " + nowhere + "}}"
	)
	converted := strings.Replace(widgetCRD("example.com"), "versions: [", conversion+", versions: ["+v2+", ", 1)
	s.ship("broken --wait=applied", converted, apiService)
	s.ship("users", canary,
		"{apiVersion: example.com/v2, kind: Widget, metadata: {name: w}}",
		"{apiVersion: dead.example.com/v1, kind: Thing, metadata: {name: t}}")
	eventually(t, "both to be named", func() (string, bool) {
		objects := s.towline("get objects --distribution users --cluster site").Stdout
		return objects, strings.Contains(objects, "conversion webhook") && strings.Contains(objects, "looking up dead.example.com/v1")
	})
	s.goOffline()
	s.comeBack()
	s.settle()
	s.ship("other --wait", configMap("other", "1"))
	s.towline("delete distribution other --wait")
	equal(t, "the number of times that the cluster was not ready", s.events("NotReady"), 0)
}

func TestAnAPIThatAnswers429(t *testing.T) {
	t.Parallel()
	s := newFleet(t).install(shared(t), "site")
	target, err := url.Parse(s.member.Config.Host)
	check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(s.member.Config)
	check(t, err)
	var overloaded atomic.Bool
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if overloaded.Load() {
			w.Header().Set("Retry-After", "1")
			http.Error(w, "Too many requests, please try again later.", http.StatusTooManyRequests)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(front.Close)
	kubeconfig := "{apiVersion: v1, kind: Config, current-context: a, contexts: [{name: a, context: {cluster: a}}], " +
		"clusters: [{name: a, cluster: {server: '" + front.URL + "'}}]}"
	s.agent = s.startAgent("--lease-duration=9s", "--kubeconfig", writeTemp(t, "kubeconfig", kubeconfig))
	s.towline("wait cluster site --for ready")
	overloaded.Store(true)
	s.ship("app", configMap("a", "1"))
	s.awaitCondition(s.name, condition.Ready, condition.False)
	overloaded.Store(false)
	s.towline("wait cluster site --for ready")
	s.towline("wait distribution app")
	equal(t, "the number of Disconnected events", s.events("Disconnected"), 0)
}
