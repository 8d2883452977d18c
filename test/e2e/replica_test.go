package e2e

import (
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	peerv1 "github.com/towline-io/towline/gen/towline/peer/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/replica"
	"github.com/towline-io/towline/internal/hub/vault"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/bed/sim"
)

// newSiteOneHopAway is a site whose agent is linked to another replica than the one that its users call.
func newSiteOneHopAway(t *testing.T) *site {
	t.Helper()
	replicas := newReplicas(t, 2, newDatabase(t), "--lease=1m")
	return replicas[0].join(shared(t), "site", "--hub", replicas[1].hub.Address)
}

// balanced starts simulated clusters that reach some replicas through one load balancer.
func balanced(t *testing.T, replicas []*fleet, count int, prepare func(*sim.Cluster)) (*bed.Relay, []*sim.Cluster, []sim.Agent) {
	t.Helper()
	var addresses []string
	for _, r := range replicas {
		addresses = append(addresses, r.hub.Address)
	}
	balancer, err := bed.StartRelay(t.Context(), addresses...)
	check(t, err)
	t.Cleanup(balancer.Close)
	token := replicas[0].token(fmt.Sprint("--label kind=shop --uses ", count))
	var (
		clusters []*sim.Cluster
		agents   []sim.Agent
	)
	for i := range count {
		c := sim.New(fmt.Sprint("c", i), balancer.Address, token)
		prepare(c)
		clusters = append(clusters, c)
		agents = append(agents, c.Start(t.Context()))
		t.Cleanup(agents[i].Stop)
	}
	for _, agent := range agents {
		awaitLink(t, agent, true)
	}
	return balancer, clusters, agents
}

// awaitReplicas waits for a number of replicas, which hold a number of links between them.
func (f *fleet) awaitReplicas(count, links int) []*towlinev1.Replica {
	f.t.Helper()
	return eventually(f.t, fmt.Sprintf("%d replicas with %d links", count, links), func() ([]*towlinev1.Replica, bool) {
		resp, _ := f.api.Hub.ListReplicas(f.t.Context(), &towlinev1.ListReplicasRequest{})
		left := links
		for _, r := range resp.GetReplicas() {
			left -= int(r.GetClusterCount())
		}
		return resp.GetReplicas(), len(resp.GetReplicas()) == count && left == 0
	})
}

func TestAnyReplicaServesAnything(t *testing.T) {
	t.Parallel()
	replicas := newReplicas(t, 3, newDatabase(t), "--lease=1m")
	a, b, c := replicas[0], replicas[1], replicas[2]
	s := b.join(shared(t), "site", "--hub", a.hub.Address, "--allow-forward", "echo="+echoServer(t))
	contains(t, c.towline("get replicas").Stdout, a.hub.Address, b.hub.Address, c.hub.Address)

	watch := begin(t, c.hub.CLI(t.Context(), "get", "deliveries", "-w"))
	s.ship("app --wait", configMap("a", "1"))
	watch.await("Healthy")
	contains(t, c.towline("get objects --distribution app --cluster site").Stdout, "ConfigMap")
	seen := c.cluster("site").GetStatus().GetLastSeenTime().AsTime()
	c.awaitCluster("site", "been seen again", func(now *towlinev1.Cluster) bool {
		return now.GetStatus().GetLastSeenTime().AsTime().After(seen)
	})

	eve := c.newUser("eve --role editor")
	contains(t, eve.kubectl("", "auth whoami"), "towline:eve")
	echoesAt(t, begin(t, eve.hub.CLI(t.Context(), "forward", "site", "echo")).await("127.0.0.1:"))
	eve.refuses("", "forward site db", "it has echo")
	eventually(t, "one record of the request", func() (string, bool) {
		records := a.towline("get audit --user eve").Stdout
		return records, strings.Count(records, "selfsubjectreviews") == 1
	})

	// What one replica revokes, another cuts.
	before := goroutines(t, a.hub.Ops)
	kubectl := begin(t, eve.command(s.in()+"get configmaps -w -o name"))
	cli := begin(t, eve.hub.CLI(t.Context(), "get", "clusters", "-w"))
	kubectl.await("configmap/a")
	cli.await("site")
	b.towline("delete user eve")
	kubectl.end()
	equal(t, "the exit code of a watch", cli.end(), 1)
	eventually(t, "the hop's goroutines to end", func() (int, bool) { n := goroutines(t, a.hub.Ops); return n, n <= before })
	c.towline("delete cluster site")
	logs(t, s.agent.Process, "was deleted")
}

