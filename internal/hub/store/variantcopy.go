package store

import "context"

// CopyVariants gives a revision the variants of an earlier one, which has the same content and spec.
func (t *Tx) CopyVariants(ctx context.Context, distribution string, from, to int64) error {
	return t.exec(ctx, `INSERT INTO variants (distribution, number, selection, record)
		SELECT distribution, CAST($3 AS BIGINT), selection, record FROM variants WHERE distribution = $1 AND number = $2`,
		distribution, from, to)
}
