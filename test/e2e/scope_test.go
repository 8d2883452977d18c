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
	editor = f.newUser("eve --role editor --cluster-selector region=north")
	viewer = f.newUser("vic --role viewer --cluster-selector region=north")
	return f, editor, viewer
}

func TestAConfinedUserCannotTellThatOtherClustersExist(t *testing.T) {
	t.Parallel()
	f, eve, vic := confinedFleet(t)
	watch := begin(t, vic.hub.CLI(t.Context(), "get", "deliveries", "-w", "-o", "json"))
	f.apply("hidden-app --all-clusters --wait", configMap("a", "1"))
	contains(t, eve.apply("app --all-clusters --wait", configMap("b", "1")).Stderr, "for 1 cluster")

	for _, command := range []string{"get clusters -o json", "kubeconfig", "describe cluster north", "describe distribution app"} {
		if out := vic.towline(command).Stdout; strings.Contains(out, "hidden") || !strings.Contains(out, "north") {
			t.Errorf("towline %s:\n%s", command, out)
		}
	}
	// These commands make more of the hub's answers than to print them.
	for _, command := range []string{"describe cluster %s", "kubeconfig %s", "forward %s db", "wait cluster %s --timeout 1s"} {
		ask := func(name string) string {
			result := eve.try("", strings.Fields(fmt.Sprintf(command, name))...)
			return strings.ReplaceAll(fmt.Sprint(result), name, "NAME")
		}
		equal(t, "the answer to "+command, ask("hidden"), ask("absent"))
	}
	equal(t, "the answer from their own cluster", vic.get("/clusters/north/version").body, "id-north")

	eve.apply("last --all-clusters", configMap("c", "1"))
	for line := ""; !strings.Contains(line, `last"`); {
		line = watch.await("")
		if line == "" || strings.Contains(line, "hidden") {
			t.Fatalf("the watch printed %q", line)
		}
	}
}

func TestOnlyAllClustersLiftsAUsersScope(t *testing.T) {
	t.Parallel()
	f, eve, _ := confinedFleet(t)
	f.refuses("", "create user new --role viewer --cluster-selector=", "is empty")
	equal(t, "eve's clusters", eve.towline("get clusters -o name").Stdout, "north\n")
	f.towline("set user eve --all-clusters")
	equal(t, "eve's clusters", eve.towline("get clusters -o name").Stdout, "hidden\nnorth\n")
}
