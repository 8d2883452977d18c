package store

import (
	"context"
	"database/sql"
	"sync"
)

// statements runs queries on a database, and parses each text once: parsing is most of the cost of
// a small query. Texts come only from this package, so they are few.
type statements struct {
	db       *sql.DB
	prepared sync.Map // From a text to its *sql.Stmt, which closes with db.
}

func (s *statements) QueryContext(ctx context.Context, text string, args ...any) (*sql.Rows, error) {
	known, ok := s.prepared.Load(text)
	if !ok {
		statement, err := s.db.PrepareContext(ctx, text)
		if err != nil {
			return nil, err
		}
		if known, ok = s.prepared.LoadOrStore(text, statement); ok {
			_ = statement.Close()
		}
	}
	return known.(*sql.Stmt).QueryContext(ctx, args...)
}
