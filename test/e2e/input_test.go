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

func TestBadCommandsChangeNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.towline("create cluster a --label env=prod")
	f.apply("app --all-clusters -n shop", configMap("a", "1"))
	token := f.token("--cluster b")
	state := func() string {
		return f.towline("get clusters -o json").Stdout + f.towline("get distributions -o json").Stdout + f.towline("get tokens -o json").Stdout
	}
	before, events := state(), f.events("")

	good := configMap("a", "2")
	for _, c := range []struct{ stdin, command, cause, next string }{
		{good + "\n---\nkind: ConfigMap\n  name: x\n", "apply app -f - --all-clusters", "stdin, document 2 (line 3)", "near line 4"},
		{documents(good, good), "apply app -f - --all-clusters", "there twice: in stdin, document 1", "remove one"},
		{"{apiVersion: v1, kind: ConfigMap}", "apply app -f - --all-clusters", "no metadata.name", "give it one"},
		{strings.Repeat("#", 33<<20), "apply app -f - --all-clusters", "over the limit of 32 MiB", "split them"},
		{"", "apply app -f nowhere.yaml --all-clusters", "nowhere.yaml does not exist", "check the path"},
		{good, "apply My_App -f - --all-clusters", "not a valid distribution name", "lower-case"},
		{good, "apply app -f - --all-clusters -n Shop", "not a valid namespace", "lower-case"},
		{good, "apply app -f - --cluster-selector env=(", `the selector "env=(" is not valid`, "write it as"},
		{good, "apply app -f - --all-clusters --cluster a", "exactly one of", "selector"},
		{good, "apply app -f -", "say where it goes", "--all-clusters"},
		{good, "apply -f - --all-clusters", "need a name", "towline apply NAME"},
		{"{apiVersion: towline.io/v1, kind: Distribution, spec: {target: {}}}", "apply -f -", `unknown field "spec.target"`, "--help"},
		{good, "apply app -f - --all-clusters", "would be deleted there", "give -n shop"},
		{good, "apply -f - --wait healthy", "--wait=healthy", "--help"},
		{"", "join c --token " + token, "is for the cluster b", "use that name"},
		{"", "join typo --replace", `no cluster "typo"`, "towline get clusters"},
		{"", "join a --label env=test", "has the label env=prod", "towline label cluster a env=test"},
		{"", "join " + token, "not a valid cluster name", "lower-case"},
		{"", "get token " + token, "there is no token", "towline get tokens"},
		{"", "join Shop_1", "not a valid cluster name", "lower-case"},
		{"", "join b --hub hub.example.com", "not a hub's address", "HOST:PORT"},
		{"", "join b --image=a;b", "not an image reference", "write it as"},
		{"", "join b --token tlj_nonsense", "malformed", "copy all of it"},
		{"", "create token --ttl 0s", "more than zero", "ten years"},
		{"", "create token --label a=b=c", "not a valid value", "use at most"},
		{"", "create cluster a", "exists already", "towline label"},
		{"", "create user ann", "role must be", "viewer"},
		{"", "label cluster a bad!=1", "not a valid label key", "use at most"},
		{"", "label cluster b x=1", `no cluster "b"`, "towline get clusters"},
		{"", "label cluster -l env=none x=1", "no cluster matches", "towline get clusters"},
		{"", "set cluster a --time-zone Mars/Olympus", "not a known time zone", "Europe/Oslo"},
		{"", "set cluster a --mode pending", "use one of", "suspended"},
		{"", "get clusters -l a=(", "not valid", "write it as"},
		{"", "get pods", `"pods" is not one of`, "clusters"},
		{"", "delete distribution nothing", "no distribution", "towline get distributions"},
		{"", "wait cluster b --timeout 1s", "no cluster b has joined", "check the name"},
		{"", "get clusters --config nowhere.yaml", "no configuration at nowhere.yaml", "admin.yaml"},
	} {
		if message := f.refuses(c.stdin, c.command, c.cause, c.next); forbidden.MatchString(message) {
			t.Errorf("towline %s says: %s", c.command, message)
		}
	}
	equal(t, "the hub's state", state(), before)
	equal(t, "the number of events", f.events(""), events)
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

func TestBadTokensEnrolNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	spent, deleted := f.token(""), f.token("")
	f.connect(sim.New("first", f.hub.Address, spent))
	f.towline("delete token " + strings.Split(deleted, "_")[1])
	s := f.install(shared(t), "site")

	for token, wants := range map[string][]string{
		spent:                      {"has been used already", "make a new one"},
		deleted:                    {"does not know this join token", "make a new one"},
		f.token("--ttl 1ms"):       {"expired at", "make a new one"},
		f.token("--cluster other"): {"is for the cluster other, not for site", "make another token"},
		spent[:40]:                 {"malformed", "copy all of it"},
	} {
		agent := s.startAgent("--token", token, "--replica-id", "only")
		logs(t, agent.Process, "towline-agent: ")
		equal(t, "the exit code", agent.Wait(), 1)
		contains(t, agent.Log(), wants...)
	}
	// A wrong CA may be a captive portal's, so the agent keeps trying.
	agent := s.startAgent("--token", newFleet(t).token(""), "--replica-id", "only")
	logs(t, agent.Process, "does not have the CA that the join token names; check --hub")
	equal(t, "the clusters", f.towline("get clusters -o name").Stdout, "first\n")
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

	for _, c := range []struct {
		flags       []string
		cause, next string
	}{
		{[]string{"--data-dir", fresh, "--grpc-listen", f.hub.Address}, f.hub.Address + " is already in use", "--grpc-listen"},
		{[]string{"--data-dir", fresh, "--ops-listen", f.hub.Ops}, f.hub.Ops + " is already in use", "--ops-listen"},
		{[]string{"--data-dir", fresh, "--advertise", "hub.example.com:7443"}, "not a host name", "--grpc-advertise"},
		{[]string{"--data-dir", filepath.Join(file, "data")}, "cannot write to the data folder", "give --data-dir"},
		{[]string{"--data-dir", f.hub.DataDir}, "another hub is running", "stop it"},
		{[]string{"--data-dir", stopped.hub.DataDir, "--key-file", filepath.Join(f.hub.DataDir, "hub.key")}, "does not open this database", "put back"},
		{[]string{"--data-dir", stopped.hub.DataDir, "--key-file", filepath.Join(scratch, "lost.key")}, "cannot read the key file", "put back"},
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
