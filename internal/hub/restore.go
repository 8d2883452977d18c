package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/towline-io/towline/internal/hub/fleet"
)

// Restoration is what a restore has done.
type Restoration struct {
	fleet.Restored
	Taken time.Time
	// SetAside is the folder with the files that were there before, if any were.
	SetAside string
}

// Restore makes a data folder what a backup has. Nothing in it is touched until all of the backup
// has been read and opened, and what was there is then moved aside.
func Restore(ctx context.Context, config Config, backup io.Reader) (r Restoration, err error) {
	if config.DataDir == "" {
		return r, errNoDataDir
	}
	lock, err := lockFolder(config.DataDir)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	staging, err := os.MkdirTemp(config.DataDir, ".restore-")
	if err != nil {
		return r, err
	}
	defer func() { _ = os.RemoveAll(staging) }()
	if r.Taken, err = unpack(backup, staging); err != nil {
		return r, fmt.Errorf("cannot restore from that file, so nothing was changed: %w", err)
	}
	f, err := openFleet(ctx, Config{DataDir: staging})
	if err != nil {
		return r, fmt.Errorf("cannot open the backup, so nothing was changed: %w", err)
	}
	r.Restored, err = f.Restore(ctx, r.Taken)
	if err := errors.Join(err, f.Store.Close(), writeFile(filepath.Join(staging, caFile), f.CA.Bundle(), 0o644)); err != nil {
		return r, err
	}
	// The database goes first and comes last, so that a restore which is cut short leaves no hub to start.
	leaving, coming := []string{databaseFile, databaseFile + "-wal", databaseFile + "-shm", caFile, adminFile}, []string{caFile, adminFile, databaseFile}
	if config.KeyFile == "" {
		leaving, coming = append(leaving, keyFileName), append([]string{keyFileName}, coming...)
	} else if err := placeKey(filepath.Join(staging, keyFileName), config.KeyFile); err != nil {
		return r, err
	}
	aside, err := os.MkdirTemp(config.DataDir, "replaced-"+time.Now().UTC().Format("20060102-150405")+"-")
	if err == nil {
		err = move(config.DataDir, aside, leaving)
	}
	if err != nil {
		return r, err
	}
	if os.Remove(aside) != nil { // Only an empty folder can be removed.
		r.SetAside = aside
	}
	return r, move(staging, config.DataDir, coming)
}

// placeKey puts a backup's key where --key-file says. It never overwrites one, which may be shared.
func placeKey(from, to string) error {
	key, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	switch there, err := os.ReadFile(to); {
	case errors.Is(err, fs.ErrNotExist):
		return writeFile(to, key, 0o600)
	case err == nil && !bytes.Equal(bytes.TrimSpace(there), bytes.TrimSpace(key)):
		return fmt.Errorf("%s is not the backup's key, so nothing was changed; move it away, or give --key-file another place", to)
	default:
		return err
	}
}

// move moves those of some files that exist.
func move(from, to string, names []string) error {
	for _, name := range names {
		if err := os.Rename(filepath.Join(from, name), filepath.Join(to, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return syncFolder(to)
}
