package hub

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// A backup is a .tar.gz of these, in this order. Its database is SQLite, whatever the hub's is.
// The first says which format it is, and its time is
// when the backup was taken. The last is there if the data folder had it.
const (
	formatEntry  = "towline-backup"
	backupFormat = "1\n"
)

var backupEntries = []string{formatEntry, keyFileName, databaseFile, adminFile}

// Backup writes all that a restore needs to a file, or to out if the file is "-". It works while a hub serves.
func Backup(ctx context.Context, config Config, file string, out io.Writer) error {
	d, err := openDatabase(ctx, config, false)
	if err != nil {
		return err
	}
	defer func() { _ = d.Close() }()
	if _, err := d.keys(config.keyFile()); err != nil {
		return err
	}
	for _, own := range []string{filepath.Join(config.DataDir, databaseFile), config.keyFile(), filepath.Join(config.DataDir, adminFile)} {
		if sameFile(own, file) {
			return fmt.Errorf("%s is one of the hub's own files; name another for the backup", file)
		}
	}
	staging, err := os.MkdirTemp(config.DataDir, ".backup-")
	if err != nil {
		return fmt.Errorf("cannot write to the data folder: %w", err)
	}
	defer func() { _ = os.RemoveAll(staging) }()
	paths := map[string]string{
		formatEntry: filepath.Join(staging, formatEntry), keyFileName: config.keyFile(),
		databaseFile: filepath.Join(staging, databaseFile), adminFile: filepath.Join(config.DataDir, adminFile),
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

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

func pack(w io.Writer, paths map[string]string) error {
	compressed := gzip.NewWriter(w)
	archive := tar.NewWriter(compressed)
	for _, name := range backupEntries {
		file, err := os.Open(paths[name])
		if name == adminFile && errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		info, err := file.Stat()
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: info.Size(), ModTime: info.ModTime()})
		}
		if err == nil {
			_, err = io.Copy(archive, file)
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), compressed.Close())
}

// unpack reads a whole backup into a folder, and returns when it was taken.
func unpack(r io.Reader, dir string) (taken time.Time, err error) {
	plain, err := gzip.NewReader(r)
	if err != nil {
		return taken, errors.New("it is not a backup from `towline-hub backup`")
	}
	archive := tar.NewReader(plain)
	for i, name := range backupEntries {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && name == adminFile:
			continue
		case i == 0 && (err != nil || header.Name != name):
			return taken, errors.New("it is not a backup from `towline-hub backup`")
		case err == nil && header.Name != name:
			err = fmt.Errorf("it lacks %s", name)
		case err == nil && i == 0:
			if format, _ := io.ReadAll(io.LimitReader(archive, 16)); string(format) != backupFormat {
				return taken, fmt.Errorf("it has the format %q, which this hub does not know; restore it with a newer one", bytes.TrimSpace(format))
			}
			taken = header.ModTime
		case err == nil:
			err = writeWith(filepath.Join(dir, name), 0o600, func(w io.Writer) error { _, err := io.CopyN(w, archive, header.Size); return err })
		}
		if err != nil {
			return taken, fmt.Errorf("it is damaged or cut short, or there is no room for it: %w", err)
		}
	}
	if _, err := io.CopyN(io.Discard, plain, 1<<20); !errors.Is(err, io.EOF) { // The checksum is at the very end.
		return taken, fmt.Errorf("it is damaged: %w", cmp.Or(err, errors.New("more follows its end")))
	}
	return taken, nil
}
