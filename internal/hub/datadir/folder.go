// Package datadir has the hub's data folder: its lock, its database, the key file, the files for the
// first admin, backup and restore, and the rotation of the key.
package datadir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/hashicorp/go-hclog"

	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/hub/ca"
	"github.com/towline-io/towline/internal/hub/store"
)

const (
	databaseFile = "hub.db"
	keyFileName  = "hub.key"
	lockFile     = "hub.lock"
	caFile       = "ca.crt"
	adminFile    = "admin.yaml"
	// postgresMark keeps a start that forgets --database from making a new hub.
	postgresMark = "hub.postgres"
	// setAsidePrefix starts the name of a folder with the files that a restore has replaced.
	setAsidePrefix = "replaced-"

	// retryCA is the wait after the CA could not be loaded.
	retryCA = 5 * time.Second
)

// ErrNoDataDir is the error for a Location with no folder.
var ErrNoDataDir = errors.New("--data-dir is required; name the folder for the hub's database and keys")

var errFolderInUse = errors.New("another hub is running on the data folder")

// Location says where a hub keeps its state.
type Location struct {
	DataDir string
	// KeyFile is empty for the one in the data folder.
	KeyFile string
	// Database is PostgreSQL's URL, and DatabaseFile a file with it. With neither, it is SQLite in the data folder.
	Database, DatabaseFile string
	DatabaseTLS            DatabaseTLS
}

func (l Location) path(name string) string { return filepath.Join(l.DataDir, name) }

func (l Location) keyFile() string { return cmp.Or(l.KeyFile, l.path(keyFileName)) }

// has reports whether a file is in the data folder.
func (l Location) has(name string) bool {
	_, err := os.Stat(l.path(name))
	return err == nil
}

// Dir is a data folder that this process has to itself, with its database open.
type Dir struct {
	*State
	location Location
	lock     *flock.Flock
}

// Open locks a data folder, and gives it and the database whatever a first start has yet to make.
// address is where the first admin's configuration says that the hub is.
func Open(ctx context.Context, location Location, address string, log hclog.Logger) (*Dir, error) {
	lock, err := lockFolder(location.DataDir)
	if err != nil {
		return nil, err
	}
	announce := func(d *database) error {
		log.Info("migrating the database, which older hubs cannot use afterwards", "from", d.info.Version, "to", store.SchemaVersion)
		return nil
	}
	firstStart := func(state *State) error {
		if err := describeHub(location, state.Authority.CA(), state.DB.Store.Shared()); err != nil {
			return err
		}
		return writeFirstAdmin(ctx, state, location.path(adminFile), address, log)
	}
	state, err := openState(ctx, location, openOptions{beforeMigration: announce, firstStart: firstStart})
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	if state.hasOldData {
		log.Warn("a rotation of the key file was cut short, so the old key still opens data in the database's free space; " +
			"stop the hub, and run `towline-hub rotate-key` again")
	}
	return &Dir{State: state, location: location, lock: lock}, nil
}

// Close closes the database, and unlocks the folder.
func (d *Dir) Close() error { return errors.Join(d.DB.Close(), d.lock.Close()) }

func lockFolder(dir string) (*flock.Flock, error) {
	const unwritable = "cannot write to the data folder: %w; give --data-dir a folder that this user can write to"
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf(unwritable, err)
	}
	lock := flock.New(filepath.Join(dir, lockFile))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf(unwritable, err)
	}
	if !locked {
		return nil, fmt.Errorf("%w %s; stop it, or give this one another --data-dir", errFolderInUse, dir)
	}
	tidyDataFolder(dir)
	return lock, nil
}

// describeHub writes the files that say which hub a data folder belongs to.
func describeHub(location Location, authority *ca.CA, onPostgres bool) error {
	if err := updatePublicFile(location.path(caFile), authority.Bundle()); err != nil {
		return err
	}
	if !onPostgres {
		return nil
	}
	return updatePublicFile(location.path(postgresMark), []byte("This hub's database is on PostgreSQL.\n"))
}

// FollowCA takes up each rotation of the CA, whichever replica has made it, in memory and in ca.crt, until ctx ends.
func (d *Dir) FollowCA(ctx context.Context, log hclog.Logger) {
	changed := wake.New()
	unsubscribe := d.DB.Store.Subscribe(func(change store.Change) {
		if change.Topic == store.TopicAuthority {
			changed.Raise()
		}
	})
	defer unsubscribe()
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if err := d.refreshCA(ctx); err != nil && ctx.Err() == nil {
			log.Error("cannot take up the CA, retrying", "error", err)
			retry = time.After(retryCA)
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

func (d *Dir) refreshCA(ctx context.Context) error {
	if err := d.Authority.Load(ctx); err != nil {
		return err
	}
	return updatePublicFile(d.location.path(caFile), d.Authority.CA().Bundle())
}
