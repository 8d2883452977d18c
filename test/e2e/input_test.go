package e2e

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/bed/sim"
)

// badCommand is a command that must fail, with its cause and what to do next in its message.
type badCommand struct{ stdin, command, cause, next string }

// fleetToKeep has the cluster a, the distribution app, and a join token for the cluster b.
func fleetToKeep(t *testing.T) (f *fleet, token string) {
	f = newFleet(t)
	f.towline("create cluster a --label env=prod")
	f.apply("app --all-clusters -n shop", configMap("a", "1"))
	return f, f.token("--cluster b")
}

// refusesAll runs some bad commands, and checks that none quotes a token or changes anything.
func (f *fleet) refusesAll(commands []badCommand) {
	f.t.Helper()
	state := func() (all string) {
		for _, kind := range []string{"clusters", "distributions", "tokens"} {
			all += f.towline("get " + kind + " -o json").Stdout
		}
		return all
	}
	before, events := state(), f.events("")
	for _, c := range commands {
		if message := f.refuses(c.stdin, c.command, c.cause, c.next); forbidden.MatchString(message) {
			f.t.Errorf("towline %s says: %s", c.command, message)
		}
	}
	equal(f.t, "the hub's state", state(), before)
	equal(f.t, "the number of events", f.events(""), events)
}

func TestBadCommandsChangeNothing(t *testing.T) {
	t.Parallel()
	f, token := fleetToKeep(t)
	good := configMap("a", "2")
	f.refusesAll([]badCommand{
		{good + "\n---\nkind: ConfigMap\n  name: x\n", "apply app -f - --all-clusters", "stdin, document 2 (line 3)", "near line 4"},
		{documents(good, good), "apply app -f - --all-clusters", "there twice: in stdin, document 1", "remove one"},
		{strings.Repeat("#", 33<<20), "apply app -f - --all-clusters", "over the limit of 32 MiB", "split them"},
		{"", "apply app -f nowhere.yaml --all-clusters", "nowhere.yaml does not exist", "check the path"},
		{good, "apply app -f -", "say where it goes", "--all-clusters"},
		{good, "apply -f - --all-clusters", "need a name", "towline apply NAME"},
		{"{apiVersion: towline.io/v1, kind: Distribution, spec: {target: {}}}", "apply -f -", `unknown field "spec.target"`, "--help"},
		{good, "apply -f - --wait healthy", "--wait=healthy", "--help"},
		{"", "get token " + token, "there is no token", "towline get tokens"},
		{"", "create cluster a", "exists already", "towline label"},
		{"", "label cluster -l env=none x=1", "no cluster matches", "towline get clusters"},
		{"", "set cluster a --mode pending", "use one of", "suspended"},
		{"", "get pods", `"pods" is not one of`, "clusters"},
		{"", "wait cluster b --timeout 1s", "no cluster b has joined", "check the name"},
		{"", "get clusters --config nowhere.yaml", "no configuration at nowhere.yaml", "admin.yaml"},
	})
}

// The hub's packages test these rules. This is about each flag's way there, and each message's way back.
func TestTheCommandShowsEachOfTheHubsRefusals(t *testing.T) {
	long(t)
	t.Parallel()
	f, token := fleetToKeep(t)
	good := configMap("a", "2")
	f.refusesAll([]badCommand{
		{"{apiVersion: v1, kind: ConfigMap}", "apply app -f - --all-clusters", "no metadata.name", "give it one"},
		{good, "apply My_App -f - --all-clusters", "not a valid distribution name", "lower-case"},
		{good, "apply app -f - --all-clusters -n Shop", "not a valid namespace", "lower-case"},
		{good, "apply app -f - --cluster-selector env=(", `the selector "env=(" is not valid`, "write it as"},
		{good, "apply app -f - --all-clusters --cluster a", "exactly one of", "selector"},
		{good, "apply app -f - --all-clusters", "would be deleted there", "give -n shop"},
		{"", "join c --token " + token, "is for the cluster b", "use that name"},
		{"", "join typo --replace", `no cluster "typo"`, "towline get clusters"},
		{"", "join a --label env=test", "has the label env=prod", "towline label cluster a env=test"},
		{"", "join " + token, "not a valid cluster name", "lower-case"},
		{"", "join Shop_1", "not a valid cluster name", "lower-case"},
		{"", "join b --hub hub.example.com", "not a hub's address", "HOST:PORT"},
		{"", "join b --image=a;b", "not an image reference", "write it as"},
		{"", "join b --token tlj_nonsense", "malformed", "copy all of it"},
		{"", "create token --ttl 0s", "more than zero", "ten years"},
		{"", "create token --label a=b=c", "not a valid value", "use at most"},
		{"", "create user ann", "role must be", "viewer"},
		{"", "label cluster a bad!=1", "not a valid label key", "use at most"},
		{"", "label cluster b x=1", `no cluster "b"`, "towline get clusters"},
		{"", "set cluster a --time-zone Mars/Olympus", "not a known time zone", "Europe/Oslo"},
		{"", "get clusters -l a=(", "not valid", "write it as"},
		{"", "delete distribution nothing", "no distribution", "towline get distributions"},
	})
}

