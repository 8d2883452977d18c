package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/pkg/source"
	"github.com/towline-io/towline/test/provider"
)

// Each folder under testdata/stored is what one release stored: a hub's data folder, its backup, an
// agent's Secrets, and the answers that they gave. None is ever changed. Their keys are for these tests alone.
var record = flag.String("stored.record", "",
	"the name of a new folder under testdata/stored, which TestWhatReleasesStoredOpensWhole is to make first")

const (
	storedHome, storedApp = "towline-stored", "stored"
	// decade is the longest that a token lasts. When a folder is that old, its test must set the hub's clock back.
	decade = "87600h"
)

// storedChart has a generated value, a hook that runs, and one that does not.
const storedChart = `{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: "p{{ randAlphaNum 16 }}"}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: installer, annotations: {helm.sh/hook: post-install}}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: uninstaller, annotations: {helm.sh/hook: pre-delete}}}`

// storedQuestions read all that a hub keeps, but for what it deletes with age. The store's own test counts that.
var storedQuestions = []string{
	"get clusters", "get nodes --cluster site", "get distributions", "get deliveries", "get revisions --distribution app",
	"get users", "get user-tokens", "get cas", "get grants", "get syncs", "get freezes", "get notifiers",
	"rollout status staged --watch=false", "render app --cluster site",
}

// volatileFields are the fields that a hub does not take from its database as they are, when no agent is there.
var volatileFields = regexp.MustCompile(`^(lastSeenTime|lastTransitionTime)$`)

func (f *fleet) answers() map[string]any {
	answers := map[string]any{}
	for _, question := range storedQuestions {
		if strings.HasPrefix(question, "render") {
			answers[question] = f.towline(question).Stdout
			continue
		}
		var answer any
		check(f.t, json.Unmarshal([]byte(f.towline(question+" -o json").Stdout), &answer))
		answers[question] = answer
	}
	answers["rollout diff"] = f.try("", "rollout", "diff", "app", "--from", "1").Stdout
	return answers
}

// lost returns the paths at which a later answer lacks or contradicts an earlier one. It may say more.
func lost(path string, was, is any) (paths []string) {
	switch was := was.(type) {
	case map[string]any:
		now, _ := is.(map[string]any)
		for key, value := range was {
			if !volatileFields.MatchString(key) {
				paths = append(paths, lost(path+"."+key, value, now[key])...)
			}
		}
	case []any:
		now, _ := is.([]any)
		if len(now) != len(was) {
			return []string{fmt.Sprintf("%s has %d items, and had %d", path, len(now), len(was))}
		}
		for i := range was {
			paths = append(paths, lost(fmt.Sprint(path, ".", i), was[i], now[i])...)
		}
	default:
		if was != is {
			return []string{fmt.Sprintf("%s is %v, and was %v", path, is, was)}
		}
	}
	return paths
}

// recordStored runs a fleet that uses every kind of record, and keeps what it leaves.
func recordStored(t *testing.T, dir string) {
	f := newFleet(t, "--certificate-ttl="+decade)
	f.towline("rotate ca")
	f.towline("create cluster away --label env=prod --mode suspended")
	f = f.as(writeTemp(t, "admin.yaml", f.towline("create user keeper --role admin --ttl "+decade).Stdout)).fleet
	f.towline("delete user admin")
	f.towline("create user ann --role editor --group shops --cluster-selector env=prod --ttl " + decade)
	f.towline("create token --uses 5 --ttl " + decade)
	s := &site{fleet: f, member: ownMember(t, 1), name: "site", home: storedHome, ns: storedApp}
	s.reinstall(f, "site", "--label", "env=prod")
	s.agent = s.startAgent()
	f.awaitCondition("site", condition.Ready, condition.True)
	f.towline("set cluster site --time-zone Europe/Oslo --value tills=4 --secret password=@" + writeTemp(t, "password", "stored"))

	const spec = "substitute: true\ndrift: {ignore: [{kind: Deployment, path: /spec/replicas}]}\n" +
		"overrides: [{clusterSelector: env=prod, target: {kind: ConfigMap, name: b}, patch: 'data: {value: patched}'}]"
	noise := make([]byte, 130<<10) // That is just too much for an index, so it takes a chunk.
	_, _ = rand.Read(noise)
	objects := []string{
		configMap("a", "${cluster.name} has ${cluster.values.tills}"), configMap("b", "plain"), deployment("web", "web:1"),
		"{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: '${cluster.secrets.password}'}, " +
			"data: {noise: " + base64.StdEncoding.EncodeToString(noise) + "}}",
	}
	const invalid = "{apiVersion: v1, kind: Service, metadata: {name: invalid}, spec: {ports: [{port: 70000}]}}"
	failing := s.file("app", spec, append(objects, invalid)...)
	equal(t, "the exit code of a revision that fails", f.try("", "apply", "--wait", "-f", failing).Code, 1)
	s.shipFile("app", spec, append(objects, configMap("dropped", "1"))...)
	s.shipFile("app", spec, objects...)
	s.shipFile("staged", "", configMap("c", "completed"))
	const gated = "dependsOn: [app]\nrollout: {waves: [{name: gate, manual: true}], window: {from: '01:00', to: '02:00'}}"
	f.towline("apply -f " + s.file("staged", gated, configMap("c", "withheld")))
	f.towline("rollout pause staged")
	chart := fmt.Sprintf("{helm: {chart: %q}}", chartFolder(t, storedChart))
	f.towline("apply --wait -f " + distributionFile(t, "chart", "targets: {allClusters: true}\nnamespace: charted\nsources: ["+chart+"]"))
	s.recordTeamAndSync()
	s.recordFreezesAndRestart()
	s.ship("gone --wait", configMap("d", "1"))
	f.towline("delete distribution gone --wait")
	f.as(f.hub.Config).get("/clusters/site/version")
	f.link()
	s.goOffline()
	s.saveStored(dir)
}

