package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/client-go/rest"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/bed/sim"
)

const (
	// writePause and writeTimeout are a user's, between calls and for each.
	writePause, writeTimeout = 250 * time.Millisecond, 3 * time.Second
	// optional goes to the clusters that have a label of that name.
	optional = "optional"
)

var chaosSpecs = map[string]*towlinev1.DistributionSpec{
	"plain": {Targets: &towlinev1.Targets{ClusterSelector: "kind=shop"}},
	"staged": {Targets: &towlinev1.Targets{ClusterSelector: "kind=shop"}, Rollout: &towlinev1.RolloutSpec{
		Waves:   []*towlinev1.Wave{{Name: "first", Size: &towlinev1.Share{Amount: &towlinev1.Share_Percent{Percent: 50}}}},
		Timeout: durationpb.New(time.Hour),
	}},
	optional: {Targets: &towlinev1.Targets{ClusterSelector: optional}},
}

// ledger makes writes through any replica, and keeps account of them and of what clusters do. Each apply
// has a higher edition than the one before, and an etag, so one that is late cannot overtake another.
type ledger struct {
	t                *testing.T
	replicas         []*fleet
	endpoints        []client.Endpoint
	kubectl          *http.Client
	writes, failures atomic.Int64

	mu sync.Mutex
	// revisions has that of each acknowledged edition, and created has the acknowledged clusters.
	revisions map[string]map[string]int64
	// labels has the outcome of a cluster's last relabelling, if that was acknowledged.
	labels  map[string]string
	created []string
	// unlabelled counts the times that a cluster's label may have been taken off, less the removals there.
	unlabelled map[string]int
}

func newLedger(t *testing.T, replicas []*fleet) *ledger {
	l := &ledger{t: t, replicas: replicas, revisions: map[string]map[string]int64{}, labels: map[string]string{}, unlabelled: map[string]int{}}
	for _, r := range replicas {
		endpoint, err := r.api.Endpoint(t.Context())
		check(t, err)
		l.endpoints = append(l.endpoints, endpoint)
	}
	var err error
	admin := l.endpoints[0]
	l.kubectl, err = rest.HTTPClientFor(&rest.Config{BearerToken: admin.Token, TLSClientConfig: rest.TLSClientConfig{CAData: admin.CA}})
	check(t, err)
	for name := range chaosSpecs {
		l.revisions[name] = map[string]int64{}
		check(t, l.apply(t.Context(), replicas[0].api, name, "", 0))
	}
	return l
}

func (l *ledger) apply(ctx context.Context, api *client.Client, name, etag string, edition int) error {
	file := &towlinev1.ManifestFile{Content: &towlinev1.ManifestFile_Text{Text: configMap(name, fmt.Sprint(edition))}}
	resp, err := api.Apply(ctx, &towlinev1.ApplyDistributionRequest{
		Name: name, Etag: etag, Spec: chaosSpecs[name], Note: fmt.Sprint(edition),
		Manifests: &towlinev1.Manifests{Files: []*towlinev1.ManifestFile{file}},
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.revisions[name][fmt.Sprint(edition)] = resp.GetDistribution().GetRevision()
	}
	return err
}

// write starts the users, and returns the function that stops them.
func (l *ledger) write(seed uint64) (stop func()) {
	type user func(ctx context.Context, api *client.Client, random *rand.Rand, attempt int) error
	users := []user{l.create, l.relabel, l.look}
	for _, name := range slices.Sorted(maps.Keys(chaosSpecs)) {
		users = append(users, func(ctx context.Context, api *client.Client, _ *rand.Rand, attempt int) error {
			now, err := api.Distributions.GetDistribution(ctx, &towlinev1.GetDistributionRequest{Name: name})
			if err != nil {
				return err
			}
			return l.apply(ctx, api, name, now.GetEtag(), attempt)
		})
	}
	var writing sync.WaitGroup
	stopped := make(chan struct{})
	for i, write := range users {
		writing.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(i+1)))
			for attempt := 1; ; attempt++ {
				ctx, cancel := context.WithTimeout(l.t.Context(), writeTimeout)
				l.count(write(ctx, l.replicas[random.IntN(len(l.replicas))].api, random, attempt))
				cancel()
				select {
				case <-time.After(time.Duration(random.Int64N(int64(4 * writePause)))):
				case <-stopped:
					return
				}
			}
		})
	}
	return sync.OnceFunc(func() { close(stopped); writing.Wait() })
}

func (l *ledger) count(outcome error) {
	if errors.Is(outcome, errNoWrite) {
		return
	}
	switch status.Code(outcome) {
	case codes.OK:
		l.writes.Add(1)
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.Aborted:
		l.failures.Add(1)
	default:
		l.t.Errorf("a write failed with an error that does not say to try again: %v", outcome)
	}
}

func (l *ledger) create(ctx context.Context, api *client.Client, _ *rand.Rand, attempt int) error {
	name := fmt.Sprint("unborn-", attempt)
	_, err := api.Clusters.CreateCluster(ctx, &towlinev1.CreateClusterRequest{Cluster: &towlinev1.Cluster{Name: name}})
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.created = append(l.created, name)
	}
	return err
}

func (l *ledger) relabel(ctx context.Context, api *client.Client, random *rand.Rand, _ int) error {
	name := fmt.Sprint("c", random.IntN(chaosClusters/4))
	now, err := api.Clusters.GetCluster(ctx, &towlinev1.GetClusterRequest{Name: name})
	if err != nil {
		return err
	}
	l.checkLabel(now)
	change := &towlinev1.ClusterChange{SetLabels: map[string]string{optional: "yes"}}
	l.mu.Lock()
	delete(l.labels, name)
	if now.GetLabels()[optional] != "" {
		change = &towlinev1.ClusterChange{RemoveLabels: []string{optional}}
		l.unlabelled[name]++
	}
	l.mu.Unlock()
	_, err = api.Clusters.UpdateCluster(ctx, &towlinev1.UpdateClusterRequest{Name: name, Etag: now.GetEtag(), Change: change, MaxRemovals: 1})
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.labels[name] = change.GetSetLabels()[optional]
	}
	return err
}

