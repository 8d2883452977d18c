package store

import (
	"context"
	"database/sql"
	"errors"
	"strings"
)

var errDatabaseInUse = errors.New("another program is using the database, as a backup does")

// EraseOldData rewrites the database without its deleted and replaced values, and marks every rotation of the key as erased.
// SQLite needs a folder with room for a copy of the database. No hub may be serving.
func (s *Store) EraseOldData(ctx context.Context, tempFolder string) error {
	var err error
	if file, ok := s.engine.(*sqliteFile); ok {
		err = file.vacuum(ctx, tempFolder)
	} else {
		err = s.postgres.vacuum(ctx)
	}
	if err != nil {
		return s.engine.classify(err)
	}
	return s.Update(ctx, func(tx *Tx) error { return tx.exec(ctx, `UPDATE key_rotations SET erased = TRUE`) })
}

// vacuum rewrites the tables that have had sealed values. ANALYZE replaces the samples of those in the planner's statistics.
func (p *postgres) vacuum(ctx context.Context) error {
	tables := []string{"sign_ins", "login_codes"}
	for _, column := range sealedColumns {
		tables = append(tables, column.table)
	}
	_, err := p.migration.ExecContext(ctx, `VACUUM (FULL, ANALYZE) `+strings.Join(tables, ", "))
	if isLockTimeout(err) {
		return errDatabaseInUse
	}
	return err
}

// vacuum rewrites the file, which then has no free pages, and empties the write-ahead log.
func (f *sqliteFile) vacuum(ctx context.Context, tempFolder string) (err error) {
	conn, err := f.write.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	if err := emptyLog(ctx, conn); err != nil { // That makes room.
		return err
	}
	// VACUUM works on a temporary copy, which would otherwise be in memory. The folder is a setting of the whole process.
	quoted := "'" + strings.ReplaceAll(tempFolder, "'", "''") + "'"
	if _, err := conn.ExecContext(ctx, `PRAGMA temp_store = FILE; PRAGMA temp_store_directory = `+quoted); err != nil {
		return err
	}
	defer func() {
		_, resetErr := conn.ExecContext(context.WithoutCancel(ctx), `PRAGMA temp_store_directory = ''; PRAGMA temp_store = MEMORY`)
		err = errors.Join(err, resetErr)
	}()
	if _, err := conn.ExecContext(ctx, `VACUUM`); err != nil {
		return err
	}
	return emptyLog(ctx, conn)
}

// emptyLog moves the write-ahead log's pages into the database, and cuts the log to nothing.
func emptyLog(ctx context.Context, conn *sql.Conn) error {
	var busy, pages, moved int
	if err := conn.QueryRowContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&busy, &pages, &moved); err != nil {
		return err
	}
	if busy != 0 {
		return errDatabaseInUse
	}
	return nil
}
