package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/towline-io/towline/test/expect"
)

func TestARotationKnowsEverySealedColumn(t *testing.T) {
	s := initialised(t, openers["SQLite"](t))
	inSchema, err := All(query(t.Context(), s.Reader, scanValue[string], `SELECT t.name || '.' || c.name
		FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table' AND c.name LIKE '%sealed%' ORDER BY 1`))
	check(t, err)
	known := []string{"sign_ins.sealed"} // A rotation deletes its rows.
	for _, c := range sealedColumns {
		known = append(known, c.table+"."+c.column)
		primaryKey, err := All(query(t.Context(), s.Reader, scanValue[string], `SELECT name FROM pragma_table_info($1) WHERE pk > 0`, c.table))
		check(t, err)
		same(t, "the primary key of "+c.table, primaryKey, []string{c.key})
	}
	slices.Sort(known)
	same(t, "sealedColumns, which must list each sealed column of the schema", known, inSchema)
}

// addName stands in for encryption, and shows under which name a value was sealed.
func addName(name, sealed []byte) ([]byte, error) {
	return slices.Concat(name, []byte(":"), sealed), nil
}

func putBlobs(t *testing.T, s *Store, count int, value string) {
	t.Helper()
	write(t, s, func(tx *Tx) error {
		for i := range count {
			check(t, tx.PutBlob(t.Context(), []byte{0, byte(i)}, []byte(value)))
		}
		return nil
	})
}

func TestResealReachesEachValueOnceOrNone(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		const blobs = 2*pageRows + 1
		ctx := t.Context()
		putBlobs(t, s, blobs, "old")
		write(t, s, func(tx *Tx) error {
			return tx.AddUpload(ctx, "up", "ann", []byte("old"), time.Now().Add(time.Hour), 9, 99)
		})

		err := s.Update(ctx, func(tx *Tx) error {
			_, err := tx.Reseal(ctx, func(name, sealed []byte) ([]byte, error) {
				if bytes.Equal(name, []byte{0, 200}) {
					return nil, errors.New("it does not open")
				}
				return addName(name, sealed)
			})
			return err
		})
		expect.Contains(t, fmt.Sprint(err), "the row of blobs with the digest 00c8 is damaged")

		write(t, s, func(tx *Tx) error {
			count, err := tx.Reseal(ctx, addName)
			same(t, "the number of values", count, blobs+2)
			return err
		})
		for i := range blobs {
			blob, err := s.Blob(ctx, []byte{0, byte(i)})
			check(t, err)
			same(t, "a blob", blob, append([]byte{0, byte(i)}, ":old"...))
		}
		upload, err := s.Upload(ctx, "up", "ann", time.Now())
		check(t, err)
		same(t, "the upload", string(upload), "up:old")
	})
}

func TestAProcessWithAnOldKeyWritesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		s.UseKey([]byte("old"))
		write(t, s, func(tx *Tx) error {
			return tx.AddKeyRotation(t.Context(), KeyRotation{OldKeyID: []byte("old"), SealedDigestKey: []byte{1}}, []byte("new"))
		})
		err := s.Update(t.Context(), func(tx *Tx) error { return tx.PutBlob(t.Context(), []byte{1}, []byte{1}) })
		if !errors.Is(err, ErrKeyRotated) || !Transient(err) {
			t.Errorf("a write gives %v", err)
		}
		same(t, "the number of blobs", number(t, s, `SELECT count(*) FROM blobs`), 0)

		s.UseKey([]byte("new"))
		check(t, s.EraseOldData(t.Context(), t.TempDir()))
		same(t, "the number of erased rotations", number(t, s, `SELECT count(*) FROM key_rotations WHERE erased`), 1)
	})
}

func TestAnImportedDatabaseRefusesAnotherKey(t *testing.T) {
	file := initialised(t, openers["SQLite"](t))
	write(t, file, func(tx *Tx) error {
		return tx.AddKeyRotation(t.Context(), KeyRotation{OldKeyID: []byte("old"), SealedDigestKey: []byte{1}}, []byte("new"))
	})
	s := migrated(t, openers["PostgreSQL"](t))
	check(t, s.Import(t.Context(), file))

	s.UseKey([]byte("old"))
	err := s.Update(t.Context(), func(tx *Tx) error { return tx.PutBlob(t.Context(), []byte{1}, []byte{1}) })
	same(t, "whether the write is refused", errors.Is(err, ErrKeyRotated), true)
}

func TestErasingLeavesNoDeletedValueInSQLitesFiles(t *testing.T) {
	const deleted = "a deleted value"
	dir := filepath.Join(t.TempDir(), "it's here")
	check(t, os.Mkdir(dir, 0o700))
	s := initialised(t, func() (*Store, error) { return OpenSQLite(filepath.Join(dir, "hub.db")) })
	isOnDisk := func() bool {
		file, err := os.ReadFile(filepath.Join(dir, "hub.db"))
		check(t, err)
		log, err := os.ReadFile(filepath.Join(dir, "hub.db-wal"))
		check(t, err)
		return bytes.Contains(file, []byte(deleted)) || bytes.Contains(log, []byte(deleted))
	}
	putBlobs(t, s, 50, strings.Repeat(deleted, 1000))
	write(t, s, func(tx *Tx) error { return tx.exec(t.Context(), `DELETE FROM blobs`) })
	same(t, "whether it is on disk before", isOnDisk(), true)

	expect.Contains(t, fmt.Sprint(s.EraseOldData(t.Context(), filepath.Join(dir, "absent"))), "not a writable directory")
	check(t, s.EraseOldData(t.Context(), dir))
	same(t, "whether it is on disk afterwards", isOnDisk(), false)
}
