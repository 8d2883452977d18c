package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/test/bed"
)

var (
	chaosSeed   = flag.Uint64("chaos.seed", 1, "the seed of TestChaos's faults and writes")
	chaosRounds = flag.Int("chaos.rounds", 1, "how many times TestChaos goes through its faults")
)

const chaosClusters = 24

// chaos is three replicas and a fleet behind a load balancer, with users who never stop writing.
type chaos struct {
	t        *testing.T
	random   *rand.Rand
	postgres *bed.Postgres
	replicas []*fleet
	balancer *bed.Relay
	ledger   *ledger
}

// faults each break something, wait for the users to run into that, and mend it.
var faults = map[string]func(*chaos, *fleet){
	"kill a replica": func(c *chaos, r *fleet) {
		r.hub.Kill()
		c.ledger.awaitWrites(5)
		r.resume()
	},
	"stop a replica": func(c *chaos, r *fleet) {
		equal(c.t, "the exit code", r.hub.Stop(), 0)
		r.resume()
	},
	"stall a replica until it is removed": func(c *chaos, r *fleet) {
		check(c.t, r.hub.Signal(syscall.SIGSTOP))
		other := c.replicas[(slices.Index(c.replicas, r)+1)%len(c.replicas)]
		eventually(c.t, "its removal", func() (any, bool) {
			resp, err := other.api.Hub.ListReplicas(c.t.Context(), &towlinev1.ListReplicasRequest{})
			isListed := func(replica *towlinev1.Replica) bool { return replica.GetAddress() == r.hub.Address }
			return resp, err == nil && !slices.ContainsFunc(resp.GetReplicas(), isListed)
		})
		c.ledger.awaitWrites(5)
		check(c.t, r.hub.Signal(syscall.SIGCONT))
	},
	"stall a replica for a moment": func(c *chaos, r *fleet) {
		check(c.t, r.hub.Signal(syscall.SIGSTOP))
		c.ledger.awaitFailures(1)
		check(c.t, r.hub.Signal(syscall.SIGCONT))
	},
	"crash PostgreSQL": func(c *chaos, _ *fleet) {
		c.postgres.Kill()
		c.ledger.awaitFailures(5)
		check(c.t, c.postgres.Resume(c.t.Context()))
	},
	"crash PostgreSQL until a lease ends": func(c *chaos, r *fleet) {
		const ended = "the lease has ended"
		before := strings.Count(r.hub.Log(), ended)
		c.postgres.Kill()
		eventually(c.t, "the end of the lease", func() (any, bool) { return nil, strings.Count(r.hub.Log(), ended) > before })
		check(c.t, c.postgres.Resume(c.t.Context()))
	},
	"cut links": func(c *chaos, _ *fleet) { c.balancer.CutAfter(1 + c.random.IntN(2000)) },
	"stall links until they are found dead": func(c *chaos, _ *fleet) {
		c.replicas[0].awaitReplicas(len(c.replicas), chaosClusters)
		way := 1 + c.random.IntN(3) // Its two bits are the two directions.
		before := c.linksOpened()
		defer c.balancer.Stall(way&1 != 0, way&2 != 0)()
		eventually(c.t, "new links", func() (int, bool) { n := c.linksOpened() - before; return n, n >= chaosClusters/2 })
	},
}

func (c *chaos) linksOpened() (count int) {
	for _, r := range c.replicas {
		count += metric(c.t, r.hub.Ops, "towline_links_opened_total")
	}
	return count
}

func TestChaos(t *testing.T) {
	long(t)
	t.Logf("the seed is %d", *chaosSeed)
	c := &chaos{t: t, random: rand.New(rand.NewPCG(*chaosSeed, 0))}
	var database string
	c.postgres, database = ownPostgres(t)
	c.replicas = newReplicas(t, 3, database, "--heartbeat=1s", "--lease=4s", "--keep-revisions=1000000", "--log-level=info")
	c.ledger = newLedger(t, c.replicas)
	baseline := 0
	for _, r := range c.replicas {
		baseline = max(baseline, ownGoroutines(t, r.hub.Ops))
	}
	balancer, clusters, agents := balanced(t, c.replicas, chaosClusters, c.ledger.checkAssignments)
	c.balancer = balancer

	stopWriting := c.ledger.write(*chaosSeed)
	defer stopWriting()
	for range *chaosRounds {
		names := slices.Sorted(maps.Keys(faults))
		c.random.Shuffle(len(names), reflect.Swapper(names))
		for _, name := range names {
			t.Log(name)
			faults[name](c, c.replicas[c.random.IntN(len(c.replicas))])
			c.ledger.awaitWrites(5 + c.random.IntN(15))
			// The fleet need not have come back before the next fault, but each replica has.
			for _, r := range c.replicas {
				eventually(t, "a replica to be ready", func() (any, bool) {
					_, err := bed.Get(t.Context(), http.DefaultClient, "http://"+r.hub.Ops+"/readyz")
					return err, err == nil
				})
			}
		}
	}
	stopWriting()

	c.replicas[0].awaitReplicas(3, chaosClusters)
	c.ledger.checkAcknowledged()
	c.ledger.awaitClusters(clusters)
	for _, agent := range agents {
		agent.Stop()
	}

	for _, r := range c.replicas {
		eventually(t, fmt.Sprint("goroutines to be back at ", baseline), func() (int, bool) {
			n := ownGoroutines(t, r.hub.Ops)
			return n, n <= baseline
		})
	}
}

// ownGoroutines counts those of a hub that have its own code on their stacks. The others go with the
// connections that it keeps to its peers and its database.
func ownGoroutines(t *testing.T, ops string) (count int) {
	t.Helper()
	dump, err := bed.Get(t.Context(), http.DefaultClient, "http://"+ops+"/debug/pprof/goroutine?debug=2")
	check(t, err)
	for stack := range strings.SplitSeq(dump, "\n\n") {
		if strings.Contains(stack, "towline/internal/hub") || strings.Contains(stack, "towline/internal/tunnel.") {
			count++
		}
	}
	return count
}
