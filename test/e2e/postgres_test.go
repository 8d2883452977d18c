package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/test/bed"
)

// newPostgresFleet is a hub of one replica, with the key in its data folder.
func newPostgresFleet(t *testing.T, flags ...string) *fleet {
	t.Helper()
	database := newDatabase(t)
	hub, err := testBed.StartHub(t.Context(), slices.Concat(hubFlags, []string{"--database", database}, flags)...)
	check(t, err)
	return fleetOf(t, hub, database)
}

// ownPostgres is for a test that stops the server. It returns the URL of a database there.
func ownPostgres(t *testing.T) (*bed.Postgres, string) {
	t.Helper()
	server, err := testBed.StartPostgres(t.Context())
	check(t, err)
	t.Cleanup(server.Kill)
	database, err := server.NewDatabase(t.Context())
	check(t, err)
	return server, database
}

func refusedWith(t *testing.T, result bed.Result, wants ...string) {
	t.Helper()
	equal(t, "the exit code after "+result.Stderr, result.Code, 1)
	contains(t, result.Stderr, wants...)
}

// serveOnce runs a hub that must fail to start.
func (f *fleet) serveOnce(dir string, flags ...string) bed.Result {
	return f.hubCommand("serve", dir, append(flags, "--grpc-listen=127.0.0.1:0", "--https-listen=127.0.0.1:0", "--ops-listen=127.0.0.1:0")...)
}

func TestAHubGrowsFromSQLiteToPostgreSQLAndBack(t *testing.T) {
	t.Parallel()
	needsSQLite(t)
	f := newFleet(t)
	cluster := f.simulate("a")
	f.connect(cluster)
	f.towline("set cluster a --value tills=3 --secret db=@" + writeTemp(t, "secret", "hunter2"))
	f.apply("app --all-clusters --wait", configMap("a", "1"))
	f.apply("app --all-clusters --wait", configMap("a", "2"))
	f.createUser("ann --role editor")
	state := func() string {
		f.towline("wait distribution app")
		return f.towline("get distributions -o json").Stdout + f.towline("get revisions --distribution app -o json").Stdout +
			f.towline("get users -o json").Stdout + f.towline("get nodes --cluster a -o json").Stdout + f.towline("render app --cluster a").Stdout
	}
	before := state()
	postgres := newDatabase(t)

	for _, database := range []string{postgres, ""} {
		equal(t, "the hub's exit code", f.hub.Stop(), 0)
		file := f.backUp()
		f.moveTo(database)
		if database != "" {
			refusedWith(t, f.serveOnce(f.hub.DataDir), "has a hub on SQLite", "towline-hub restore --database")
		}
		contains(t, f.hubCommand("restore", f.hub.DataDir, file).Stdout, "user ann", "cluster a")
		if database != "" {
			refusedWith(t, f.hubCommand("restore", f.hub.DataDir, file), "holds a hub already", "nothing was changed")
			refusedWith(t, f.serveOnce(f.hub.DataDir, "--database="), "a hub on PostgreSQL; give --database")
		}
		f.resume()
		equal(t, "the hub's state", state(), before)
	}
	equal(t, "the number of assignments", cluster.Assignments(), 2)
	equal(t, "the number of Disconnected events", f.events("Disconnected"), 0)
}

func TestADatabaseThatIsNotThisHubsIsLeftUntouched(t *testing.T) {
	t.Parallel()
	f := newPostgresFleet(t)
	keyFile := filepath.Join(f.hub.DataDir, "hub.key")
	refusedWith(t, f.hubCommand("restore", t.TempDir(), "--in-place", "--key-file", keyFile), "stop every replica")
	equal(t, "the hub's exit code", f.hub.Stop(), 0)
	// Every write of a hub's locks this row and changes it, and a migration adds to the other table.
	marks := func() (marks string) {
		const query = `SELECT concat(xmin, xmax, head, (SELECT count(*) FROM goose_db_version)) FROM head`
		check(t, bed.Exec(t.Context(), f.database, query, &marks))
		return marks
	}
	before := marks()
	elsewhere := t.TempDir()
	refusedWith(t, f.serveOnce(elsewhere), "cannot read the key file", "all replicas need the same one")
	refusedWith(t, f.serveOnce(elsewhere, "--key-file", writeTemp(t, "key", strings.Repeat("ab", 32))), "does not open this database")
	refusedWith(t, f.serveOnce(f.hub.DataDir, "--database", newDatabase(t)), "this database is empty")
	equal(t, "the database's marks", marks(), before)

	check(t, f.hubCommand("restore", f.hub.DataDir, "--in-place").Err())
	f.resume()
	equal(t, "the number of Restored events", f.events("Restored"), 1)
	equal(t, "the hub's exit code", f.hub.Stop(), 0)

	check(t, bed.Exec(t.Context(), f.database, `INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, TRUE)`))
	before = marks()
	refusedWith(t, f.serveOnce(f.hub.DataDir), "version 999", "run a newer hub")
	equal(t, "the database's marks", marks(), before)

	for address, want := range map[string]string{
		"postgres://ann:hunter2@" + bed.FreeAddress() + "/hub": "connection refused",
		"postgres://ann:hunter2/x@127.0.0.1/hub":               "percent-encoding",
		"mysql://ann:hunter2@127.0.0.1/hub":                    "not a URL such as postgres://",
	} {
		result := f.serveOnce(elsewhere, "--database=", "--database-file", writeTemp(t, "url", address+"\r\n"))
		refusedWith(t, result, want)
		equal(t, "whether the password is shown", strings.Contains(result.Stderr, "hunter2"), false)
	}
}

