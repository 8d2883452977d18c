package datadir

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// A backup is a .tar.gz of backupEntries, in that order. The first says which format it is, and its time
// is when the backup was taken. The database is SQLite, whatever the hub's is. The last is there if the
// data folder had it.
const (
	formatEntry  = "towline-backup"
	backupFormat = "1\n"
)

var backupEntries = []string{formatEntry, keyFileName, databaseFile, adminFile}

var errNoBackup = errors.New("it is not a backup from `towline-hub backup`")

// pack writes a backup of a location, with its key and a copy of its database.
func pack(w io.Writer, location Location, key []byte, database *os.File) error {
	compressed := gzip.NewWriter(w)
	archive := tar.NewWriter(compressed)
	if err := packBytes(archive, formatEntry, []byte(backupFormat)); err != nil {
		return err
	}
	if err := packBytes(archive, keyFileName, key); err != nil {
		return err
	}
	if err := packFile(archive, databaseFile, database); err != nil {
		return err
	}
	if err := packPath(archive, adminFile, location.path(adminFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(archive.Close(), compressed.Close())
}

func packBytes(archive *tar.Writer, name string, data []byte) error {
	header := &tar.Header{Name: name, Mode: 0o600, Size: int64(len(data)), ModTime: time.Now()}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err := archive.Write(data)
	return err
}

func packPath(archive *tar.Writer, name, from string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return packFile(archive, name, file)
}

func packFile(archive *tar.Writer, name string, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: info.Size(), ModTime: info.ModTime()}); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}

// unpack reads a whole backup into a folder, and returns when it was taken.
func unpack(r io.Reader, dir string) (taken time.Time, _ error) {
	plain, err := gzip.NewReader(r)
	if err != nil {
		return time.Time{}, errNoBackup
	}
	archive := tar.NewReader(plain)
	if taken, err = readFormat(archive); err != nil {
		return time.Time{}, err
	}
	for _, name := range backupEntries[1:] {
		if err := unpackFile(archive, name, dir); err != nil {
			return time.Time{}, fmt.Errorf("it is damaged or cut short, or there is no room for it: %w", err)
		}
	}
	// The checksum is at the very end.
	switch _, err := io.CopyN(io.Discard, plain, 1<<20); {
	case err == nil:
		return time.Time{}, errors.New("it is damaged: more follows its end")
	case !errors.Is(err, io.EOF):
		return time.Time{}, fmt.Errorf("it is damaged: %w", err)
	}
	return taken, nil
}

func readFormat(archive *tar.Reader) (taken time.Time, _ error) {
	header, err := archive.Next()
	if err != nil || header.Name != formatEntry {
		return time.Time{}, errNoBackup
	}
	format, _ := io.ReadAll(io.LimitReader(archive, 16))
	if string(format) != backupFormat {
		return time.Time{}, fmt.Errorf("it has the format %q, which this hub does not know; restore it with a newer one", bytes.TrimSpace(format))
	}
	return header.ModTime, nil
}

func unpackFile(archive *tar.Reader, name, dir string) error {
	header, err := archive.Next()
	switch {
	case errors.Is(err, io.EOF) && name == adminFile:
		return nil
	case err != nil:
		return err
	case header.Name != name:
		return fmt.Errorf("it lacks %s", name)
	}
	return writeWith(filepath.Join(dir, name), 0o600, func(w io.Writer) error {
		_, err := io.CopyN(w, archive, header.Size)
		return err
	})
}
