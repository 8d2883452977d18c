package datadir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/towline-io/towline/internal/hub/enrollment"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/hub/vault"
	"github.com/towline-io/towline/internal/text"
)

// maxURL is far more than a URL with every setting takes.
const maxURL = 64 << 10

// databaseURL returns PostgreSQL's URL, or "" for SQLite.
func (l Location) databaseURL() (string, error) {
	address, err := l.givenURL()
	if err != nil {
		return "", err
	}
	return l.DatabaseTLS.addTo(address)
}

func (l Location) givenURL() (string, error) {
	if l.DatabaseFile == "" {
		return l.Database, nil
	}
	if l.Database != "" {
		return "", errors.New("give --database or --database-file, not both")
	}
	data, err := text.ReadFile(l.DatabaseFile, maxURL)
	if err != nil {
		return "", fmt.Errorf("--database-file: %w", err)
	}
	address := strings.TrimSpace(string(data))
	if address == "" {
		return "", errors.New("--database-file: it is empty; put PostgreSQL's URL in it")
	}
	return address, nil
}

// database is a store that has been looked at, and not changed.
type database struct {
	*store.Store
	info store.Info
	// name is for messages, and has no password.
	name string
}

func (d *database) isNew() bool { return d.info.SealedKey == nil }

func (d *database) cannotOpen(err error) error {
	return fmt.Errorf("cannot open %s: %w%s", d.name, err, certificateAdvice(err))
}

// openDatabase opens the database of a location. Unless mayBeNew is set, a hub must have used it.
func openDatabase(ctx context.Context, location Location, mayBeNew bool) (*database, error) {
	d, err := connect(location, mayBeNew)
	if err != nil {
		return nil, err
	}
	d.info, err = d.Inspect(ctx)
	if err == nil && d.isNew() && !mayBeNew {
		err = errors.New("no hub has used it")
	}
	if err != nil {
		return nil, errors.Join(d.cannotOpen(err), d.Close())
	}
	return d, nil
}

func connect(location Location, mayBeNew bool) (*database, error) {
	address, err := location.databaseURL()
	if err != nil {
		return nil, err
	}
	if location.DataDir == "" {
		return nil, ErrNoDataDir
	}
	if address == "" {
		return connectSQLite(location, mayBeNew)
	}
	db, err := store.OpenPostgres(address)
	if err != nil {
		return nil, fmt.Errorf("--database: %w", err)
	}
	return &database{Store: db, name: "the PostgreSQL database"}, nil
}

func connectSQLite(location Location, mayBeNew bool) (_ *database, err error) {
	if location.has(postgresMark) {
		return nil, fmt.Errorf("the data folder %s is that of a hub on PostgreSQL; give --database, or another --data-dir for a new hub",
			location.DataDir)
	}
	file := location.path(databaseFile)
	if _, err := os.Stat(file); err != nil && !mayBeNew {
		return nil, fmt.Errorf("%w; give --data-dir the folder that the hub serves from", err)
	}
	d := &database{name: "the database " + file}
	if d.Store, err = store.OpenSQLite(file); err != nil {
		return nil, d.cannotOpen(err)
	}
	return d, nil
}

// State is an open database, with the key file's vault and the CA.
type State struct {
	DB        *txn.DB
	Vault     *vault.Vault
	Authority *enrollment.Authority
	// hasOldData says that a rotation of the key file has yet to erase what the old key opens.
	hasOldData bool
}

// openOptions are the steps that a command adds to openState. Each may be nil.
type openOptions struct {
	// beforeMigration can refuse to migrate the database of an older hub, which that hub could not use afterwards.
	beforeMigration func(*database) error
	// firstStart lets the database be new. It is called once that is set up, before any other replica can do the same.
	// Each step can be repeated, so a start that is cut short is finished by the next.
	firstStart func(*State) error
}

// openState opens a database with its key file, and migrates it. Nothing is changed unless both are right.
func openState(ctx context.Context, location Location, options openOptions) (state *State, _ error) {
	d, err := openDatabase(ctx, location, options.firstStart != nil)
	if err != nil {
		return nil, err
	}
	err = d.WithSetupLock(ctx, func() (err error) {
		state, err = d.prepare(ctx, location, options)
		if err != nil || options.firstStart == nil {
			return err
		}
		return options.firstStart(state)
	})
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return state, nil
}

func (d *database) prepare(ctx context.Context, location Location, options openOptions) (_ *State, err error) {
	// Another replica may have set it up since the first look.
	if d.info, err = d.Inspect(ctx); err != nil {
		return nil, d.cannotOpen(err)
	}
	if d.isNew() && d.Shared() {
		if err := checkUnused(location); err != nil {
			return nil, err
		}
	}
	keys, err := d.openKeyFile(location.keyFile())
	if err != nil {
		return nil, err
	}
	if d.info.IsOlder() && options.beforeMigration != nil {
		if err := options.beforeMigration(d); err != nil {
			return nil, err
		}
	}
	if err := d.Migrate(ctx); err != nil {
		return nil, d.cannotOpen(err)
	}
	d.UseKey(keys.ID())
	db := txn.New(d.Store)
	authority := enrollment.NewAuthority(db, keys)
	if d.isNew() {
		if err := authority.Initialise(ctx); err != nil {
			return nil, err
		}
	}
	if err := d.RecordKey(ctx); err != nil {
		return nil, d.cannotOpen(err)
	}
	return &State{DB: db, Vault: keys, Authority: authority, hasOldData: d.hasOldData()}, authority.Load(ctx)
}

// checkUnused refuses to make a new hub on PostgreSQL in the data folder of another.
func checkUnused(location Location) error {
	if location.has(postgresMark) {
		return fmt.Errorf("%s is the folder of a hub on PostgreSQL, and this database is empty; "+
			"check --database, restore a backup into it, or give another --data-dir for a new hub", location.DataDir)
	}
	if location.has(databaseFile) {
		return fmt.Errorf("%s has a hub on SQLite, and PostgreSQL is empty; "+
			"move the hub with `towline-hub backup` and `towline-hub restore --database`, or give another --data-dir for a new hub",
			location.DataDir)
	}
	return nil
}
