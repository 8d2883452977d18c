package store

import (
	"context"
	"fmt"
)

// sealedColumn is a column whose values are encrypted with the key file.
type sealedColumn struct {
	table, column string
	// key is the table's primary key.
	key string
	// name returns what a value is sealed under, from the key of its row.
	name func(key string) string
}

// sealedColumns is all that a rotation of the key file encrypts anew. A column that is missing here is lost in a rotation.
// The exceptions are sign-ins and login codes, which a rotation deletes.
var sealedColumns = []sealedColumn{
	{table: "authorities", column: "sealed_key", key: "number", name: always("ca key")},
	{table: "key_rotations", column: "sealed_digest_key", key: "number", name: always(DigestKeyName)},
	{table: "blobs", column: "sealed", key: "digest", name: keyAfter("")},
	{table: "notifiers", column: "sealed_receiver", key: "name", name: keyAfter("notifier ")},
	{table: "uploads", column: "sealed", key: "id", name: keyAfter("")},
}

func always(name string) func(string) string { return func(string) string { return name } }

func keyAfter(prefix string) func(string) string {
	return func(key string) string { return prefix + key }
}

// Resealer opens a value that is sealed under a name, and seals it with another key.
type Resealer func(name, sealed []byte) ([]byte, error)

// Reseal replaces every sealed value, and returns their number. It has one value in memory at a time.
// It deletes sign-ins and login codes, since their tokens have proofs that only the old key can check.
func (t *Tx) Reseal(ctx context.Context, reseal Resealer) (total int, _ error) {
	if err := t.DeleteSignIns(ctx); err != nil {
		return 0, err
	}
	for _, column := range sealedColumns {
		count, err := t.resealColumn(ctx, column, reseal)
		if err != nil {
			return 0, err
		}
		total += count
	}
	return total, nil
}

func (t *Tx) resealColumn(ctx context.Context, c sealedColumn, reseal Resealer) (count int, _ error) {
	var last any
	for {
		keys, err := t.keysOfSealedRows(ctx, c, last)
		if err != nil || len(keys) == 0 {
			return count, err
		}
		for _, key := range keys {
			if err := t.resealRow(ctx, c, key, reseal); err != nil {
				return 0, err
			}
		}
		count += len(keys)
		last = keys[len(keys)-1]
	}
}

// keysOfSealedRows returns the next page of the rows that have a value. after is nil for the first page.
func (t *Tx) keysOfSealedRows(ctx context.Context, c sealedColumn, after any) ([]any, error) {
	var filter where
	filter.add("length(" + c.column + ") > 0")
	if after != nil {
		filter.add(c.key+" > $%d", after)
	}
	text := fmt.Sprintf(`SELECT %s FROM %s%s ORDER BY 1 LIMIT %d`, c.key, c.table, filter.String(), pageRows)
	return All(query(ctx, t.Reader, scanValue[any], text, filter.args...))
}

func (t *Tx) resealRow(ctx context.Context, c sealedColumn, key any, reseal Resealer) error {
	sealed, err := first(query(ctx, t.Reader, scanValue[[]byte], `SELECT `+c.column+` FROM `+c.table+` WHERE `+c.key+` = $1`, key))
	if err != nil {
		return err
	}
	plainKey, shownKey := fmt.Sprint(key), fmt.Sprint(key)
	if binary, ok := key.([]byte); ok {
		plainKey, shownKey = string(binary), fmt.Sprintf("%x", binary)
	}
	resealed, err := reseal([]byte(c.name(plainKey)), sealed)
	if err != nil {
		return fmt.Errorf("the row of %s with the %s %s is damaged: %w", c.table, c.key, shownKey, err)
	}
	return t.exec(ctx, `UPDATE `+c.table+` SET `+c.column+` = $2 WHERE `+c.key+` = $1`, key, resealed)
}
