package store

import (
	"context"
	"errors"
	"math/rand/v2"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// Freeze returns a freeze by name.
func (r Reader) Freeze(ctx context.Context, name string) (*storev1.Freeze, error) {
	return first(query(ctx, r, scanRecord[*storev1.Freeze], `SELECT record FROM freezes WHERE name = $1`, name))
}

// Freezes returns all freezes, in order of name.
func (r Reader) Freezes(ctx context.Context) ([]*storev1.Freeze, error) {
	return All(query(ctx, r, scanRecord[*storev1.Freeze], `SELECT record FROM freezes ORDER BY name`))
}

// CountFreezes counts the freezes of an author, or with no author all of them.
func (r Reader) CountFreezes(ctx context.Context, author string) (int, error) {
	if author == "" {
		return first(query(ctx, r, scanValue[int], `SELECT count(*) FROM freezes`))
	}
	return first(query(ctx, r, scanValue[int], `SELECT count(*) FROM freezes WHERE author = $1`, author))
}

// FreezesVersion returns a number that changes whenever a freeze does. It is random, so
// neither a transaction that was undone nor a restore brings one back with other freezes.
func (r Reader) FreezesVersion(ctx context.Context) (int64, error) {
	version, err := first(query(ctx, r, scanValue[int64], `SELECT version FROM freezes_version WHERE id = 1`))
	if errors.Is(err, ErrNotFound) {
		return 0, nil
	}
	return version, err
}

// PutFreeze stores a freeze.
func (t *Tx) PutFreeze(ctx context.Context, stored *storev1.Freeze) error {
	freeze := stored.GetFreeze()
	pinned := ""
	if freeze.GetRevision() != 0 {
		pinned = freeze.GetDistributions()[0]
	}
	err := t.exec(ctx, `INSERT INTO freezes (name, author, pinned_distribution, pinned_revision, record) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (name) DO UPDATE SET record = $5`, freeze.GetName(), freeze.GetAuthor(), pinned, freeze.GetRevision(), stored)
	if err != nil {
		return err
	}
	return t.freezesChanged(ctx)
}

// DeleteFreeze deletes a freeze.
func (t *Tx) DeleteFreeze(ctx context.Context, name string) error {
	if err := t.exec(ctx, `DELETE FROM freezes WHERE name = $1`, name); err != nil {
		return err
	}
	return t.freezesChanged(ctx)
}

func (t *Tx) freezesChanged(ctx context.Context) error {
	t.changed(Change{Topic: TopicFreeze})
	version := rand.Int64() | 1 //nolint:gosec // It is no secret, and need only differ from the ones before.
	return t.exec(ctx, `INSERT INTO freezes_version (id, version) VALUES (1, $1) ON CONFLICT (id) DO UPDATE SET version = $1`, version)
}

// HasThawedClusters reports whether a cluster that is connected and active has thawed, and waits for a turn of a distribution's.
func (r Reader) HasThawedClusters(ctx context.Context, distribution string) (bool, error) {
	return first(flushed(ctx, r, scanValue[bool], `SELECT EXISTS (SELECT 1 FROM assignments a JOIN clusters c ON c.name = a.cluster
		WHERE a.thawed AND a.distribution = $1 AND c.link_state = $2 AND c.mode = $3 AND NOT c.api_down)`,
		distribution, int64(LinkOnline), int64(towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE)))
}

// ClustersWithFrozenRemovals returns the clusters on which a removal may wait for a freeze.
func (r Reader) ClustersWithFrozenRemovals(ctx context.Context) ([]string, error) {
	return All(flushed(ctx, r, scanValue[string], `SELECT DISTINCT cluster FROM assignments WHERE freeze_mark IS NOT NULL AND state = $1`,
		int64(towlinev1.DeliveryState_DELIVERY_STATE_REMOVING)))
}

// ClustersAssigned returns the clusters that have an assignment of a distribution.
func (r Reader) ClustersAssigned(ctx context.Context, distribution string) ([]string, error) {
	return All(flushed(ctx, r, scanValue[string], `SELECT cluster FROM assignments WHERE distribution = $1`, distribution))
}

// KeptByFreezes returns the orders that clusters stay on while a change waits for a freeze.
func (r Reader) KeptByFreezes(ctx context.Context) ([]*storev1.Previous, error) {
	return All(flushed(ctx, r, scanRecord[*storev1.Previous],
		`SELECT DISTINCT previous FROM assignments WHERE freeze_mark IS NOT NULL AND previous IS NOT NULL`))
}

// LabelsBefore returns the labels that a cluster had when the transaction began, if the transaction has read it whole.
func (t *Tx) LabelsBefore(cluster string) (labels map[string]string, known bool) {
	slot := t.clusters[cluster]
	if slot == nil || slot.first == nil {
		return nil, false
	}
	return slot.first.GetLabels(), true
}
