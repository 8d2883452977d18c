package hub

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/store"
)

// Restoration is what a restore has done.
type Restoration struct {
	fleet.Restored
	Taken time.Time
	// SetAside is the folder with the files that were there before, if any were.
	SetAside string
}

// Restore makes a data folder, and an empty PostgreSQL database if there is one, what a backup has.
// Nothing is touched until all of the backup has been read and opened, and the files that were there are then moved aside.
func Restore(ctx context.Context, config Config, backup io.Reader) (r Restoration, err error) {
	address, err := config.databaseURL()
	if err != nil || config.DataDir == "" {
		return r, cmp.Or(err, errNoDataDir)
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
	f, err := openFleet(ctx, Config{DataDir: staging}, nil)
	if err != nil {
		return r, fmt.Errorf("cannot open the backup, so nothing was changed: %w", err)
	}
	r.Restored, err = f.Restore(ctx, r.Taken)
	err = cmp.Or(err, describeHub(staging, f.CA().Bundle(), address != ""))
	if err == nil && config.KeyFile != "" {
		err = checkKeyPlace(filepath.Join(staging, keyFileName), config.KeyFile)
	}
	if err == nil && address != "" {
		err = importInto(ctx, config, f.Store)
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return r, err
	}

	// The database goes first and comes last, so that a restore which is cut short leaves no hub to start.
	leaving, coming := []string{databaseFile, databaseFile + "-wal", databaseFile + "-shm", postgresMark, caFile, adminFile}, []string{caFile, adminFile, postgresMark}
	if address == "" {
		coming = append(coming, databaseFile)
	}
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

// importInto fills the PostgreSQL database of a configuration.
func importInto(ctx context.Context, config Config, from *store.Store) error {
	d, err := openDatabase(ctx, config, true)
	if err != nil {
		return err
	}
	if err = store.ErrNotEmpty; d.survey.SealedKey == nil {
		err = d.Alone(ctx, func() error {
			if err := d.Migrate(ctx); err != nil {
				return err
			}
			return d.Import(ctx, from)
		})
	}
	if errors.Is(err, store.ErrNotEmpty) {
		err = fmt.Errorf("%w, so nothing was changed; create an empty one to restore into", err)
	}
	return errors.Join(err, d.Close())
}

// RestoreInPlace does what Restore does to a backup, for a database that has been set back by other means.
func RestoreInPlace(ctx context.Context, config Config) (r Restoration, err error) {
	if config.DataDir == "" {
		return r, errNoDataDir
	}
	lock, err := lockFolder(config.DataDir)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	f, err := openFleet(ctx, config, nil)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	replicas, err := f.Store.Replicas(ctx)
	for _, replica := range replicas {
		if f.Store.Shared() && !replica.Expired {
			return r, fmt.Errorf("the replica at %s has a lease on the database; stop every replica, and give its lease time to run out", replica.GetAddress())
		}
	}
	if err == nil {
		r.Restored, err = f.Restore(ctx, time.Time{})
	}
	return r, err
}

// checkKeyPlace refuses to put a backup's key over another, which may be shared.
func checkKeyPlace(from, to string) error {
	key, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	switch there, err := os.ReadFile(to); {
	case errors.Is(err, fs.ErrNotExist):
		_, err = os.Stat(filepath.Dir(to))
		return err
	case err == nil && !bytes.Equal(bytes.TrimSpace(there), bytes.TrimSpace(key)):
		return fmt.Errorf("%s is not the backup's key, so nothing was changed; move it away, or give --key-file another place", to)
	default:
		return err
	}
}

// placeKey puts a backup's key where --key-file says, unless it is there.
func placeKey(from, to string) error {
	if _, err := os.Stat(to); err == nil {
		return nil
	}
	key, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return writeFile(to, key, 0o600)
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
