package e2e

import (
	"fmt"
	"strings"
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/test/bed"
)

// asKind turns a Deployment into another kind of workload.
func asKind(kind, workload string) string {
	return strings.Replace(workload, "kind: Deployment", "kind: "+kind, 1)
}

// restartingOnChange is a Deployment that has the Secret login in its variables, and restarts when that changes.
func restartingOnChange(name, image string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s, annotations: {towline.io/restart-on-change: "true"}},
  spec: {selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}, annotations: {}},
    spec: {containers: [{name: main, image: %[2]q, envFrom: [{secretRef: {name: login}}]}]}}}}`, name, image)
}

// generations says how often the spec of each workload has been written, as "db=1 web=2".
func (s *site) generations() string {
	s.t.Helper()
	const format = "jsonpath={range .items[*]}{.metadata.name}={.metadata.generation} {end}"
	return s.kubectl("", "get", "deployments,statefulsets,daemonsets", "--sort-by", ".metadata.name", "-o", format)
}

// awaitHealthyAt waits for a revision to be healthy.
func (s *site) awaitHealthyAt(distribution string, revision int64) {
	s.t.Helper()
	eventually(s.t, fmt.Sprint(distribution, " to be healthy at revision ", revision), func() (*towlinev1.Delivery, bool) {
		delivery := s.awaitDelivery(distribution, s.name, healthy, "")
		return delivery, delivery.GetAppliedRevision() == revision
	})
}

// askForRestart is `rollout restart`, once the last rollout is complete. It returns the new revision.
func (s *site) askForRestart(distribution string) int64 {
	s.t.Helper()
	var rollout *towlinev1.Rollout
	eventually(s.t, "the hub to accept a restart", func() (string, bool) {
		var err error
		rollout, err = s.api.Rollouts.RestartRollout(s.t.Context(), &towlinev1.RestartRolloutRequest{Distribution: distribution})
		return fmt.Sprint(err), err == nil
	})
	return rollout.GetRevision()
}

func (s *site) restartWorkloads(distribution string) {
	s.t.Helper()
	s.awaitHealthyAt(distribution, s.askForRestart(distribution))
}

func TestARestartReplacesEachPodOnce(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	hook := strings.Replace(job("migrate", "migrate:1"), "name: migrate}", "name: migrate, annotations: {towline.io/hook: before}}", 1)
	objects := []string{
		canary, hook, job("once", "once:1"),
		deployment("web", "web:1"), asKind("StatefulSet", deployment("db", "db:1")), asKind("DaemonSet", deployment("logs", "logs:1")),
	}
	s.ship("app --wait", objects...)
	pods, written := s.podsByApp(), len(s.writes())

	s.restartWorkloads("app")
	for uid, app := range s.podsByApp() {
		equal(t, "whether an old pod of "+app+" runs, while the restart is healthy", pods[uid] != "", false)
	}
	const restarted = "db=2 logs=2 web=2"
	equal(t, "the generations", s.generations(), restarted)
	equal(t, "the number of writes", len(s.writes())-written, 3)
	equal(t, "the live diff", s.liveDiff(s.name, s.file("app", "", objects...), 0), "")

	s.goOffline()
	s.comeBack()
	s.settle()
	objects[3] = strings.Replace(objects[3], "{name: web}", "{name: web, labels: {tier: front}}", 1)
	s.ship("app --wait", objects...)
	s.towline("rollout undo app --to-revision 1")
	s.awaitHealthyAt("app", 4)
	equal(t, "the generations after a crash, a revision and an undo", s.generations(), restarted)

	s.restartWorkloads("app")
	equal(t, "the generations after another restart", s.generations(), "db=3 logs=3 web=3")

	// Neither a lost record nor an adoption restarts anything.
	s.goOffline()
	s.kubectl("", "-n", s.home, "delete", "secret", "towline-index-app")
	s.comeBack()
	s.settle()
	s.towline("delete distribution app --orphan --wait")
	s.ship("heir --adopt --wait", objects...)
	equal(t, "the generations at the end", s.generations(), "db=3 logs=3 web=3")
}

func TestAFirstInstallAfterARestartRestartsNothing(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	s.towline("label cluster site app=yes")
	s.apply("app --wait --cluster-selector app=yes -n "+s.ns, deployment("web", "web:1"))
	s.restartWorkloads("app")
	s.towline("label cluster site app=no --max-removals 1")
	s.becomes("deployment/web", ".metadata.uid", "")
	s.towline("label cluster site app=yes")
	s.awaitHealthyAt("app", 2)
	equal(t, "the generations", s.generations(), "web=1")
}

func TestARestartThatTheClusterRefusesFails(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", deployment("web", "web:1"))
	s.refuseRestarts()
	s.askForRestart("app")
	s.awaitDelivery("app", s.name, failed, "not today")

	// It is still due after a crash.
	s.goOffline()
	s.kubectl("", "delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", s.ns)
	s.comeBack()
	s.awaitHealthyAt("app", 2)
	equal(t, "the generations", s.generations(), "web=2")
}

func (s *site) refuseRestarts() {
	s.t.Helper()
	s.kubectl(fmt.Sprintf(noRestarts, s.ns), "apply", "-f", "-")
	s.awaitRestartsRefused(true)
}

func (s *site) awaitRestartsRefused(want bool) {
	s.t.Helper()
	eventually(s.t, "the change of policy to take effect", func() (string, bool) {
		const patch = `{"spec": {"template": {"metadata": {"annotations": {"a": "b"}}}}}`
		try := s.member.Kubectl(s.t.Context(), "-n", s.ns, "patch", "deployment/web", "--dry-run=server", "-p", patch)
		complaint := bed.Run(try, "").Stderr
		return complaint, strings.Contains(complaint, "not today") == want
	})
}

const noRestarts = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [deployments]}]
  validations: [{expression: "!has(object.spec.template.metadata.annotations)", message: not today}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`

