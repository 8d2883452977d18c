package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/test/bed"
)

// hubCommand runs `towline-hub VERB --data-dir DIR ARGS`.
func (f *fleet) hubCommand(verb, dir string, args ...string) bed.Result {
	args = append([]string{verb, "--data-dir", dir, "--database=" + f.database}, args...)
	return bed.Run(testBed.Command(f.t.Context(), "towline-hub", args...), "")
}

func (f *fleet) backUp() string {
	f.t.Helper()
	file := filepath.Join(f.t.TempDir(), "backup")
	check(f.t, f.hubCommand("backup", f.hub.DataDir, file).Err())
	return file
}

// restore loses the hub with its data folder, and starts one from a backup.
func (f *fleet) restore(file string) bed.Result {
	f.t.Helper()
	f.hub.Kill()
	check(f.t, os.RemoveAll(f.hub.DataDir))
	if f.database != "" {
		f.moveTo(newDatabase(f.t))
	}
	result := f.hubCommand("restore", f.hub.DataDir, file)
	check(f.t, result.Err())
	f.resume()
	return result
}

// moveTo gives the hub another database from its next start on.
func (f *fleet) moveTo(database string) {
	f.database = database
	f.hub.Args = append(f.hub.Args, "--database="+database)
}

func TestARestoreChangesNoWorkload(t *testing.T) {
	t.Parallel()
	t.Run("SQLite", func(t *testing.T) { testRestore(t, newSite(t)) })
	t.Run("PostgreSQL", func(t *testing.T) {
		long(t)
		testRestore(t, newPostgresFleet(t).join(shared(t), "site"))
	})
}

func testRestore(t *testing.T, s *site) {
	for _, name := range []string{"a", "c", "same", "withdrawn"} {
		s.ship(name+" --wait", configMap(name, "1"))
	}
	s.createUser("gone --role editor --group ops")
	token := s.token("")
	// The backup has a removal and a delivery that are still on their way. Both are called off later.
	s.goOffline()
	s.apply("withdrawn --cluster elsewhere --max-removals 1 -n "+s.ns, configMap("withdrawn", "1"))
	s.ship("regretted", configMap("regretted", "1"))
	file := s.backUp()
	s.ship("withdrawn", configMap("withdrawn", "1"))
	s.towline("delete distribution regretted")
	s.restore(file)
	s.comeBack()
	for _, name := range []string{"withdrawn", "regretted"} {
		s.awaitDelivery(name, s.name, held, "backup")
	}
	s.ship("withdrawn --wait", configMap("withdrawn", "1"))
	s.towline("delete distribution regretted --wait")

	file = s.backUp()
	s.ship("a --wait", configMap("a", "2"))
	s.ship("b --wait", configMap("b", "1"))
	s.towline("delete distribution c --wait")
	s.towline("delete user gone")
	before := s.writes()
	equal(t, "what the restore lists", s.restore(file).Stdout, "user admin (admin)\nuser gone (editor, in ops)\ncluster site\n")
	for range 2 {
		for _, name := range []string{"a", "b", "c"} {
			s.awaitDelivery(name, s.name, held, "apply or delete")
		}
		s.towline("wait distribution same")
		s.towline("label cluster site round=" + unique("r"))
		s.goOffline()
		s.comeBack()
	}
	equal(t, "the writes since", fmt.Sprint(s.writes()[len(before):]), "[]")
	contains(t, s.try(configMap("a", "1"), strings.Fields("diff a -f -"+s.here())...).Stdout, "overrules what is Held")
	s.refuses("", "delete token "+token, "there is no token")

	s.ship("a --wait", configMap("a", "1"))
	s.towline("delete distribution b --wait")
	s.ship("c --wait", configMap("c", "1"))
	equal(t, "the ConfigMaps", s.configMaps(), "a=1 c=1 same=1 withdrawn=1")
}

func TestARestoreLeavesAClusterSuspended(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", configMap("a", "1"))
	file := s.backUp()
	s.towline("set cluster site --mode suspended")
	s.becomes("secret/towline-settings -n "+s.home, ".kind", "Secret")
	s.change("kubectl-edit", "configmap/a", `{"data": {"value": "fixed"}}`)
	s.restore(file)
	s.awaitCluster("site", "been suspended", isSuspended)
	s.awaitDelivery("app", s.name, drifted, "the cluster's mode")
}

// What else is refused, and that nothing is lost then, is tested in internal/hub/datadir.
func TestBackupAndRestoreSayWhatTheyRefuseAndWhatTheyMove(t *testing.T) {
	t.Parallel()
	needsSQLite(t)
	f := newFleet(t)
	f.towline("create cluster before")
	file, dir := f.backUp(), f.hub.DataDir
	f.towline("create cluster after")
	refused := func(result bed.Result, want string) {
		t.Helper()
		equal(t, "the exit code", result.Code, 1)
		contains(t, result.Stderr, want)
	}
	otherKey := filepath.Join(newFleet(t).hub.DataDir, "hub.key")
	refused(f.hubCommand("backup", dir, file, "--key-file", otherKey), "does not open this database")
	refused(f.hubCommand("restore", dir, file), "another hub is running")

	f.hub.Kill()
	contains(t, f.hubCommand("restore", dir, file).Stderr, "is now in "+dir)
	f.resume()
	equal(t, "the clusters", f.towline("get clusters -o name").Stdout, "before\n")
}

func TestARestoreLeavesAnEmptyClusterSuspended(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	file := s.backUp()
	s.towline("set cluster site --mode suspended")
	s.becomes("secret/towline-settings -n "+s.home, ".kind", "Secret")
	s.restore(file)
	s.awaitCluster(s.name, "suspended", isSuspended)
}

func isSuspended(c *towlinev1.Cluster) bool {
	return c.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED
}