// recordTeamAndSync adds a team with a distribution, a grant, and what a sync has applied.
func (s *site) recordTeamAndSync() {
	t := s.t
	team := s.newUser("shop --role editor --namespace teamed --secret password --ttl " + decade)
	team.apply("teamed --all-clusters -n teamed --wait", configMap("t", "1"))
	keys := writeTemp(t, "jwks.json", provider.New("https://ci.example.com").JWKS())
	s.towline("create grant deploy --role operator --issuer https://ci.example.com --claim sub=deploy --jwks-file " + keys)

	const cluster = "{apiVersion: towline.io/v1, kind: Cluster, metadata: {name: filed, labels: {env: dev}}, spec: {values: {tills: 2}}}"
	objects := writeTemp(t, "objects.yaml", configMap("s", "1"))
	synced := distributionFile(t, "synced", fmt.Sprintf("targets: {clusterNames: [filed]}\nsources: [{path: %q}]", objects))
	set, err := source.ReadSet(t.Context(), nil, []string{synced, writeTemp(t, "cluster.yaml", cluster)}, source.Options{})
	check(t, err)
	commit := strings.Repeat("b", 40)
	from := &towlinev1.Source{Revision: commit, Ancestors: []string{strings.Repeat("a", 40)}}
	_, err = s.api.ApplySet(t.Context(), &towlinev1.SetOptions{Sync: "fleet", Source: from}, set.Distributions, set.Clusters)
	check(t, err)
	_, err = s.api.Syncs.ReportSync(t.Context(), &towlinev1.ReportSyncRequest{
		Name: "fleet", Source: &towlinev1.SyncSource{Url: "https://git.example.com/fleet"},
		Revision: commit, AppliedRevision: commit, JustApplied: true, Distributions: []string{"synced"},
	})
	check(t, err)
}

// recordFreezesAndRestart adds a restart, a pin, a freeze that a delivery waits for, a cluster's windows, and a notifier.
func (s *site) recordFreezesAndRestart() {
	s.apply("pinned --cluster site -n pinned --wait", deployment("web", "web:1"))
	s.towline("rollout restart pinned --wait")
	s.towline("create freeze old --cluster site --distribution pinned --revision 2 --reason scanners")
	s.apply("pinned --cluster site -n pinned", deployment("web", "web:2"))
	s.towline("create freeze peak --cluster filed --reason trade")
	s.towline("set cluster filed --window 01:00-02:00 --window 23:00-24:00")

	// It has nothing to tell, since no cluster has this label.
	address := writeTemp(s.t, "hook.url", "https://hooks.invalid/stored")
	s.towline("create notifier ops --on ClusterOffline -l env=none --url-file " + address)
}