func (l *ledger) checkLabel(cluster *towlinev1.Cluster) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if want, known := l.labels[cluster.GetName()]; known && cluster.GetLabels()[optional] != want {
		l.t.Errorf("%s has the labels %v, after a change to %q was acknowledged", cluster.GetName(), cluster.GetLabels(), want)
	}
}

// look has a watch and a tunnel open when faults strike. It writes nothing, and any answer must be the right cluster's.
func (l *ledger) look(ctx context.Context, api *client.Client, random *rand.Rand, _ int) error {
	if watch, err := api.Distributions.WatchDeliveries(ctx, &towlinev1.WatchDeliveriesRequest{}); err == nil {
		_, _ = watch.Recv()
	}
	name := fmt.Sprint("c", random.IntN(chaosClusters))
	through := l.endpoints[random.IntN(len(l.endpoints))]
	if id, err := bed.Get(ctx, l.kubectl, through.Server(name)+"/version"); err == nil && id != "id-"+name {
		l.t.Errorf("%s was asked, and %s answered", name, id)
	}
	return errNoWrite
}

var errNoWrite = errors.New("no write")

func (l *ledger) awaitWrites(more int)   { l.await("acknowledged writes", &l.writes, more) }
func (l *ledger) awaitFailures(more int) { l.await("failed writes", &l.failures, more) }

func (l *ledger) await(what string, count *atomic.Int64, more int) {
	want := count.Load() + int64(more)
	eventually(l.t, fmt.Sprint(want, " ", what), func() (int64, bool) { return count.Load(), count.Load() >= want })
}

func editionOf(objects string) int {
	var object struct{ Data struct{ Value json.Number } }
	_ = json.Unmarshal([]byte(objects), &object)
	edition, err := object.Data.Value.Int64()
	if err != nil {
		return -1
	}
	return int(edition)
}

// checkAssignments fails the test when a cluster goes back, or loses something, that no user has asked for.
func (l *ledger) checkAssignments(cluster *sim.Cluster) {
	editions, stamps := map[string]int{}, map[string]int64{}
	cluster.Took = func(a *agentv1.Assignment, objects string) {
		l.mu.Lock()
		defer l.mu.Unlock()
		name, stamp := a.GetDistribution(), a.GetStamp().GetCounter()
		switch {
		case stamp < stamps[name]:
			l.t.Errorf("%s got the stamp %d for %s after %d", cluster.Name, stamp, name, stamps[name])
		case a.GetRemove() == nil && editionOf(objects) < editions[name]:
			l.t.Errorf("%s went back from edition %d of %s to %s", cluster.Name, editions[name], name, objects)
		case a.GetRemove() == nil:
			editions[name] = editionOf(objects)
		case stamp > stamps[name]: // A removal is repeated until it is confirmed.
			l.unlabelled[cluster.Name]--
			if name != optional || l.unlabelled[cluster.Name] < 0 {
				l.t.Errorf("%s lost %s unasked", cluster.Name, name)
			}
		}
		stamps[name] = stamp
	}
}

func (l *ledger) checkAcknowledged() {
	f := l.replicas[0]
	for name, acknowledged := range l.revisions {
		stored := map[int64]string{}
		for _, revision := range all(l.t, f.api.ListRevisions(l.t.Context(), &towlinev1.ListRevisionsRequest{Distribution: name})) {
			stored[revision.GetNumber()] = revision.GetNote()
		}
		for edition, number := range acknowledged {
			equal(l.t, fmt.Sprintf("the edition in revision %d of %s", number, name), stored[number], edition)
		}
	}
	for _, name := range l.created {
		f.cluster(name)
	}
	for name := range l.labels {
		l.checkLabel(f.cluster(name))
	}
	l.t.Logf("%d writes were acknowledged, and %d were not", l.writes.Load(), l.failures.Load())
}

// awaitClusters waits until each cluster has the newest edition of just what is meant for it, and the hub says so.
func (l *ledger) awaitClusters(clusters []*sim.Cluster) {
	f := l.replicas[0]
	eventually(l.t, "clusters to have what they should", func() (string, bool) {
		newest, healthy := map[string]string{}, map[string]int32{}
		for name := range chaosSpecs {
			resp, err := f.api.Distributions.ListRevisions(l.t.Context(), &towlinev1.ListRevisionsRequest{Distribution: name, PageSize: 1})
			check(l.t, err)
			newest[name] = resp.GetRevisions()[0].GetNote()
		}
		for _, c := range clusters {
			want, got := maps.Clone(newest), map[string]string{}
			if f.cluster(c.Name).GetLabels()[optional] == "" {
				delete(want, optional)
			}
			for name, objects := range c.Contents() {
				got[name] = fmt.Sprint(editionOf(objects))
				healthy[name]++
			}
			if !maps.Equal(got, want) {
				return fmt.Sprintf("%s with %v, and not %v", c.Name, got, want), false
			}
		}
		for _, d := range all(l.t, f.api.ListDistributions(l.t.Context(), nil)) {
			if s := d.GetStatus(); s.GetHealthy() != healthy[d.GetName()] || s.GetTotal() != s.GetHealthy() {
				return fmt.Sprint(d.GetName(), " at ", s), false
			}
		}
		return "", true
	})
}
