package store

import (
	"context"
	"database/sql"
	"sync"
)

// statements runs SQLite's statements, and parses each text once: parsing is most of the cost of a
// small query. Texts come only from this package, so they are few.
//
// A statement that has started is not interrupted. That would take two goroutines for each, and close its connection.
type statements struct {
	prepare  func(context.Context, string) (*sql.Stmt, error)
	prepared sync.Map // From a text to its *sql.Stmt.
}

func (s *statements) get(ctx context.Context, text string) (*sql.Stmt, error) {
	known, ok := s.prepared.Load(text)
	if !ok {
		statement, err := s.prepare(context.WithoutCancel(ctx), text)
		if err != nil {
			return nil, err
		}
		if known, ok = s.prepared.LoadOrStore(text, statement); ok {
			_ = statement.Close()
		}
	}
	return known.(*sql.Stmt), ctx.Err()
}

func (s *statements) QueryContext(ctx context.Context, text string, args ...any) (*sql.Rows, error) {
	statement, err := s.get(ctx, text)
	if err != nil {
		return nil, err
	}
	return statement.QueryContext(context.Background(), args...)
}

func (s *statements) ExecContext(ctx context.Context, text string, args ...any) (sql.Result, error) {
	statement, err := s.get(ctx, text)
	if err != nil {
		return nil, err
	}
	return statement.ExecContext(context.Background(), args...)
}

func (s *statements) close() {
	for _, statement := range s.prepared.Range {
		_ = statement.(*sql.Stmt).Close()
	}
}
