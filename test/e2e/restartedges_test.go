package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A manifest that was exported from a cluster has the agent's own annotation. Charts often render an empty one as null.
func TestAManifestsAnnotationsUndoNoRestart(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	with := func(name, annotations string) string {
		return strings.Replace(deployment(name, "web:1"), "template: {metadata: {", "template: {metadata: {annotations: "+annotations+", ", 1)
	}
	objects := []string{canary, with("exported", `{towline.io/restarted-at: "2020-01-01T00:00:00Z"}`), with("empty", "null")}
	s.ship("app --wait", objects...)
	s.restartWorkloads("app")
	s.settle()
	equal(t, "the generations", s.generations(), "empty=2 exported=2")

	s.ship("app --wait", canary, deployment("exported", "web:1"), deployment("empty", "web:1"))
	equal(t, "the generations once the manifests lack them", s.generations(), "empty=2 exported=2")
}

func TestARestartThatWasRolledBackIsMadeWhenItResumes(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	s.shipFile("app", "rollout: {onFailure: rollback}", deployment("web", "web:1"))
	s.refuseRestarts()
	s.askForRestart("app")
	eventually(t, "the rollback", func() (string, bool) {
		history := s.towline("rollout history app").Stdout
		return history, strings.Contains(strings.ReplaceAll(strings.ToLower(history), " ", ""), "rolledback")
	})
	s.awaitHealthyAt("app", 1)

	s.kubectl("", "delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", s.ns)
	s.awaitRestartsRefused(false)
	s.towline("rollout resume app")
	s.awaitHealthyAt("app", 2)
	equal(t, "the generations", s.generations(), "web=2")
}

// TOWLINE_TEST_CHARTS adds ingress-nginx, whose hooks have rights of their own and are deleted afterwards.
func TestARestartOfAChartWritesOnlyItsWorkloads(t *testing.T) {
	long(t)
	t.Parallel()
	charts := []string{"testdata/charts/shop"}
	if folder := os.Getenv("TOWLINE_TEST_CHARTS"); folder != "" {
		charts = append(charts, filepath.Join(folder, "ingress-nginx"))
	}
	for _, chart := range charts {
		name := filepath.Base(chart)
		t.Run(name, func(t *testing.T) {
			s := newFleet(t).join(ownMember(t, 1), "site")
			path, err := filepath.Abs(chart)
			check(t, err)
			const spec = "targets: {allClusters: true}\nnamespace: %s\nsources: [{helm: {chart: %q, values: %s}}]"
			file := distributionFile(t, name, fmt.Sprintf(spec, s.ns, path, "{controller: {service: {type: ClusterIP}}}"))
			s.towline("apply --wait -f " + file)
			workloads := strings.Fields(s.kubectl("", "get", "deployments,statefulsets,daemonsets", "-o", "name"))
			written := len(s.writes())

			s.restartWorkloads(name)
			writes := s.writes()[written:]
			equal(t, fmt.Sprint("the number of writes in ", writes), len(writes), len(workloads))
			equal(t, "the workloads that are restarted once", strings.Count(s.generations(), "=2"), max(len(workloads), 1))
			contains(t, s.towline("apply --wait -f "+file).Stderr, "unchanged at revision 2")
		})
	}
}

func TestAnAgentThatIsTakenBackRestartsNothing(t *testing.T) {
	long(t)
	t.Parallel()
	released := buildRelease(t, releasedCommits[0])
	s := newSite(t)
	web := deployment("web", "web:1")
	s.ship("app --wait", canary, web)
	s.restartWorkloads("app")

	s.replaceAgent(released)
	s.settle()
	web = strings.Replace(web, "{name: web}", "{name: web, labels: {tier: front}}", 1)
	s.ship("app --wait", canary, web)
	equal(t, "the generations under the older agent", s.generations(), "web=2")

	s.replaceAgent(testBed.Bin)
	s.ship("app --wait", canary, web, configMap("a", "1"))
	equal(t, "the generations once it is upgraded again", s.generations(), "web=2")
}
