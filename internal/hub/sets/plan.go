package sets

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/clusters"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/distributions"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
)

// setPlan is all that a set does to the hub as one reader sees it. Making it writes nothing.
type setPlan struct {
	*Service
	*parsedSet
	reader  store.Reader
	scope   plan.Scope
	lineage *distributions.Lineage

	fleet
	// own has the set's distributions in their order, and others has all the rest by name.
	own, others []*member
	// undecided has the names with an assignment that is Held or has a restore's mark.
	undecided sets.Set[string]

	// records and entries have what must be stored besides distributions and clusters. An entry that is nil is deleted.
	records []*store.Applied
	entries map[string]*storev1.SyncEntry

	warnings, refusals []string
}

// fate is what becomes of a distribution's own record.
type fate int

const (
	// untouched is for one that the set does not have, and does not prune.
	untouched fate = iota
	applied
	pruned
	// skipped is for one that the set would apply or prune, and may not.
	skipped
)

// member is one distribution in a plan.
type member struct {
	// file and draft are nil if the set lacks it.
	file  *distributionFile
	draft *distributions.Draft
	// before is nil if it is new. after is what the set leaves.
	before, after *store.Distribution
	record        *store.Applied
	history       *storev1.FileHistory

	fate       fate
	difference *towlinev1.Difference
	holds      holds
	// movesToAnotherSync says that it is not pruned, since another sync has files for it.
	movesToAnotherSync bool

	gained, lost []string
	targetCount  int32
	warnings     []string
	// settings and groups are only in a diff.
	settings string
	groups   []*content.DiffGroup
}

func (m *member) name() string { return m.after.GetName() }

func (m *member) skip(why *towlinev1.Difference) {
	m.fate = skipped
	m.difference = why
	m.after = clone(m.before)
}

func (m *member) isNewRevision() bool { return m.fate == applied && m.draft.IsNewRevision() }

func clone(dist *store.Distribution) *store.Distribution {
	copied := *dist
	copied.Distribution = proto.CloneOf(dist.Distribution)
	return &copied
}

func (s *Service) plan(ctx context.Context, db store.Reader, set *parsedSet) (*setPlan, error) {
	p := &setPlan{
		Service:   s,
		parsedSet: set,
		reader:    db,
		scope:     access.ScopeOf(set.user),
		lineage:   distributions.NewLineage(db, set.options.GetSource()),
		entries:   map[string]*storev1.SyncEntry{},
	}
	steps := []func(context.Context) error{
		p.planClusters, p.readMembers, p.decideOwn, p.protectHeirs, p.decidePruning, p.checkDependencies,
		p.findMoves, p.checkRemovals, p.planRecords, p.planClaims, p.checkRelabels, p.checkPass, p.warnOfUnusedPass,
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *setPlan) members() []*member { return slices.Concat(p.own, p.others) }

// refuse returns a refusal if the set is to be applied. A diff notes it, and goes on.
func (p *setPlan) refuse(refusal error) error {
	if refusal == nil || p.purpose == clusters.ToApply {
		return refusal
	}
	p.refusals = append(p.refusals, status.Convert(refusal).Message())
	return nil
}

// readMembers drafts the set's distributions, and reads all others.
func (p *setPlan) readMembers(ctx context.Context) (err error) {
	if p.undecided, err = p.reader.UndecidedDistributions(ctx); err != nil {
		return err
	}
	rest := map[string]*store.Distribution{}
	for dist, err := range p.reader.Distributions(ctx, "") {
		if err != nil {
			return err
		}
		rest[dist.GetName()] = dist
	}
	for _, file := range p.files {
		draft, err := p.distributions.Draft(ctx, p.reader, p.user, file.parsed, p.all)
		if err != nil {
			return inFile(file.path, err)
		}
		m := &member{file: file, draft: draft, after: draft.After, fate: applied}
		if draft.Before.GetRevision() > 0 {
			m.before = draft.Before
		}
		p.own = append(p.own, m)
		delete(rest, m.name())
	}
	for _, name := range slices.Sorted(maps.Keys(rest)) {
		p.others = append(p.others, &member{before: rest[name], after: clone(rest[name])})
	}
	return p.readRecords(ctx)
}

func (p *setPlan) readRecords(ctx context.Context) error {
	var names []string
	for _, m := range p.members() {
		names = append(names, m.name())
	}
	records, err := p.reader.Applied(ctx, store.AppliedDistribution, names...)
	for _, m := range p.members() {
		m.record = records[m.name()]
	}
	return err
}

func (p *setPlan) checkDependencies(context.Context) error {
	var all []*store.Distribution
	for _, m := range p.members() {
		all = append(all, m.after)
	}
	for _, m := range p.own {
		if m.fate != applied {
			continue
		}
		if err := m.draft.CheckDependencies(all); err != nil {
			return inFile(m.file.path, err)
		}
	}
	return nil
}

func (p *setPlan) buildVariants() error {
	for _, m := range p.own {
		if m.fate != applied {
			continue
		}
		if err := m.draft.BuildVariants(p.all); err != nil {
			return inFile(m.file.path, err)
		}
	}
	return nil
}