func TestTheCLIChecksTheHub(t *testing.T) {
	t.Parallel()
	f, other := newFleet(t), newFleet(t)
	for address, wants := range map[string][]string{
		other.hub.Address: {"does not have the CA", "use a configuration from that hub"},
		bed.FreeAddress(): {"cannot reach the hub", "check that it is running"},
	} {
		config, err := client.LoadConfig(f.hub.Config)
		check(t, err)
		config.Hub = address
		data, err := config.Marshal()
		check(t, err)
		path := filepath.Join(t.TempDir(), "config.yaml")
		check(t, os.WriteFile(path, data, 0o600))
		f.refuses("", "get clusters --config "+path, wants...)
	}
}

// exitsOver starts an agent with a join token, which must make it exit with all of wants in its log.
func (s *site) exitsOver(token string, wants ...string) {
	s.t.Helper()
	agent := s.startAgent("--token", token, "--replica-id", "only")
	logs(s.t, agent.Process, "towline-agent: ")
	equal(s.t, "the exit code", agent.Wait(), 1)
	contains(s.t, agent.Log(), wants...)
}

func TestAnAgentExitsOverASpentTokenButNotOverAWrongCA(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	spent := f.token("")
	f.connect(sim.New("first", f.hub.Address, spent))
	s := f.install(shared(t), "site")
	s.exitsOver(spent, "has been used already", "make a new one")

	// A wrong CA may be a captive portal's, so the agent keeps trying.
	agent := s.startAgent("--token", newFleet(t).token(""), "--replica-id", "only")
	logs(t, agent.Process, "does not have the CA that the join token names; check --hub")
	equal(t, "the clusters", f.towline("get clusters -o name").Stdout, "first\n")
}

func TestAnAgentExitsOverEveryOtherBadToken(t *testing.T) {
	long(t)
	t.Parallel()
	f := newFleet(t)
	deleted := f.token("")
	f.towline("delete token " + strings.Split(deleted, "_")[1])
	s := f.install(shared(t), "site")

	s.exitsOver(deleted, "does not know this join token", "make a new one")
	s.exitsOver(f.token("--ttl 1ms"), "expired at", "make a new one")
	s.exitsOver(f.token("--cluster other"), "is for the cluster other, not for site", "make another token")
	s.exitsOver(deleted[:40], "malformed", "copy all of it")
	equal(t, "the clusters", f.towline("get clusters -o name").Stdout, "")
}

func TestAHubThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	needsSQLite(t)
	f, stopped := newFleet(t), newFleet(t)
	stopped.hub.Stop()
	scratch := t.TempDir()
	fresh, file := filepath.Join(scratch, "data"), filepath.Join(scratch, "file")
	check(t, os.WriteFile(file, nil, 0o600))
	stored := func() string {
		data, err := os.ReadFile(filepath.Join(stopped.hub.DataDir, "hub.db"))
		check(t, err)
		return string(data)
	}
	before := stored()
	otherKey, lostKey := filepath.Join(f.hub.DataDir, "hub.key"), filepath.Join(scratch, "lost.key")

	for _, c := range []struct {
		flags       []string
		cause, next string
	}{
		{[]string{"--data-dir", fresh, "--grpc-listen", f.hub.Address}, f.hub.Address + " is already in use", "--grpc-listen"},
		{[]string{"--data-dir", fresh, "--ops-listen", f.hub.Ops}, f.hub.Ops + " is already in use", "--ops-listen"},
		{[]string{"--data-dir", fresh, "--advertise", "hub.example.com:7443"}, "not a host name", "--grpc-advertise"},
		{[]string{"--data-dir", filepath.Join(file, "data")}, "cannot write to the data folder", "give --data-dir"},
		{[]string{"--data-dir", f.hub.DataDir}, "another hub is running", "stop it"},
		{[]string{"--data-dir", stopped.hub.DataDir, "--key-file", otherKey}, "does not open this database", "put back"},
		{[]string{"--data-dir", stopped.hub.DataDir, "--key-file", lostKey}, "cannot read the key file", "put back"},
		{nil, "--data-dir is required", "name the folder"},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		args := slices.Concat(strings.Fields("serve --grpc-listen 127.0.0.1:0 --https-listen 127.0.0.1:0 --ops-listen 127.0.0.1:0"), c.flags)
		result := bed.Run(testBed.Command(ctx, "towline-hub", args...), "")
		cancel()
		equal(t, "the exit code", result.Code, 1)
		contains(t, result.Stderr, c.cause, c.next)
	}
	left, err := filepath.Glob(filepath.Join(scratch, "*"))
	check(t, err)
	equal(t, "the files", strings.Join(left, " "), file)
	equal(t, "whether the database is as it was", stored() == before, true)
	f.towline("get clusters")
}
