package store

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// AuditRecord is a request through the tunnel, as it is stored.
type AuditRecord struct {
	*towlinev1.AuditRecord
	// Mutating says that the request reached its cluster, and could change something.
	Mutating bool
}

// AuditRecords yields the records with IDs below id, newest first. An empty user or cluster matches all.
func (r Reader) AuditRecords(ctx context.Context, user, cluster string, id int64) iter.Seq2[*towlinev1.AuditRecord, error] {
	return paged(id, (*towlinev1.AuditRecord).GetId, func(id int64, limit string) iter.Seq2[*towlinev1.AuditRecord, error] {
		w := &where{}
		w.add("id < $%d", id)
		w.equalIfSet("user_name", user)
		w.equalIfSet("cluster", cluster)
		return query(ctx, r, scanRecord[*towlinev1.AuditRecord],
			`SELECT record FROM audit_records`+w.String()+` ORDER BY id DESC`+limit, w.args...)
	})
}

// PutAuditRecords stores records, and numbers those that are new.
func (t *Tx) PutAuditRecords(ctx context.Context, records []AuditRecord) error {
	// A batch can have both the start and the end of one request, and a statement can write a row only once.
	rows := map[int64][]any{}
	for _, r := range records {
		if r.GetId() == 0 {
			r.Id = t.NextStamp().GetCounter()
		}
		rows[r.GetId()] = []any{r.GetId(), r.GetTime().AsTime().UnixMilli(), r.GetUser(), r.GetCluster(), r.Mutating, r.AuditRecord}
	}
	const into = "audit_records (id, created_at, user_name, cluster, weighty, record)"
	return t.insert(ctx, into, slices.Collect(maps.Values(rows)), `ON CONFLICT (id) DO UPDATE SET record = excluded.record`)
}

// TrimAuditRecords deletes the records from before a time, and all but the newest keep. Mutating ones
// are counted for each user, so that neither reads nor anybody else's requests can push them out.
func (t *Tx) TrimAuditRecords(ctx context.Context, before time.Time, keep int) error {
	return t.exec(ctx, `DELETE FROM audit_records WHERE created_at < $1 OR id IN (SELECT id FROM (
		SELECT id, row_number() OVER (PARTITION BY CASE WHEN weighty THEN user_name END ORDER BY id DESC) AS place FROM audit_records
	) AS ranked WHERE place > $2)`, before.UnixMilli(), keep)
}