// saveStored writes what the site's hub and agent have stored, and the hub's answers, to a new folder.
func (s *site) saveStored(dir string) {
	t, f := s.t, s.fleet
	secrets, err := s.member.Client.CoreV1().Secrets(storedHome).List(t.Context(), metav1.ListOptions{LabelSelector: "towline.io/state"})
	check(t, err)
	check(t, os.Mkdir(dir, 0o750))
	for i, secret := range secrets.Items {
		secrets.Items[i].ObjectMeta = metav1.ObjectMeta{Name: secret.Name, Labels: secret.Labels, Annotations: secret.Annotations}
	}
	state, err := json.Marshal(secrets.Items)
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "agent.json"), state, 0o600))
	answers, err := json.MarshalIndent(f.answers(), "", " ")
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "answers.json"), answers, 0o600))
	command(t, "", nil, "cp", f.hub.Config, filepath.Join(f.hub.DataDir, "admin.yaml"))
	equal(t, "the hub's exit code", f.hub.Stop(), 0)
	check(t, f.hubCommand("backup", f.hub.DataDir, filepath.Join(dir, "backup.tar.gz")).Err())
	command(t, f.hub.DataDir, nil, "cp", "hub.db", "hub.key", "admin.yaml", dir)
}

// reopen gives a fleet's hub another data folder, and returns the fleet as that one's admin.
func (f *fleet) reopen(dir string, flags ...string) *fleet {
	config, err := client.LoadConfig(filepath.Join(dir, "admin.yaml"))
	check(f.t, err)
	config.Hub = f.hub.Address
	data, err := config.Marshal()
	check(f.t, err)
	f.hub.Kill()
	f.hub.Args = slices.Concat(f.hub.Args, []string{"--data-dir", dir, "--database="}, flags)
	check(f.t, f.hub.Resume(f.t.Context()))
	return f.as(writeTemp(f.t, "admin.yaml", string(data))).fleet
}

func TestWhatReleasesStoredOpensWhole(t *testing.T) {
	t.Parallel()
	stored := filepath.Join(root, "test/e2e/testdata/stored")
	if *record != "" {
		recordStored(t, filepath.Join(stored, *record))
	}
	releases, err := filepath.Glob(filepath.Join(stored, "*"))
	equal(t, fmt.Sprint("whether there is any: ", err), len(releases) > 0, true)
	for _, dir := range releases {
		t.Run(filepath.Base(dir), func(t *testing.T) { openStored(t, dir) })
	}
}

func openStored(t *testing.T, dir string) {
	var (
		answers map[string]any
		secrets []corev1.Secret
	)
	for name, into := range map[string]any{"answers.json": &answers, "agent.json": &secrets} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		check(t, err)
		check(t, json.Unmarshal(data, into))
	}
	answersAsBefore := func(f *fleet) {
		t.Helper()
		if paths := lost("", answers, f.answers()); len(paths) > 0 {
			t.Fatal(strings.Join(paths, "\n"))
		}
	}
	restored := t.TempDir()
	database := newDatabase(t)
	f := newFleet(t)
	check(t, f.hubCommand("restore", restored, "--database="+database, filepath.Join(dir, "backup.tar.gz")).Err())
	answersAsBefore(f.reopen(restored, "--database="+database))
	data := filepath.Join(t.TempDir(), "data")
	check(t, os.CopyFS(data, os.DirFS(dir)))
	f = f.reopen(data)
	answersAsBefore(f)

	// With no hub, the agent can make the objects only from what it has stored.
	s := &site{fleet: f, member: ownMember(t, 1), name: "site", home: storedHome, ns: storedApp}
	s.reinstall(f) // Its token is not needed.
	f.hub.Kill()
	for _, secret := range secrets {
		_, err := s.member.Client.CoreV1().Secrets(storedHome).Create(t.Context(), &secret, metav1.CreateOptions{})
		check(t, err)
	}
	s.agent = s.startAgent("--lease-duration=3s")
	s.becomes("configmap/a", ".data.value", "site has 4")
	s.becomes("configmap/b", ".data.value", "patched")
	s.becomes("configmap/c", ".data.value", "completed")
	s.becomes("secret/db", ".data.password", base64.StdEncoding.EncodeToString([]byte("stored")))

	f.resume()
	f.awaitCondition("site", condition.Synced, condition.True)
	f.towline("wait distribution app")
	equal(t, "the assignments that the agent lacked", metric(t, f.hub.Ops, "towline_assignments_sent_total"), 0)
	f.towline("delete distribution staged --wait")
	f.towline("rollout undo app")
	s.becomes("configmap/dropped", ".data.value", "1")
	equal(t, "the ConfigMaps", s.configMaps(), "a=site has 4 b=patched dropped=1")
}
