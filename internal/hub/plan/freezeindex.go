package plan

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/towline-io/towline/internal/protocol"
)

// FreezeIndex finds the freezes that cover a delivery, without trying them all. It is safe for concurrent use.
type FreezeIndex struct {
	byID map[int64]*Freeze
	// ofAll has the freezes that name no distribution. The others are indexed when their distribution first needs it.
	ofAll          *ClusterIndex
	byDistribution map[string]func() *ClusterIndex
	pinned         map[string]bool
}

// IndexFreezes returns an index of some freezes.
func IndexFreezes(freezes []*Freeze) *FreezeIndex {
	x := &FreezeIndex{byID: map[int64]*Freeze{}, byDistribution: map[string]func() *ClusterIndex{}, pinned: map[string]bool{}}
	var ofAll []*Freeze
	named := map[string][]*Freeze{}
	for _, f := range freezes {
		x.byID[f.ID] = f
		if len(f.GetDistributions()) == 0 {
			ofAll = append(ofAll, f)
		}
		for _, name := range f.GetDistributions() {
			named[name] = append(named[name], f)
			x.pinned[name] = x.pinned[name] || f.IsPin()
		}
	}
	x.ofAll = IndexByCluster(ofAll)
	for name, own := range named {
		x.byDistribution[name] = sync.OnceValue(func() *ClusterIndex { return IndexByCluster(own) })
	}
	return x
}

// Empty reports whether the index has no freeze.
func (x *FreezeIndex) Empty() bool { return len(x.byID) == 0 }

// HasPin reports whether any of the freezes is a pin of a distribution.
func (x *FreezeIndex) HasPin(distribution string) bool { return x.pinned[distribution] }

// Covering returns the freezes that cover a distribution on a cluster, oldest first.
func (x *FreezeIndex) Covering(cluster Cluster, distribution string, namespaces protocol.Namespaces) []*Freeze {
	if x.Empty() {
		return nil
	}
	found := x.ofAll.Covering(cluster)
	if own := x.byDistribution[distribution]; own != nil {
		found = append(found, own().Covering(cluster)...)
	}
	found = slices.DeleteFunc(found, func(f *Freeze) bool { return !f.scope.Namespaces().Covers(namespaces) })
	return oldestFirst(found)
}

// CoveringRemoval is Covering for a distribution that a cluster is to lose. A relabelling lets no removal past a freeze.
// So it adds the freezes that covered the cluster as it was before, and those that the removal waits for already.
func (x *FreezeIndex) CoveringRemoval(before, cluster Cluster, current *Assignment) []*Freeze {
	if current == nil || x.Empty() {
		return nil
	}
	found := x.Covering(cluster, current.name(), current.Namespaces())
	if current.Order.GetRemove() == nil {
		return oldestFirst(append(found, x.Covering(before, current.name(), current.Namespaces())...))
	}
	for _, id := range current.Freeze.GetIds() {
		if f := x.byID[id]; f != nil {
			found = append(found, f)
		}
	}
	return oldestFirst(found)
}

// ClusterIndex finds the freezes that cover a cluster, whatever their distributions.
type ClusterIndex struct {
	byName map[string][]*Freeze
	// byLabel has each freeze under labels of which a cluster must have one.
	byLabel map[label][]*Freeze
	// others has the freezes that ask for no label. Those cover most clusters anyway.
	others []*Freeze
}

// label is a key with one value, or with any.
type label struct {
	key, value string
	anyValue   bool
}

// IndexByCluster returns an index of some freezes.
func IndexByCluster(freezes []*Freeze) *ClusterIndex {
	x := &ClusterIndex{byName: map[string][]*Freeze{}, byLabel: map[label][]*Freeze{}}
	uses := map[label]int{}
	for _, f := range freezes {
		for _, l := range slices.Concat(f.requiredLabels()...) {
			uses[l]++
		}
	}
	for _, f := range freezes {
		x.add(f, uses)
	}
	return x
}

// add files a freeze under its clusters' names, or else under those of its labels that the fewest freezes share.
func (x *ClusterIndex) add(f *Freeze, uses map[label]int) {
	if names := f.GetTargets().GetClusterNames(); len(names) > 0 {
		for _, name := range names {
			x.byName[name] = append(x.byName[name], f)
		}
		return
	}
	required := f.requiredLabels()
	if len(required) == 0 {
		x.others = append(x.others, f)
		return
	}
	shared := func(choices []label) (sum int) {
		for _, l := range choices {
			sum += uses[l]
		}
		return sum
	}
	for _, l := range slices.MinFunc(required, func(a, b []label) int { return shared(a) - shared(b) }) {
		x.byLabel[l] = append(x.byLabel[l], f)
	}
}

// requiredLabels returns lists of labels. A cluster that the freeze covers has one label of each list.
func (f *Freeze) requiredLabels() (required [][]label) {
	for _, selector := range []labels.Selector{f.targets.selector, f.scope.selector} {
		if selector == nil {
			continue
		}
		requirements, _ := selector.Requirements()
		for _, r := range requirements {
			if choices := labelsThatMeet(r); len(choices) > 0 {
				required = append(required, choices)
			}
		}
	}
	return required
}

// labelsThatMeet returns the labels of which a cluster needs one to meet a requirement. It returns none if it needs none.
func labelsThatMeet(r labels.Requirement) (choices []label) {
	switch r.Operator() {
	case selection.Equals, selection.DoubleEquals, selection.In:
		for value := range r.Values() {
			choices = append(choices, label{key: r.Key(), value: value})
		}
	case selection.Exists, selection.GreaterThan, selection.LessThan:
		choices = []label{{key: r.Key(), anyValue: true}}
	default:
	}
	return choices
}

// Covering returns the freezes that cover a cluster, in no order.
func (x *ClusterIndex) Covering(cluster Cluster) (found []*Freeze) {
	try := func(candidates []*Freeze) {
		for _, f := range candidates {
			if f.CoversCluster(cluster) {
				found = append(found, f)
			}
		}
	}
	try(x.byName[cluster.Name])
	try(x.others)
	if len(x.byLabel) == 0 {
		return found
	}
	for key, value := range cluster.Labels {
		try(x.byLabel[label{key: key, value: value}])
		try(x.byLabel[label{key: key, anyValue: true}])
	}
	return found
}