func TestLinksOutlastAShortOutageOfPostgreSQL(t *testing.T) {
	t.Parallel()
	server, database := ownPostgres(t)
	f := newReplicas(t, 1, database, "--lease=5m", "--heartbeat=1m")[0]
	cluster := f.simulate("a")
	f.connect(cluster)
	server.Kill()
	cluster.SetFacts(&agentv1.Facts{KubernetesVersion: "v1.99.0"})
	logs(t, f.hub.Process, "cannot use the database for links")
	f.refuses("", "create cluster b", "the hub cannot reach its database")
	equal(t, "towline_store_up", metric(t, f.hub.Ops, "towline_store_up"), 0)
	check(t, server.Resume(t.Context()))
	f.awaitCluster("a", "its new version", func(c *towlinev1.Cluster) bool { return c.GetStatus().GetKubernetesVersion() == "v1.99.0" })
	eventually(t, "a write to work", func() (bed.Result, bool) {
		result := f.try(configMap("a", "1"), strings.Fields("apply app -f - --all-clusters --wait")...)
		return result, result.Code == 0
	})
	equal(t, "the number of links that were opened", metric(t, f.hub.Ops, "towline_links_opened_total"), 1)
}

func TestAReplicaThatLosesItsLeaseClosesItsLinks(t *testing.T) {
	t.Parallel()
	server, database := ownPostgres(t)
	f := newReplicas(t, 1, database, "--lease=5s", "--heartbeat=15s")[0]
	cluster := f.simulate("a")
	agent := f.connect(cluster)
	f.apply("app --all-clusters --wait", configMap("a", "1"))
	watch, err := f.api.Clusters.WatchClusters(t.Context(), &towlinev1.WatchClustersRequest{})
	check(t, err)
	_, err = watch.Recv()
	check(t, err)

	server.Kill()
	awaitLink(t, agent, false)
	err = endOfStream(watch.Recv)
	equal(t, "why the watch ended", rpcerr.Reason(err), towlinev1.ErrorReason_ERROR_REASON_DATABASE_UNAVAILABLE)
	_, err = bed.Get(t.Context(), http.DefaultClient, "http://"+f.hub.Ops+"/readyz")
	contains(t, fmt.Sprint(err), "503")

	check(t, server.Resume(t.Context()))
	awaitLink(t, agent, true)
	f.awaitCondition("a", condition.Connected, condition.True)
	equal(t, "the number of assignments", cluster.Assignments(), 1)
	equal(t, "the number of Disconnected events", f.events("Disconnected"), 0)
}

func TestAFullDiskRefusesWritesAndLosesNothing(t *testing.T) {
	t.Parallel()
	hub, err := testBed.StartHubOnSmallDisk(t.Context(), 16, "--heartbeat=1m")
	if errors.Is(err, bed.ErrNoMounts) {
		t.Skip(err)
	}
	check(t, err)
	f := fleetOf(t, hub, "")
	cluster := f.simulate("a")
	f.connect(cluster)
	f.apply("app --all-clusters --wait", configMap("a", "1"))
	admin := f.as(hub.Config)
	ballast := filepath.Join(hub.DataDir, "ballast")
	equal(t, "whether the disk is full", errors.Is(os.WriteFile(ballast, make([]byte, 16<<20), 0o600), syscall.ENOSPC), true)

	objects := documents(configMap("a", "2"), bulkySecret())
	f.refuses(objects, "apply app -f - --all-clusters", "disk of the hub's database is full", "nothing was changed")
	_, err = f.api.Clusters.CreateCluster(t.Context(), &towlinev1.CreateClusterRequest{Cluster: &towlinev1.Cluster{Name: "b"}})
	equal(t, "the reason", rpcerr.Reason(err), towlinev1.ErrorReason_ERROR_REASON_DISK_FULL)
	cluster.SetFacts(&agentv1.Facts{KubernetesVersion: "v1.99.0", ClusterId: "id-a"})
	logs(t, hub.Process, "cannot use the database for links")
	equal(t, "the answer through the tunnel", admin.get("/clusters/a/version").body, "id-a")
	equal(t, "the revisions", f.towline("get revisions --distribution app -o name").Stdout, "1\n")
	equal(t, "the clusters", f.towline("get clusters -o name").Stdout, "a\n")

	check(t, os.Remove(ballast))
	f.awaitCluster("a", "its new version", func(c *towlinev1.Cluster) bool { return c.GetStatus().GetKubernetesVersion() == "v1.99.0" })
	f.apply("app --all-clusters --wait", configMap("a", "3"))
	equal(t, "the revisions", f.towline("get revisions --distribution app -o name").Stdout, "1\n2\n")
	equal(t, "the number of assignments", cluster.Assignments(), 2)
	equal(t, "the number of links that were opened", metric(t, hub.Ops, "towline_links_opened_total"), 1)
}
