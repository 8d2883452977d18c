package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/test/bed"
)

// hubCommand runs `towline-hub VERB --data-dir DIR ARGS`.
func (f *fleet) hubCommand(verb, dir string, args ...string) bed.Result {
	return bed.Run(testBed.Command(f.t.Context(), "towline-hub", append([]string{verb, "--data-dir", dir, "--database=" + f.database}, args...)...), "")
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
	f.database, f.hub.Args = database, append(f.hub.Args, "--database="+database)
}

func TestARestoreChangesNoWorkload(t *testing.T) {
	t.Parallel()
	t.Run("SQLite", func(t *testing.T) { testRestore(t, newSite(t)) })
	t.Run("PostgreSQL", func(t *testing.T) {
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

func TestARestoreThawsNoCluster(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", configMap("a", "1"))
	file := s.backUp()
	s.towline("set cluster site --mode suspended")
	s.becomes("secret/towline-settings -n "+s.home, ".kind", "Secret")
	s.change("kubectl-edit", "configmap/a", `{"data": {"value": "fixed"}}`)
	s.restore(file)
	s.awaitCluster("site", "been suspended", func(c *towlinev1.Cluster) bool { return c.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED })
	s.awaitDelivery("app", s.name, drifted, "the cluster's mode")
}

func TestABadBackupOrRestoreLosesNothing(t *testing.T) {
	t.Parallel()
	needsSQLite(t)
	f, other := newFleet(t), newFleet(t)
	f.towline("create cluster before")
	file := f.backUp()
	f.towline("create cluster after")
	good, err := os.ReadFile(file)
	check(t, err)
	info, err := os.Stat(file)
	check(t, err)
	equal(t, "the backup's mode", info.Mode().Perm(), 0o600)
	refused := func(result bed.Result, want string) {
		t.Helper()
		equal(t, "the exit code", result.Code, 1)
		contains(t, result.Stderr, want)
	}
	dir, otherKey := f.hub.DataDir, filepath.Join(other.hub.DataDir, "hub.key")
	refused(f.hubCommand("backup", dir, filepath.Join(dir, "hub.db")), "the hub's own files")
	refused(f.hubCommand("backup", dir, file, "--key-file", otherKey), "does not open this database")
	refused(f.hubCommand("backup", t.TempDir(), file), "the folder that the hub serves from")
	refused(f.hubCommand("restore", dir, file), "another hub is running")
	f.hub.Kill()
	flipped := slices.Clone(good)
	flipped[len(flipped)-6] ^= 1
	for content, want := range map[string]string{"": "not a backup", "hello, this is text": "not a backup", string(good[:len(good)/2]): "cut short", string(flipped): "damaged"} {
		refused(f.hubCommand("restore", dir, writeTemp(t, "bad", content)), want)
	}
	refused(f.hubCommand("restore", dir, file, "--key-file", otherKey), "not the backup's key")
	f.resume()
	equal(t, "the clusters", f.towline("get clusters -o name").Stdout, "after\nbefore\n")

	f.hub.Kill()
	contains(t, f.hubCommand("restore", dir, file).Stderr, "is now in "+dir)
	f.resume()
	equal(t, "the clusters", f.towline("get clusters -o name").Stdout, "before\n")
	aside, err := filepath.Glob(filepath.Join(dir, "replaced-*"))
	check(t, err)
	check(t, f.hubCommand("backup", aside[0], file).Err())
	contains(t, f.restore(file).Stdout, "cluster after")
}

func TestARestoreRepeatsNoPurgeAndNoDeletion(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("a --wait", configMap("a", "1"))
	s.ship("b --wait", configMap("b", "1"))
	s.goOffline()
	s.towline("delete distribution b")
	s.refuses("", "delete cluster site --purge --timeout 1s", "site")
	file := s.backUp()
	s.towline("set cluster site --mode active")
	s.towline("delete distribution b --force")
	s.ship("b", configMap("b", "2"))
	s.comeBack()
	s.ship("c --wait", configMap("c", "1"))
	s.towline("wait distribution b")

	s.restore(file)
	for _, name := range []string{"a", "b", "c"} {
		s.awaitDelivery(name, s.name, held, "")
	}
	equal(t, "the number of purges that were called off", s.events("PurgeCalledOff"), 1)
	s.towline("set cluster site --mode active")
	s.ship("b --wait", configMap("b", "3"))
	equal(t, "the objects", s.configMaps(), "a=1 b=3 c=1")
}

func TestARestoreThawsNoClusterThatHadNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	file := s.backUp()
	s.towline("set cluster site --mode suspended")
	s.becomes("secret/towline-settings -n "+s.home, ".kind", "Secret")
	s.restore(file)
	s.awaitCluster(s.name, "suspended", func(c *towlinev1.Cluster) bool { return c.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED })
}
