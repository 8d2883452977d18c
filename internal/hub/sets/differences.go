package sets

import (
	"bytes"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/distributions"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
)

// SyncDifference is a distribution that is not as a sync's last set said.
type SyncDifference struct {
	*towlinev1.SyncDifference
	// Unblocked says that the set had to skip it, and that the same set would now apply or prune it.
	Unblocked bool
}

// Differences returns the distributions in a scope that are not as a sync's last set said, in order of name.
// It works them out from the hub as it is now.
func Differences(ctx context.Context, db store.Reader, sync string, scope plan.Scope) ([]SyncDifference, error) {
	c := &comparison{reader: db, sync: sync, scope: scope}
	entries, err := c.reader.SyncEntries(ctx, sync)
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	if err := c.read(ctx); err != nil {
		return nil, err
	}
	var found []finding
	for _, entry := range entries {
		f, err := c.compare(ctx, entry)
		if err != nil {
			return nil, err
		}
		if f.why != nil {
			f.name = entry.GetDistribution().GetName()
			found = append(found, f)
		}
	}
	othersBlock := slices.ContainsFunc(found, func(f finding) bool { return f.blocks })
	differences := make([]SyncDifference, len(found))
	for i, f := range found {
		differences[i].SyncDifference = &towlinev1.SyncDifference{Distribution: f.name, Difference: f.why}
		differences[i].Unblocked = f.unblocked || f.waitsForOthers && !othersBlock
	}
	return differences, nil
}

// comparison is one reading of the hub for [Differences].
type comparison struct {
	reader    store.Reader
	sync      string
	scope     plan.Scope
	all       []*store.Distribution
	records   map[string]*store.Applied
	undecided sets.Set[string]
	// summaries is read only if something is undecided.
	summaries map[string]store.ClusterSummary
}

// finding is how one distribution differs.
type finding struct {
	name string
	why  *towlinev1.Difference
	// blocks says that the set would skip it, or would not reach all of its clusters, and so would prune nothing.
	blocks bool
	// unblocked says that nothing is in its way any more, and waitsForOthers that only those which block can be.
	unblocked, waitsForOthers bool
}

func (c *comparison) read(ctx context.Context) (err error) {
	if c.all, err = store.All(c.reader.Distributions(ctx, "")); err != nil {
		return err
	}
	var names []string
	for _, dist := range c.all {
		names = append(names, dist.GetName())
	}
	if c.records, err = c.reader.Applied(ctx, store.AppliedDistribution, names...); err != nil {
		return err
	}
	if c.undecided, err = c.reader.UndecidedDistributions(ctx); err != nil || c.undecided.Len() == 0 {
		return err
	}
	c.summaries, err = readSummaries(ctx, c.reader)
	return err
}

func (c *comparison) compare(ctx context.Context, entry *storev1.SyncEntry) (_ finding, err error) {
	name := entry.GetDistribution().GetName()
	if !distributionOf(entry).Within(c.scope) {
		return finding{}, nil
	}
	at := slices.IndexFunc(c.all, func(dist *store.Distribution) bool { return dist.GetName() == name })
	if at < 0 || !c.all[at].Within(c.scope) || c.all[at].GetDeleteTime() != nil {
		return compareDeleted(entry, at < 0), nil
	}
	var h holds
	if c.undecided.Has(name) {
		if h, err = readHolds(ctx, c.reader, name, c.summaries, c.scope); err != nil {
			return finding{}, err
		}
	}
	if entry.GetFingerprint() == nil {
		return c.compareDropped(entry, c.all[at], h)
	}
	return c.compareFiles(entry, c.all[at], h)
}

func compareDeleted(entry *storev1.SyncEntry, gone bool) finding {
	if entry.GetFingerprint() == nil {
		return finding{}
	}
	why := difference(reasonDeleted, "somebody has deleted it; the sync's next apply makes it again, unless its files go too")
	return finding{why: why, blocks: !gone, unblocked: gone && entry.GetSkipped() != nil}
}

// compareDropped is for a distribution whose files are gone.
func (c *comparison) compareDropped(entry *storev1.SyncEntry, dist *store.Distribution, h holds) (finding, error) {
	if dist.GetUid() != entry.GetDistribution().GetUid() {
		return finding{}, nil
	}
	if entry.GetSkipped() != nil && dist.GetSync() == c.sync {
		kept := slices.DeleteFunc(slices.Clone(c.all), func(other *store.Distribution) bool { return other == dist })
		free := !h.inDoubt && len(h.held) == 0 && dependentOf(dist, kept, c.scope) == ""
		return finding{why: entry.GetSkipped(), waitsForOthers: free}, nil
	}
	checksum, err := content.Checksum(dist)
	if err != nil || dist.GetSync() != "" || !bytes.Equal(checksum, entry.GetChecksum()) {
		return finding{}, err // Somebody else has taken it on.
	}
	return finding{why: difference(reasonNotPruned, "its files are gone, and the sync does not prune it; delete it if it should go")}, nil
}

// compareFiles is for a distribution that the set has.
func (c *comparison) compareFiles(entry *storev1.SyncEntry, dist *store.Distribution, h holds) (finding, error) {
	if claimant := dist.GetSync(); claimant != "" && claimant != c.sync {
		return finding{why: claimedBy(claimant), blocks: true}, nil
	}
	history := c.historyOf(dist)
	same, err := isAsFiles(entry, dist, history)
	switch {
	case err != nil:
		return finding{}, err
	case same && plan.ObjectsGivenUp(dist.Progress):
		return finding{why: rejected(reasonRolledBack), blocks: true}, nil
	case same && (dist.GetSync() != "" || entry.GetSkipped() == nil):
		return finding{why: h.difference(), blocks: len(h.held) > 0}, nil
	}
	rejection := distributions.RejectionOf(history, entry.GetFingerprint())
	switch skipped := entry.GetSkipped(); {
	case rejection != nil:
		return finding{why: rejected(rejection.GetReason()), blocks: true}, nil
	case skipped == nil:
		return finding{why: difference(reasonChanged, "somebody has applied something else; the sync's next apply changes that back")}, nil
	case h.inDoubt && !same:
		return finding{why: h.doubt(), blocks: true}, nil
	case skipped.GetReason() == reasonBlocked:
		return finding{why: skipped, waitsForOthers: true}, nil
	default:
		return finding{why: difference(skipped.GetReason(), "it was skipped, and waits for the sync to apply again"), unblocked: true}, nil
	}
}

// historyOf returns what is recorded of a distribution's files, or nil.
func (c *comparison) historyOf(dist *store.Distribution) *storev1.FileHistory {
	if history := c.records[dist.GetName()].History; history.GetUid() == dist.GetUid() {
		return history
	}
	return nil
}

// isAsFiles reports whether a distribution is as an entry's files say, whoever has applied them.
func isAsFiles(entry *storev1.SyncEntry, dist *store.Distribution, history *storev1.FileHistory) (bool, error) {
	checksum, err := content.Checksum(dist)
	byAnother := bytes.Equal(checksum, history.GetNewestChecksum()) && bytes.Equal(history.GetNewest(), entry.GetFingerprint())
	return byAnother || bytes.Equal(checksum, entry.GetChecksum()), err
}
