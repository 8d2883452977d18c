package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// confinedFleet has the clusters north and hidden, and users who are confined to the first.
func confinedFleet(t *testing.T) (f *fleet, editor, viewer *user) {
	f = newFleet(t)
	for _, name := range []string{"north", "hidden"} {
		f.connect(f.simulate(name))
		f.towline("label cluster " + name + " region=" + name)
	}
	return f, f.newUser("eve --role editor --cluster-selector region=north"), f.newUser("vic --role viewer --cluster-selector region=north")
}

func TestAConfinedUserCannotTellThatOtherClustersExist(t *testing.T) {
	t.Parallel()
	f, eve, vic := confinedFleet(t)
	var watches []*session
	for _, kind := range []string{"clusters", "distributions", "deliveries", "events"} {
		watches = append(watches, begin(t, vic.hub.CLI(t.Context(), "get", kind, "-w", "-o", "json")))
	}
	f.apply("hidden-app --all-clusters --wait", configMap("a", "1"))
	contains(t, eve.apply("app --all-clusters --wait", configMap("b", "1")).Stderr, "for 1 cluster")
	f.towline("label cluster hidden x=y")

	for _, command := range []string{"get clusters", "get distributions", "get deliveries", "get events", "kubeconfig", "describe cluster north", "describe distribution app"} {
		if strings.HasPrefix(command, "get") {
			command += " -o json"
		}
		if out := vic.towline(command).Stdout; strings.Contains(out, "hidden") || !strings.Contains(out, "north") {
			t.Errorf("towline %s:\n%s", command, out)
		}
	}
	// Whatever is asked about the hidden cluster is answered as for one that is not there.
	for _, command := range []string{
		"get cluster %s", "describe cluster %s", "get nodes --cluster %s", "get deliveries --cluster %s", "get events --cluster %s", "kubeconfig %s", "forward %s db",
		"get objects --distribution app --cluster %s", "get objects --distribution %s-app --cluster north", "get clusters -l region=%s", "wait cluster %s --timeout 1s",
		"get distribution %s-app", "get revisions --distribution %s-app", "get events --distribution %s-app", "delete distribution %s-app",
		"apply new -f - --dry-run --cluster %s", "apply new -f - --dry-run --cluster-selector region=%s",
	} {
		ask := func(name string) string {
			return strings.ReplaceAll(fmt.Sprint(eve.try(configMap("c", "1"), strings.Fields(fmt.Sprintf(command, name))...)), name, "NAME")
		}
		equal(t, "the answer to "+command, ask("hidden"), ask("absent"))
	}
	hidden, absent := vic.get("/clusters/hidden/version"), vic.get("/clusters/absent/version")
	equal(t, "the tunnel's answer", strings.ReplaceAll(fmt.Sprint(hidden), "hidden", "absent"), fmt.Sprint(absent))
	equal(t, "the answer from their own cluster", vic.get("/clusters/north/version").body, "id-north")

	f.towline("label cluster north the=last")
	eve.apply("last --all-clusters", configMap("c", "1"))
	for _, watch := range watches {
		for line := ""; !strings.Contains(line, `last"`); {
			if line = watch.await(""); strings.Contains(line, "hidden") || line == "" {
				t.Fatalf("%s printed %q", watch.cmd.Args[1:], line)
			}
		}
	}
}

func TestADistributionKeepsItsCreatorsScope(t *testing.T) {
	t.Parallel()
	f, eve, _ := confinedFleet(t)
	eve.apply("app --all-clusters --wait", configMap("a", "1"))
	contains(t, f.apply("app --all-clusters --wait", configMap("a", "2")).Stderr, "confined to region=north", "does not go to hidden")
	equal(t, "the deliveries", f.towline("get deliveries -o name").Stdout, "app/north\n")

	f.apply("global --cluster north", configMap("b", "1"))
	eve.refuses(configMap("b", "2"), "apply global -f - --cluster north", "is taken")
	narrower, wider := f.newUser("nat --role editor --cluster-selector region=north,!legacy"), f.newUser("wes --role editor --cluster-selector region")
	narrower.refuses("", "get distribution app", "there is no distribution")
	equal(t, "what a wider scope lists", wider.towline("get distributions -o name").Stdout, "app\n")

	f.towline("set user eve --all-clusters")
	contains(t, eve.apply("app --all-clusters", configMap("a", "3")).Stderr, "for 1 cluster")
	f.refuses("", "label cluster north region=south", "take app off")
	f.towline("label cluster hidden region=north")
	f.awaitDelivery("app", "hidden", healthy, "")
	wider.towline("delete distribution app --wait")

	for flags, want := range map[string]string{
		"--role admin --cluster-selector a=b": "an admin cannot", "--role viewer --group admins": "goes with a role", "--role viewer --group system:masters": "not a valid group",
		"--role viewer --cluster-selector=": "is empty", "--role viewer --cluster-selector (": "not valid",
	} {
		f.refuses("", "create user new "+flags, want)
	}
	f.refuses("", "set user admin --role viewer", "last admin")
	f.refuses("", "set user wes --role admin", "an admin cannot")
}