func TestATeamsRestartLeavesReportedDriftAlone(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	shop := s.team("")
	shop.shipFile("app", "drift: {mode: report}", scaled("web:1", 1))
	shop.restartWorkloads("app")
	equal(t, "the generations", s.generations(), "web=2")

	s.change("kubectl-edit", "deployment/web", `{"spec": {"replicas": 2}}`)
	s.awaitDelivery("app", s.name, drifted, "replicas")
	shop.askForRestart("app")
	s.becomes("deployment/web", ".metadata.generation", "4")
	s.awaitDelivery("app", s.name, drifted, "replicas")
	equal(t, "the replicas", s.field("deployment/web", ".spec.replicas"), "2")
	s.checkRequestsAreConfined("app")
}

func TestAWorkloadRestartsWhenItsSecretChanges(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	rotate := func(password string) { s.towline("set cluster site --secret db=@" + writeTemp(t, "secret", password)) }
	login := passwordSecret("${cluster.secrets.db}")
	web := restartingOnChange("web", "web:1")
	plain := strings.Replace(restartingOnChange("plain", "web:1"), `"true"`, `"false"`, 1)
	ship := func(objects ...string) { s.shipFile("app", "substitute: true", append(objects, canary, plain)...) }
	rotate("first")
	ship(login, web)

	written := len(s.writes())
	rotate("second")
	s.becomes("deployment/web", ".metadata.generation", "2")
	s.awaitDelivery("app", s.name, healthy, "")
	inOrder := fmt.Sprintf("patch secrets %[1]s/login, patch deployments %[1]s/web", s.ns)
	equal(t, "the writes", strings.Join(s.writes()[written:], ", "), inOrder)

	// None of these changes what the pods get.
	s.goOffline()
	s.comeBack()
	s.change("kubectl-edit", "secret/login", `{"stringData": {"user": "bob"}}`)
	s.becomes("secret/login", ".data.user", "YW5u")
	ship(strings.Replace(login, "{name: login}", "{name: login, labels: {a: b}}", 1), web, configMap("other", "1"))
	s.settle()
	equal(t, "the generations", s.generations(), "plain=1 web=2")

	// A new image with a new password is one rollout.
	ship(passwordSecret("third"), restartingOnChange("web", "web:2"))
	equal(t, "the generations", s.generations(), "plain=1 web=3")

	file := s.file("app", "substitute: true", passwordSecret("fourth"), restartingOnChange("web", "web:2"), canary, plain)
	diff := s.liveDiff(s.name, file, 1)
	equal(t, "the live diff", actionsIn(diff), "changed Secret login, changed Deployment web")
	contains(t, diff, "web, and its pods restart")
	s.towline("apply --wait -f " + file)
	equal(t, "the generations", s.generations(), "plain=1 web=4")
}

func TestARestartWaitsForASecretThatIsRefused(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	web := restartingOnChange("web", "web:1")
	refused := strings.Replace(passwordSecret("second"), "{name: login}", "{name: login}, type: kubernetes.io/tls", 1)
	s.ship("app --wait", passwordSecret("first"), web)
	s.ship("app", refused, web)
	s.awaitDelivery("app", s.name, failed, "login")
	s.ship("app --wait", passwordSecret("first"), web)
	equal(t, "the generations, with the Secret as it was", s.generations(), "web=1")
	s.ship("app --wait", passwordSecret("second"), web)
	equal(t, "the generations", s.generations(), "web=2")
}

func TestAGeneratedValueThatIsKeptRestartsNothing(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	generated := func(user, password string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: login, annotations: {towline.io/generated-id: %[2]s,
  towline.io/generated-fields: '["/stringData/password"]'}}, stringData: {user: %[1]s, password: %[2]s}}`, user, password)
	}
	web := restartingOnChange("web", "web:1")
	s.ship("app --wait", generated("ann", "first"), web)
	password := s.field("secret/login", ".data.password")
	s.ship("app --wait", generated("ann", "second"), web)
	equal(t, "the password", s.field("secret/login", ".data.password"), password)
	equal(t, "the generations", s.generations(), "web=1")
	s.ship("app --wait", generated("bob", "third"), web)
	equal(t, "the generations after a real change", s.generations(), "web=2")
}
