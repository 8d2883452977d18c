// Package images says which clusters run which container images.
//
// Nothing is stored for each image. [plan.RunningOf] names the content that a cluster may run, and this package reads the
// images from that content when somebody asks. A fleet shares its content, so a small cache has all of it.
package images

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/budget"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
)

// batchRows is how many assignments are in memory at a time.
const batchRows = 250

// Service lists images. It writes nothing.
type Service struct {
	db      *store.Store
	content *content.Service
	budget  *budget.Budget
	// These go by the digests of blobs. A digest always names the same data, so nothing in them gets stale.
	indexes, objects *cache
}

// New returns a Service that reads manifests within a budget.
func New(db *store.Store, contents *content.Service, memory *budget.Budget) *Service {
	return &Service{
		db: db, content: contents, budget: memory,
		indexes: &cache{maxBytes: maxCacheBytes}, objects: &cache{maxBytes: maxCacheBytes},
	}
}

// Query is what a user asks for. An empty name or text matches all.
type Query struct {
	Image, Cluster, Distribution string
	Selector                     labels.Selector
	// After is the last entry that the user has. Only its distribution, cluster and image count. It may be nil.
	After *towlinev1.Image

	User  string
	Scope plan.Scope
	// SeesEveryDelivery says that the user knows of the distributions on their clusters that they cannot read.
	SeesEveryDelivery bool
}

// List yields images in order of distribution, cluster and image.
func (s *Service) List(ctx context.Context, q Query) iter.Seq2[*towlinev1.Image, error] {
	return func(yield func(*towlinev1.Image, error) bool) {
		l := &listing{Service: s, Query: q, search: newSearch(q.Image), matched: &cache{maxBytes: maxMatchedBytes}}
		l.yield = func(image *towlinev1.Image) bool { return yield(image, nil) }
		if err := l.run(ctx); err != nil && !errors.Is(err, errEnough) {
			yield(nil, err)
		}
	}
}

// errEnough ends a listing whose caller wants no more.
var errEnough = errors.New("the page is full")

// listing is one call of List.
type listing struct {
	*Service
	Query
	search search
	yield  func(*towlinev1.Image) bool
	// clusters has the names of those to list, in order. It is nil for all.
	clusters []string
	// matched has what the search has found in some content with some values.
	matched *cache
}

// scan is the reading of one distribution's deliveries.
type scan struct {
	rights
	distribution string
	// onlyInDoubt says that the search finds nothing in what its clusters are ordered to run.
	// Its healthy deliveries then need not be read, and those are most of a fleet's.
	onlyInDoubt bool
}

func (l *listing) run(ctx context.Context) error {
	if err := l.chooseClusters(ctx); err != nil {
		return err
	}
	scans, err := l.planScans(ctx)
	if err != nil {
		return err
	}
	// This must be read after the scans are planned, or it would miss a cluster that is given a new revision in between.
	inDoubt := sync.OnceValues(func() ([]string, error) { return l.clustersInDoubt(ctx) })
	for _, scan := range scans {
		if err := l.listDistribution(ctx, scan, inDoubt); err != nil {
			return err
		}
	}
	return nil
}

// chooseClusters matches labels once, and not again for each distribution.
func (l *listing) chooseClusters(ctx context.Context) error {
	wanted := func(of map[string]string) bool { return l.Scope.Has(of) && l.Selector.Matches(labels.Set(of)) }
	if l.Cluster != "" {
		cluster, err := l.db.Cluster(ctx, l.Cluster)
		l.clusters = []string{}
		if err == nil && wanted(cluster.GetLabels()) {
			l.clusters = []string{l.Cluster}
		}
		return err
	}
	if l.Scope.HasAllClusters() && l.Selector.Empty() {
		return nil
	}
	l.clusters = []string{}
	for cluster, err := range l.db.ClusterSummaries(ctx) {
		if err != nil {
			return err
		}
		if wanted(cluster.Labels) {
			l.clusters = append(l.clusters, cluster.Name)
		}
	}
	return nil
}

func (l *listing) planScans(ctx context.Context) (scans []scan, _ error) {
	names, err := l.db.AssignedNames(ctx, l.Cluster)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if name < l.After.GetDistribution() || l.Distribution != "" && name != l.Distribution {
			continue
		}
		next, err := l.planScan(ctx, name)
		if err != nil {
			return nil, err
		}
		if next.readable || l.SeesEveryDelivery {
			scans = append(scans, next)
		}
	}
	return scans, nil
}

