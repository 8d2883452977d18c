package store

import (
	"context"
	"database/sql"
	"iter"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
)

// Distribution is a distribution as it is stored, without its status.
type Distribution struct {
	*towlinev1.Distribution
	// Content is the digest of the newest revision's recipe.
	Content []byte
	// Orphan says that a deletion leaves the objects running.
	Orphan bool
	// Progress is that of the newest revision, and nil if there is none.
	Progress *storev1.Progress
}

// Plan returns what planning needs of the distribution, but for what each cluster is to hold.
func (d *Distribution) Plan() (plan.Distribution, error) {
	planned := plan.Distribution{
		Name:      d.GetName(),
		UID:       d.GetUid(),
		Revision:  d.GetRevision(),
		Deleting:  d.GetDeleteTime() != nil,
		Orphan:    d.Orphan,
		Scope:     d.scope(),
		Released:  plan.AudienceOf(d.Progress),
		DependsOn: d.GetSpec().GetDependsOn(),
		Rollout:   d.GetSpec().GetRollout(),
	}
	var err error
	if !planned.Deleting {
		planned.Targets, err = plan.ParseTargets(d.GetSpec().GetTargets())
	}
	return planned, err
}

func scanDistribution(rows *sql.Rows) (*Distribution, error) {
	d := &Distribution{}
	return d, rows.Scan(record(&d.Distribution), &d.Content, &d.Orphan, record(&d.Progress))
}

// Distribution returns a distribution by name.
func (r Reader) Distribution(ctx context.Context, name string) (*Distribution, error) {
	return first(query(ctx, r, scanDistribution, `SELECT record, content, orphan, rollout FROM distributions WHERE name = $1`, name))
}

// Distributions yields the distributions whose names sort after after.
func (r Reader) Distributions(ctx context.Context, after string) iter.Seq2[*Distribution, error] {
	return query(ctx, r, scanDistribution, `SELECT record, content, orphan, rollout FROM distributions WHERE name > $1 ORDER BY name`, after)
}

// PutDistribution stores a distribution.
func (t *Tx) PutDistribution(ctx context.Context, d *Distribution) error {
	t.changed(Change{Topic: TopicDistribution, Distribution: d.GetName()})
	return t.exec(ctx, `INSERT INTO distributions (name, content, orphan, record, rollout) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (name) DO UPDATE SET content = $2, orphan = $3, record = $4, rollout = $5`,
		d.GetName(), d.Content, d.Orphan, d.Distribution, d.Progress)
}

// DeleteDistribution deletes a distribution with its revisions. Its assignments stay.
func (t *Tx) DeleteDistribution(ctx context.Context, name string) error {
	t.changed(Change{Topic: TopicDistribution, Distribution: name})
	return t.exec(ctx, `DELETE FROM distributions WHERE name = $1`, name)
}

// Revisions yields a distribution's revisions below a number, newest first.
func (r Reader) Revisions(ctx context.Context, distribution string, below int64) iter.Seq2[*towlinev1.Revision, error] {
	return query(ctx, r, scanRecord[*towlinev1.Revision],
		`SELECT record FROM revisions WHERE distribution = $1 AND number < $2 ORDER BY number DESC`, distribution, below)
}

// Revision returns one revision, and the digest of its recipe.
func (r Reader) Revision(ctx context.Context, distribution string, number int64) (revision *towlinev1.Revision, content []byte, _ error) {
	scan := func(rows *sql.Rows) (struct{}, error) { return struct{}{}, rows.Scan(record(&revision), &content) }
	_, err := first(query(ctx, r, scan,
		`SELECT record, content FROM revisions WHERE distribution = $1 AND number = $2`, distribution, number))
	return revision, content, err
}

// SetRolloutState records in a revision's history how its rollout is going.
func (t *Tx) SetRolloutState(ctx context.Context, distribution string, number int64, state towlinev1.RolloutState) error {
	revision, _, err := t.Revision(ctx, distribution, number)
	if err != nil {
		return err
	}
	revision.RolloutState = state
	return t.UpdateRevision(ctx, distribution, revision)
}

// UpdateRevision stores what has become of a revision.
func (t *Tx) UpdateRevision(ctx context.Context, distribution string, revision *towlinev1.Revision) error {
	t.changed(Change{Topic: TopicDistribution, Distribution: distribution})
	return t.exec(ctx, `UPDATE revisions SET record = $3 WHERE distribution = $1 AND number = $2`,
		distribution, revision.GetNumber(), revision)
}

// AddRevision stores a new revision.
func (t *Tx) AddRevision(ctx context.Context, distribution string, content []byte, revision *towlinev1.Revision) error {
	return t.exec(ctx, `INSERT INTO revisions (distribution, number, content, record) VALUES ($1, $2, $3, $4)`,
		distribution, revision.GetNumber(), content, revision)
}

// Within reports whether a user with a scope may read and change the distribution.
func (d *Distribution) Within(scope plan.Scope) bool { return scope.Covers(d.scope()) }

func (d *Distribution) scope() plan.Scope { return plan.ScopeOf(d.GetScope()).In(d.GetNamespaces()) }

// DeleteRevisions deletes a distribution's revisions up to a number, with their variants. It spares
// those that some cluster is to have, or keeps under a freeze, and those that a pin names.
func (t *Tx) DeleteRevisions(ctx context.Context, distribution string, through int64) error {
	if through < 1 {
		return nil
	}
	if err := t.Flush(ctx); err != nil {
		return err
	}
	return t.exec(ctx, `DELETE FROM revisions WHERE distribution = $1 AND number <= $2
		AND number NOT IN (SELECT revision FROM assignments WHERE distribution = $1)
		AND number NOT IN (SELECT fallback_revision FROM assignments WHERE distribution = $1 AND fallback_revision > 0)
		AND number NOT IN (SELECT pinned_revision FROM freezes WHERE pinned_distribution = $1)`, distribution, through)
}

// Variant returns what a revision comes to for one selection of its overrides.
func (r Reader) Variant(ctx context.Context, distribution string, number int64, selection uint64) (*storev1.Variant, error) {
	return first(query(ctx, r, scanRecord[*storev1.Variant],
		`SELECT record FROM variants WHERE distribution = $1 AND number = $2 AND selection = $3`, distribution, number, int64(selection)))
}

// AddVariant stores a new variant.
func (t *Tx) AddVariant(ctx context.Context, distribution string, number int64, selection uint64, variant *storev1.Variant) error {
	return t.exec(ctx, `INSERT INTO variants (distribution, number, selection, record) VALUES ($1, $2, $3, $4)`,
		distribution, number, int64(selection), variant)
}

// Recipes returns the digest of every revision's recipe.
func (r Reader) Recipes(ctx context.Context) ([][]byte, error) {
	return All(query(ctx, r, scanValue[[]byte], `SELECT DISTINCT content FROM revisions`))
}

// Variants returns the variants of every revision.
func (r Reader) Variants(ctx context.Context) ([]*storev1.Variant, error) {
	return All(query(ctx, r, scanRecord[*storev1.Variant], `SELECT DISTINCT record FROM variants`))
}
