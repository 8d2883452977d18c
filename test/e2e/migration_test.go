package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/bed/sim"
)

func TestAReplicaStopsOnceANewerHubHasMigrated(t *testing.T) {
	t.Parallel()
	f := newPostgresFleet(t)
	f.connect(f.simulate("a"))
	next := store.SchemaVersion + 1
	check(t, bed.Exec(t.Context(), f.database, fmt.Sprintf(`UPDATE head SET schema_version = %[1]d;
		INSERT INTO goose_db_version (version_id, is_applied) VALUES (%[1]d, TRUE)`, next)))
	logs(t, f.hub.Process, fmt.Sprint("towline-hub: a newer hub has migrated the database: its schema is version ", next))
	equal(t, "the exit code", f.hub.Wait(), 1)
}

// This is a rolling update: the old replicas run until the new one is ready.
func TestTheFirstReleasesReplicasAreStoppedByTheMigration(t *testing.T) {
	long(t)
	t.Parallel()
	oldBed, err := bed.New(t.Context(), buildRelease(t, releasedCommits[0]))
	check(t, err)
	t.Cleanup(func() { check(t, oldBed.Close()) })
	database := newDatabase(t)
	keyFile := "--key-file=" + writeTemp(t, "hub.key", strings.Repeat("ab", 32))
	// The lease is far longer than this test's patience, so nothing here can be waiting for one to run out.
	flags := slices.Concat(hubFlags, []string{keyFile, "--lease=10m"})
	hubs, err := oldBed.StartReplicas(t.Context(), 2, database, flags...)
	check(t, err)
	old := fleetOf(t, hubs[0], database)
	olds := []*fleet{old, fleetOf(t, hubs[1], database)}

	address := bed.FreeAddress()
	balancer, err := bed.StartRelay(t.Context(), old.hub.Address, address)
	check(t, err)
	t.Cleanup(balancer.Close)
	cluster := sim.New("a", balancer.Address, old.token("--cluster a"))
	old.connect(cluster)
	old.apply("app --all-clusters --wait", configMap("a", "1"))

	// Of the new version's commands, only serve may stop the old replicas.
	for _, command := range [][]string{{"admin-token"}, {"admin-config", "--address=hub.test:7443"}} {
		refusedWith(t, old.hubCommand(command[0], old.hub.DataDir, append(command[1:], keyFile)...), "an older hub is serving")
	}
	refusedWith(t, old.hubCommand("restore", t.TempDir(), "--in-place", keyFile), "stop every replica")
	backup := filepath.Join(t.TempDir(), "backup")
	check(t, old.hubCommand("backup", old.hub.DataDir, keyFile, backup).Err())
	old.towline("create cluster before")

	hub, err := testBed.StartHub(t.Context(), slices.Concat(flags, []string{"--database", database, "--grpc-listen", address})...)
	check(t, err)
	hub.Address = address
	hub.Config = old.configFor(address)
	current := fleetOf(t, hub, database)
	for _, f := range olds {
		f.isFenced()
	}
	current.awaitReplicas(1, 1)
	for _, f := range olds {
		equal(t, "an old replica's exit code", f.hub.Stop(), 0)
	}
	current.apply("app --all-clusters --wait", configMap("a", "2"))
	equal(t, "the clusters", current.towline("get clusters -o name").Stdout, "a\nbefore\n")
	equal(t, "the number of assignments", cluster.Assignments(), 2)
	equal(t, "the number of Disconnected events", current.events("Disconnected"), 0)

	// The way back is the backup, which the new version has made in the old one's form.
	check(t, old.hub.Start())
	equal(t, "the exit code of an old replica that starts again", old.hub.Wait(), 1)
	contains(t, old.hub.Log(), "run a newer hub")
	empty := "--database=" + newDatabase(t)
	check(t, bed.Run(oldBed.Command(t.Context(), "towline-hub", "restore", "--data-dir", t.TempDir(), empty, backup), "").Err())
	old.hub.Args = append(old.hub.Args, empty)
	old.resume()
	equal(t, "the clusters of the backup", old.towline("get clusters -o name").Stdout, "a\n")
}

// isFenced checks that a replica of schema 1 neither reads nor writes for a user, is not ready, and says why.
func (f *fleet) isFenced() {
	t := f.t
	_, err := f.api.Clusters.ListClusters(t.Context(), &towlinev1.ListClustersRequest{})
	equal(t, "the code of a read", status.Code(err), codes.Unavailable)
	_, err = f.api.Clusters.CreateCluster(t.Context(), &towlinev1.CreateClusterRequest{Cluster: &towlinev1.Cluster{Name: "late"}})
	equal(t, "the code of a write", status.Code(err), codes.Unavailable)
	logs(t, f.hub.Process, "cannot join again")
	contains(t, f.hub.Log(), "a newer hub has migrated this database")
	if _, err := bed.Get(t.Context(), http.DefaultClient, "http://"+f.hub.Ops+"/readyz"); err == nil {
		t.Error("an old replica is ready")
	}
}

// configFor returns a file with the fleet's configuration, which dials another address.
func (f *fleet) configFor(address string) string {
	config, err := client.LoadConfig(f.hub.Config)
	check(f.t, err)
	config.Hub = address
	data, err := config.Marshal()
	check(f.t, err)
	return writeTemp(f.t, "config.yaml", string(data))
}
