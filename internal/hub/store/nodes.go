package store

import (
	"context"
	"iter"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// Nodes yields a cluster's nodes whose names sort after after.
func (r Reader) Nodes(ctx context.Context, cluster, after string) iter.Seq2[*towlinev1.Node, error] {
	return paged(after, (*towlinev1.Node).GetName, func(after, limit string) iter.Seq2[*towlinev1.Node, error] {
		return query(ctx, r, scanRecord[*towlinev1.Node], `SELECT record FROM nodes WHERE cluster = $1 AND name > $2 ORDER BY name`+limit, cluster, after)
	})
}

// NodeNames returns the names of a cluster's nodes.
func (r Reader) NodeNames(ctx context.Context, cluster string) ([]string, error) {
	return All(query(ctx, r, scanValue[string], `SELECT name FROM nodes WHERE cluster = $1`, cluster))
}

// CountNodes counts a cluster's nodes.
func (r Reader) CountNodes(ctx context.Context, cluster string) (int, error) {
	return first(query(ctx, r, scanValue[int], `SELECT count(*) FROM nodes WHERE cluster = $1`, cluster))
}

// ChangeNodes deletes some nodes of a cluster from an earlier transaction, and then stores others, whose names differ.
func (t *Tx) ChangeNodes(ctx context.Context, cluster string, gone []string, updated []*towlinev1.Node) error {
	if len(gone) > 0 {
		if err := t.exec(ctx, `DELETE FROM nodes WHERE cluster = $1 AND name `+t.in(2), cluster, gone); err != nil {
			return err
		}
	}
	rows := make([][]any, len(updated))
	for i, node := range updated {
		rows[i] = []any{cluster, node.GetName(), node}
	}
	into, replace := upsert("nodes", "cluster, name", "record")
	return t.insert(ctx, into, rows, replace)
}