func TestTheKeyFileAloneMakesNoReplica(t *testing.T) {
	t.Parallel()
	f := newPostgresFleet(t)
	key, err := os.ReadFile(filepath.Join(f.hub.DataDir, "hub.key"))
	check(t, err)
	keys, err := vault.New(key)
	check(t, err)
	identity, err := replica.NewIdentity(keys.PeerKey())
	check(t, err)
	roots := x509.NewCertPool()
	bundle, err := os.ReadFile(filepath.Join(f.hub.DataDir, "ca.crt"))
	check(t, err)
	roots.AppendCertsFromPEM(bundle)
	asReplica := &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{*identity.Certificate}}
	conn, err := grpc.NewClient(f.hub.Address, grpc.WithTransportCredentials(credentials.NewTLS(asReplica)))
	check(t, err)
	defer func() { check(t, conn.Close()) }()
	_, err = peerv1.NewPeerServiceClient(conn).LastHeard(t.Context(), &peerv1.LastHeardRequest{})
	contains(t, fmt.Sprint(err), "another replica serves at this address")

	var secret string
	check(t, bed.Exec(t.Context(), f.database, `SELECT pass FROM replicas`, &secret))
	withSecret := metadata.AppendToOutgoingContext(t.Context(), "towline-replica-pass", secret)
	_, err = peerv1.NewPeerServiceClient(conn).LastHeard(withSecret, &peerv1.LastHeardRequest{})
	check(t, err)
	backup, err := os.Open(f.backUp())
	check(t, err)
	defer func() { check(t, backup.Close()) }()
	archive, err := gzip.NewReader(backup)
	check(t, err)
	content, err := io.ReadAll(archive)
	check(t, err)
	equal(t, "whether a backup has the secret", bytes.Contains(content, []byte(secret)), false)
}

func TestReplicasTellACloneFromASuccessor(t *testing.T) {
	t.Parallel()
	replicas := newReplicas(t, 2, newDatabase(t), "--lease=1m")
	f, relay := replicas[0], replicas[0].relay()
	original := f.simulate("a")
	original.Hub = relay.Address
	agent := f.connect(original)
	clone := sim.New("a", replicas[1].hub.Address, "")
	check(t, clone.SaveIdentity(t.Context(), original.Identity()))
	successor := clone.Start(t.Context())
	t.Cleanup(successor.Stop)
	f.awaitCondition("a", condition.DuplicateAgent, condition.True)
	f.apply("app --all-clusters --wait", configMap("a", "1"))
	equal(t, "the number of the clone's assignments", clone.Assignments(), 0)

	defer relay.Stall(true, true)()
	agent.Stop()
	awaitLink(t, successor, true)
	eventually(t, "the old link to end", func() (int, bool) { n := metric(t, f.hub.Ops, "towline_links"); return n, n == 0 })
	f.apply("app --all-clusters --wait", configMap("a", "2"))
	contains(t, clone.Contents()["app"], `"2"`)
}

func TestAgentsMoveWhenTheirReplicaGoes(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*testing.T, *bed.Hub){
		"stopped": func(t *testing.T, hub *bed.Hub) { equal(t, "the exit code", hub.Stop(), 0) },
		"killed":  func(_ *testing.T, hub *bed.Hub) { hub.Kill() },
		"stalled": func(t *testing.T, hub *bed.Hub) { check(t, hub.Signal(syscall.SIGSTOP)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const count = 30
			replicas := newReplicas(t, 2, newDatabase(t), "--lease=10s", "--heartbeat=5s")
			// The one that goes is the oldest, which drives rollouts.
			if replicas[0].awaitReplicas(2, 0)[0].GetAddress() != replicas[0].hub.Address {
				slices.Reverse(replicas)
			}
			going, staying := replicas[0], replicas[1]
			_, clusters, _ := balanced(t, replicas[:1], count, func(c *sim.Cluster) { c.OtherHubs = []string{staying.hub.Address} })
			staying.apply("app --all-clusters --wait", configMap("a", "1"))
			staying.awaitReplicas(2, count)

			end(t, going.hub)
			staying.awaitReplicas(1, count)
			admin := staying.as(staying.hub.Config)
			for _, c := range clusters {
				equal(t, "the answer through the tunnel", admin.get("/clusters/"+c.Name+"/version").body, "id-"+c.Name)
				equal(t, "the number of assignments", c.Assignments(), 1)
			}
			equal(t, "the number of Disconnected events", staying.events("Disconnected"), 0)
			source := writeTemp(t, "objects.yaml", configMap("a", "2"))
			const spec = "targets: {allClusters: true}\nsources: [{path: %q}]\nrollout: {waves: [{name: first, size: 1}], soak: 1s}"
			staying.towline("apply --wait -f " + distributionFile(t, "app", fmt.Sprintf(spec, source)))

			switch name {
			case "stopped":
				ends := regexp.MustCompile(`(?m)^(\S+) .*link closed.*another will take`).FindAllStringSubmatch(going.hub.Log(), -1)
				equal(t, "the number of links that were handed over", len(ends), count)
				const logTime = "2006-01-02T15:04:05.000Z0700"
				first, err := time.Parse(logTime, ends[0][1])
				check(t, err)
				last, err := time.Parse(logTime, ends[count-1][1])
				check(t, err)
				equal(t, "whether they were spread out", last.Sub(first) > 100*time.Millisecond, true)
			case "stalled":
				check(t, going.hub.Signal(syscall.SIGCONT))
				staying.awaitReplicas(2, count)
				equal(t, "the number of Disconnected events after it has resumed", staying.events("Disconnected"), 0)
			}
		})
	}
}
