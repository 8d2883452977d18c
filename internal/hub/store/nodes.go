package store

import (
	"context"
	"database/sql"
	"iter"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// Nodes yields a cluster's nodes whose names sort after after.
func (r Reader) Nodes(ctx context.Context, cluster, after string) iter.Seq2[*towlinev1.Node, error] {
	return paged(after, (*towlinev1.Node).GetName, func(after, limit string) iter.Seq2[*towlinev1.Node, error] {
		return query(ctx, r, scanRecord[*towlinev1.Node],
			`SELECT record FROM nodes WHERE cluster = $1 AND name > $2 ORDER BY name`+limit, cluster, after)
	})
}

// NodeSizes returns the size in bytes of each of a cluster's nodes, by name.
func (r Reader) NodeSizes(ctx context.Context, cluster string) (map[string]int, error) {
	sizes := map[string]int{}
	_, err := All(query(ctx, r, func(rows *sql.Rows) (none struct{}, err error) {
		var (
			name string
			size int
		)
		err = rows.Scan(&name, &size)
		sizes[name] = size
		return none, err
	}, `SELECT name, length(record) FROM nodes WHERE cluster = $1`, cluster))
	return sizes, err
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
