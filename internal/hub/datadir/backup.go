package datadir

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// Backup writes all that a restore needs to a file, or to out if the file is "-". It works while a hub serves.
func Backup(ctx context.Context, location Location, file string, out io.Writer) error {
	d, err := openDatabase(ctx, location, false)
	if err != nil {
		return err
	}
	defer func() { _ = d.Close() }()
	if _, err := d.openKeyFile(location.keyFile()); err != nil {
		return err
	}
	for _, own := range []string{location.path(databaseFile), location.keyFile(), location.path(adminFile)} {
		if sameFile(own, file) {
			return fmt.Errorf("%s is one of the hub's own files; name another for the backup", file)
		}
	}
	staging, err := os.MkdirTemp(location.DataDir, ".backup-")
	if err != nil {
		return fmt.Errorf("cannot write to the data folder: %w", err)
	}
	defer func() { _ = os.RemoveAll(staging) }()
	paths := map[string]string{
		formatEntry:  filepath.Join(staging, formatEntry),
		keyFileName:  location.keyFile(),
		databaseFile: filepath.Join(staging, databaseFile),
		adminFile:    location.path(adminFile),
	}
	if err := d.Export(ctx, paths[databaseFile]); err != nil {
		return err
	}
	if err := os.WriteFile(paths[formatEntry], []byte(backupFormat), 0o600); err != nil {
		return err
	}
	if file == "-" {
		return pack(out, paths)
	}
	return writeWith(file, 0o600, func(w io.Writer) error { return pack(w, paths) })
}
