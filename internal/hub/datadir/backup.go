package datadir

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/towline-io/towline/internal/hub/vault"
)

// transferSize is how much of a backup is read or written at a time.
const transferSize = 64 << 10

// Backup writes all that a restore needs to a file, or to out if the file is "-". It works while a hub serves.
func Backup(ctx context.Context, location Location, file string, out io.Writer) error {
	d, err := openDatabase(ctx, location, false)
	if err != nil {
		return err
	}
	defer func() { _ = d.Close() }()
	key, keys, err := d.readKey(location.keyFile())
	if err != nil {
		return err
	}
	for _, own := range []string{location.path(databaseFile), location.keyFile(), location.path(adminFile)} {
		if sameFile(own, file) {
			return fmt.Errorf("%s is one of the hub's own files; name another for the backup", file)
		}
	}
	tidyDataFolder(location.DataDir)
	copied, err := d.exportUnnamed(ctx, placesForCopy(location, file))
	if err != nil {
		return err
	}
	defer func() { _ = copied.Close() }()
	if err := d.checkNotRotated(ctx, keys); err != nil {
		return err
	}
	write := func(w io.Writer) error {
		buffered := bufio.NewWriterSize(interruptibleWriter{ctx, w}, transferSize)
		if err := pack(buffered, location, key, copied); err != nil {
			return err
		}
		return buffered.Flush()
	}
	if file == "-" {
		return write(out)
	}
	return writeBackupFile(file, write)
}

// checkNotRotated refuses a copy of the database that a key may not open.
func (d *database) checkNotRotated(ctx context.Context, keys *vault.Vault) (err error) {
	if d.info, err = d.Inspect(ctx); err != nil {
		return d.cannotOpen(err)
	}
	if !d.opens(keys) {
		return errors.New("the key file was rotated during the backup, so none was written; make it again")
	}
	return nil
}

// placesForCopy returns the folders in which to try to copy the database. The hub's own disk may be full.
func placesForCopy(location Location, file string) []string {
	if file == "-" {
		return []string{location.DataDir, os.TempDir()}
	}
	return []string{filepath.Dir(file), location.DataDir}
}

// exportUnnamed copies the database to the first of some folders that has room. The copy is open, and has no name,
// so it goes with the process however that ends.
func (d *database) exportUnnamed(ctx context.Context, folders []string) (*os.File, error) {
	var failures []error
	for _, folder := range folders {
		deleteLeftScratch(folder)
	}
	for _, folder := range folders {
		copied, err := d.exportTo(ctx, folder)
		if err == nil {
			return copied, nil
		}
		if ctx.Err() != nil {
			return nil, errInterrupted
		}
		failures = append(failures, fmt.Errorf("cannot copy the database to %s: %w", folder, err))
	}
	return nil, errors.Join(failures...)
}

func (d *database) exportTo(ctx context.Context, folder string) (*os.File, error) {
	work, err := newScratch(folder)
	if err != nil {
		return nil, err
	}
	defer work.remove()
	if err := d.Export(ctx, work.path(databaseFile)); err != nil {
		return nil, err
	}
	return os.Open(work.path(databaseFile))
}

// writeBackupFile is writeWith, with the unfinished file in a scratch folder, since it has the key.
func writeBackupFile(file string, write func(io.Writer) error) error {
	work, err := newScratch(filepath.Dir(file))
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", file, err)
	}
	defer work.remove()
	return writeByWayOf(work.dir, file, 0o600, write)
}