func (l *listing) planScan(ctx context.Context, name string) (scan, error) {
	rights, err := l.rightsTo(ctx, name)
	if err != nil {
		return scan{}, err
	}
	if !rights.readable || l.search.matchesAll() || l.Cluster != "" {
		return scan{rights: rights, distribution: name}, nil
	}
	mayMatch, err := l.ordersMayMatch(ctx, name)
	return scan{rights: rights, distribution: name, onlyInDoubt: !mayMatch}, err
}

// clustersInDoubt returns those of the clusters to list that may run anything but what their orders say.
func (l *listing) clustersInDoubt(ctx context.Context) ([]string, error) {
	names, err := l.db.ClustersInDoubt(ctx)
	if err != nil || l.clusters == nil {
		return names, err
	}
	return slices.DeleteFunc(names, func(name string) bool {
		_, chosen := slices.BinarySearch(l.clusters, name)
		return !chosen
	}), nil
}

func (l *listing) listDistribution(ctx context.Context, s scan, inDoubt func() ([]string, error)) error {
	filter := store.RunningFilter{Distribution: s.distribution, OnlyInDoubt: s.onlyInDoubt, Limit: batchRows}
	if s.distribution == l.After.GetDistribution() {
		filter.From = l.After.GetCluster()
	}
	if !s.onlyInDoubt && l.clusters == nil {
		return l.listEveryCluster(ctx, filter, s.rights)
	}
	if !s.onlyInDoubt {
		return l.listClusters(ctx, l.clusters, filter, s.rights)
	}
	some, err := l.db.HasInDoubt(ctx, s.distribution)
	if err != nil || !some {
		return err
	}
	clusters, err := inDoubt()
	if err != nil {
		return err
	}
	return l.listClusters(ctx, clusters, filter, s.rights)
}

// rights is what a user may know of the deliveries under one name.
type rights struct {
	readable bool
	// onlyUID is set for a user with a scope. An earlier distribution of the name may have been outside it.
	onlyUID string
}

func (l *listing) rightsTo(ctx context.Context, name string) (rights, error) {
	if !l.Scope.Confined() {
		return rights{readable: true}, nil
	}
	dist, err := l.db.Distribution(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		return rights{}, nil
	}
	if err != nil {
		return rights{}, err
	}
	return rights{readable: dist.Within(l.Scope), onlyUID: dist.GetUid()}, nil
}

// ordersMayMatch reports whether the search may find anything in what a distribution's clusters are ordered to run.
func (l *listing) ordersMayMatch(ctx context.Context, name string) (bool, error) {
	revisions, err := l.db.AssignedRevisions(ctx, name)
	if err != nil {
		return false, err
	}
	for _, revision := range revisions {
		found, err := l.matchRevision(ctx, name, revision)
		if err != nil {
			return false, err
		}
		if len(found.uses) > 0 || found.incomplete != "" {
			return true, nil
		}
	}
	return false, nil
}

func (l *listing) listEveryCluster(ctx context.Context, filter store.RunningFilter, rights rights) error {
	for {
		batch, err := l.listBatch(ctx, filter, rights)
		if err != nil || len(batch) < filter.Limit {
			return err
		}
		filter.From = batch[len(batch)-1].Cluster + " " // That sorts before any longer name.
	}
}

func (l *listing) listClusters(ctx context.Context, names []string, filter store.RunningFilter, rights rights) error {
	first, _ := slices.BinarySearch(names, filter.From)
	for filter.Clusters = range slices.Chunk(names[first:], filter.Limit) {
		if _, err := l.listBatch(ctx, filter, rights); err != nil {
			return err
		}
	}
	return nil
}

func (l *listing) listBatch(ctx context.Context, filter store.RunningFilter, rights rights) ([]store.RunningOn, error) {
	batch, err := l.db.RunningOnClusters(ctx, filter)
	if err != nil {
		return nil, err
	}
	for _, on := range batch {
		entries, err := l.entriesOf(ctx, filter.Distribution, on, rights)
		if err != nil {
			return nil, err
		}
		resumed := filter.Distribution == l.After.GetDistribution() && on.Cluster == l.After.GetCluster()
		for _, entry := range entries {
			if resumed && entry.GetImage() <= l.After.GetImage() {
				continue
			}
			if !l.yield(entry) {
				return nil, errEnough
			}
		}
	}
	return batch, nil
}
