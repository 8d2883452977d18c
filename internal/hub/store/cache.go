package store

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/towline-io/towline/internal/hub/plan"
)

// cache is the clusters and assignments that a transaction has read or written. A change to a whole
// fleet, or the reports of hundreds of agents, thus read their rows in a few queries and not one by one.
// It ends with the transaction, during which nobody else can write.
type cache struct {
	clusters map[string]*clusterSlot
	// assignments is by cluster, and then by distribution.
	assignments map[string]map[string]*assignmentSlot
	// whole has the filters with one name set, all of whose assignments are here.
	whole sets.Set[Pair]
	// origins is what OriginOf has learned: the last counter of a past epoch, or -1 for an unknown epoch.
	origins map[uint64]int64
	// replicas is those that are known to be there.
	replicas sets.Set[string]
}

type clusterSlot struct {
	name string
	// linkInfo is nil if there is no such cluster. whole is nil then too, and until it is read.
	linkInfo *LinkInfo
	whole    *Cluster
	dirty    bool
	// first is the whole cluster as it was read, or nil.
	first *Cluster
	// reach is the one that its assignments are tallied under.
	reach plan.Reach
	// sync is as of the last flush, and the other two as of the start of the transaction.
	sync        Sync
	firstStatus string
	firstSince  time.Time
}

type assignmentSlot struct {
	pair Pair
	// stored is what the database has, and now is what it will. Either may be nil.
	stored, now *plan.Assignment
	dirty       bool
}

func newCache() cache {
	return cache{
		clusters: map[string]*clusterSlot{}, assignments: map[string]map[string]*assignmentSlot{},
		whole: sets.New[Pair](), origins: map[uint64]int64{}, replicas: sets.New[string](),
	}
}

// Prefetch reads what some filters match, all at once: one assignment with the link info of its
// cluster, or a whole cluster with all of its assignments.
func (t *Tx) Prefetch(ctx context.Context, filters ...Pair) error {
	var wholes, outlines []string
	byDistribution := map[string][]string{}
	for _, filter := range filters {
		if filter.Distribution == "" {
			wholes = append(wholes, filter.Cluster)
		} else {
			outlines = append(outlines, filter.Cluster)
		}
		if !t.covers(filter) {
			byDistribution[filter.Distribution] = append(byDistribution[filter.Distribution], filter.Cluster)
		}
	}
	for distribution, clusters := range byDistribution {
		if err := t.loadAssignments(ctx, distribution, clusters); err != nil {
			return err
		}
	}
	if err := t.LoadClusters(ctx, wholes...); err != nil {
		return err
	}
	return t.loadOutlines(ctx, outlines...)
}

// LoadClusters reads some clusters at once, ahead of their use.
func (t *Tx) LoadClusters(ctx context.Context, names ...string) error {
	onlyLinkInfo := func(slot *clusterSlot) bool { return slot.linkInfo != nil && slot.whole == nil }
	return t.load(ctx, names, clusterColumns, scanCluster, onlyLinkInfo)
}

func (t *Tx) loadOutlines(ctx context.Context, names ...string) error {
	return t.load(ctx, names, linkInfoColumns, scanOutline, func(*clusterSlot) bool { return false })
}

// load reads some clusters into their slots. It skips those that have a slot already, unless lacking says otherwise.
func (t *Tx) load(
	ctx context.Context, names []string, columns string, scan func(*sql.Rows) (*Cluster, error), lacking func(*clusterSlot) bool,
) error {
	var missing []string
	for _, name := range names {
		if slot := t.clusters[name]; slot == nil {
			t.clusters[name] = &clusterSlot{name: name}
			missing = append(missing, name)
		} else if lacking(slot) {
			missing = append(missing, name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	for c, err := range query(ctx, t.Reader, scan, `SELECT `+columns+fromClusters+`WHERE c.name `+t.in(1), missing) {
		if err != nil {
			return t.fail("reading", err)
		}
		slot := t.clusters[c.name]
		if slot.linkInfo == nil {
			slot.linkInfo = new(c.LinkInfo)
			slot.reach = c.Reach()
			slot.sync = c.Sync
			slot.firstStatus = c.Sync.Status(c.Link)
			slot.firstSince = c.Sync.Since
		}
		if c.Cluster != nil {
			slot.whole = c
			slot.first = c
		}
	}
	return nil
}

// covers reports whether all assignments that match a filter are here.
func (c *cache) covers(filter Pair) bool {
	return c.assignments[filter.Cluster][filter.Distribution] != nil ||
		c.whole.Has(Pair{Cluster: filter.Cluster}) || c.whole.Has(Pair{Distribution: filter.Distribution})
}

// loadAssignments reads the assignments of one distribution on some clusters. An empty distribution
// stands for all, and so do no clusters.
func (t *Tx) loadAssignments(ctx context.Context, distribution string, clusters []string) error {
	w := &where{}
	w.equalIfSet("distribution", distribution)
	if len(clusters) > 0 {
		w.add("cluster "+t.engine.dialect().in, clusters)
	}
	for a, err := range query(ctx, t.Reader, scanAssignment, selectAssignments+w.String(), w.args...) {
		if err != nil {
			return err
		}
		if pair := PairOf(a.Delivery); t.assignments[pair.Cluster][pair.Distribution] == nil {
			slot := t.slot(pair)
			slot.stored, slot.now = a, a
		}
	}
	if len(clusters) == 0 {
		t.whole.Insert(Pair{Distribution: distribution})
	}
	for _, cluster := range clusters {
		if distribution == "" {
			t.whole.Insert(Pair{Cluster: cluster})
		} else {
			t.slot(Pair{Distribution: distribution, Cluster: cluster})
		}
	}
	return nil
}

// slot returns the slot of a pair that has been read.
func (c *cache) slot(pair Pair) *assignmentSlot {
	if c.assignments[pair.Cluster] == nil {
		c.assignments[pair.Cluster] = map[string]*assignmentSlot{}
	}
	slots := c.assignments[pair.Cluster]
	if slots[pair.Distribution] == nil {
		slots[pair.Distribution] = &assignmentSlot{pair: pair}
	}
	return slots[pair.Distribution]
}

// cachedAssignments is Assignments in a transaction.
func (t *Tx) cachedAssignments(ctx context.Context, filter Pair) (found []*plan.Assignment, _ error) {
	var clusters []string
	if filter.Cluster != "" {
		clusters = []string{filter.Cluster}
	}
	if !t.covers(filter) {
		if err := t.loadAssignments(ctx, filter.Distribution, clusters); err != nil {
			return nil, err
		}
	}
	if filter.Cluster == "" {
		clusters = slices.Sorted(maps.Keys(t.assignments))
	}
	for _, cluster := range clusters {
		slots := t.assignments[cluster]
		names := []string{filter.Distribution}
		if filter.Distribution == "" {
			names = slices.Sorted(maps.Keys(slots))
		}
		for _, name := range names {
			if slot := slots[name]; slot != nil && slot.now != nil {
				found = append(found, slot.now)
			}
		}
	}
	return found, nil
}
