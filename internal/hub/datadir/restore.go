package datadir

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/towline-io/towline/internal/hub/recovery"
	"github.com/towline-io/towline/internal/hub/store"
)

// Restoration is what a restore has done.
type Restoration struct {
	recovery.Restored
	Taken time.Time
	// SetAside is the folder with the files that were there before, if any were.
	SetAside string
}

// Restore makes a data folder, and an empty PostgreSQL database if there is one, what a backup has.
// Nothing is touched until all of the backup has been read and opened. The files that were there are then moved aside.
func Restore(ctx context.Context, location Location, backup io.Reader) (r Restoration, err error) {
	address, err := location.databaseURL()
	if err != nil {
		return r, err
	}
	if location.DataDir == "" {
		return r, ErrNoDataDir
	}
	lock, err := lockFolder(location.DataDir)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	work, err := newScratch(location.DataDir)
	if err != nil {
		return r, err
	}
	defer work.remove()

	r.Taken, err = unpack(bufio.NewReaderSize(interruptibleReader{ctx, backup}, transferSize), work.dir)
	if ctx.Err() != nil {
		return r, fmt.Errorf("%w, so nothing was changed", errInterrupted)
	}
	if err != nil {
		return r, fmt.Errorf("cannot restore from that file, so nothing was changed: %w", err)
	}
	staged := stagedBackup{from: Location{DataDir: work.dir}, to: location, toPostgres: address != ""}
	if r.Restored, err = staged.prepare(ctx, r.Taken); err != nil {
		return r, err
	}
	r.SetAside, err = staged.install()
	return r, err
}

// stagedBackup is a backup that has been unpacked into a folder of its own.
type stagedBackup struct {
	from, to   Location
	toPostgres bool
}

// prepare makes the backup's database safe to serve, and copies it to PostgreSQL if that is where it goes.
func (s stagedBackup) prepare(ctx context.Context, taken time.Time) (restored recovery.Restored, err error) {
	state, err := openState(ctx, s.from, openOptions{})
	if err != nil {
		return restored, fmt.Errorf("cannot open the backup, so nothing was changed: %w", err)
	}
	defer func() { err = errors.Join(err, state.DB.Close()) }()
	if restored, err = recovery.AfterRestore(ctx, state.DB, taken); err != nil {
		return restored, err
	}
	if err := describeHub(s.from, state.Authority.CA(), s.toPostgres); err != nil {
		return restored, err
	}
	if s.to.KeyFile != "" {
		if err := checkKeyPlace(s.from.keyFile(), s.to.KeyFile); err != nil {
			return restored, err
		}
	}
	if s.toPostgres {
		return restored, importInto(ctx, s.to, state.DB.Store)
	}
	return restored, nil
}

// install moves the backup's files into the data folder. It returns the folder with those that were there, if any were.
func (s stagedBackup) install() (setAside string, _ error) {
	// The database goes first and comes last, so that a restore which is cut short leaves no hub to start.
	leaving := []string{databaseFile, databaseFile + "-wal", databaseFile + "-shm", postgresMark, caFile, adminFile}
	coming := []string{caFile, adminFile, postgresMark}
	if !s.toPostgres {
		coming = append(coming, databaseFile)
	}
	if s.to.KeyFile == "" {
		leaving = append(leaving, keyFileName, keyFileName+pendingSuffix)
		coming = slices.Insert(coming, 0, keyFileName)
	} else if err := placeKey(s.from.keyFile(), s.to.KeyFile); err != nil {
		return "", err
	}
	aside, err := os.MkdirTemp(s.to.DataDir, setAsidePrefix+time.Now().UTC().Format("20060102-150405")+"-")
	if err != nil {
		return "", err
	}
	if err := moveFiles(s.to.DataDir, aside, leaving); err != nil {
		return "", err
	}
	if os.Remove(aside) != nil { // Only an empty folder can be removed.
		setAside = aside
	}
	return setAside, moveFiles(s.from.DataDir, s.to.DataDir, coming)
}

// importInto fills the PostgreSQL database of a location.
func importInto(ctx context.Context, location Location, from *store.Store) error {
	d, err := openDatabase(ctx, location, true)
	if err != nil {
		return err
	}
	err = d.fill(ctx, from)
	if errors.Is(err, store.ErrNotEmpty) {
		err = fmt.Errorf("%w, so nothing was changed; create an empty one to restore into", err)
	}
	return errors.Join(err, d.Close())
}

func (d *database) fill(ctx context.Context, from *store.Store) error {
	if !d.isNew() {
		return store.ErrNotEmpty
	}
	return d.WithSetupLock(ctx, func() error {
		if err := d.Migrate(ctx); err != nil {
			return err
		}
		return d.Import(ctx, from)
	})
}

// RestoreInPlace does what Restore does to a backup, for a database that has been set back by other means.
func RestoreInPlace(ctx context.Context, location Location) (r Restoration, err error) {
	if location.DataDir == "" {
		return r, ErrNoDataDir
	}
	lock, err := lockFolder(location.DataDir)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	checkStopped := func(d *database) error { return checkNoReplicaServes(ctx, d.Store) }
	state, err := openState(ctx, location, openOptions{beforeMigration: checkStopped})
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, state.DB.Close()) }()
	if err := checkNoReplicaServes(ctx, state.DB.Store); err != nil {
		return r, err
	}
	r.Restored, err = recovery.AfterRestore(ctx, state.DB, time.Time{})
	return r, err
}

// checkNoReplicaServes is for PostgreSQL. On SQLite, the lock on the data folder has shown as much.
func checkNoReplicaServes(ctx context.Context, db *store.Store) error {
	serving, err := servingReplica(ctx, db)
	if err != nil || serving == nil {
		return err
	}
	return fmt.Errorf("the replica at %s has a lease on the database; stop every replica, and give its lease time to run out",
		serving.GetAddress())
}

// servingReplica returns a replica that has a lease on a shared database, or nil.
func servingReplica(ctx context.Context, db *store.Store) (*store.Replica, error) {
	replicas, err := db.Replicas(ctx)
	if err != nil {
		return nil, err
	}
	for _, r := range replicas {
		if db.Shared() && !r.Expired {
			return &r, nil
		}
	}
	return nil, nil
}
