package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/vault"
	"github.com/towline-io/towline/internal/text"
)

// maxURL is far more than a URL with every setting takes.
const maxURL = 64 << 10

// databaseURL returns PostgreSQL's URL, or "" for SQLite.
func (c Config) databaseURL() (string, error) {
	if c.DatabaseFile == "" {
		return c.Database, nil
	} else if c.Database != "" {
		return "", errors.New("give --database or --database-file, not both")
	}
	data, err := text.ReadFile(c.DatabaseFile, maxURL)
	if address := strings.TrimSpace(string(data)); err == nil && address != "" {
		return address, nil
	}
	return "", fmt.Errorf("--database-file: %w", cmp.Or(err, errors.New("it is empty; put PostgreSQL's URL in it")))
}

// database is a store that has been looked at, and not changed.
type database struct {
	*store.Store
	survey store.Survey
	// name is for messages, and has no password.
	name string
}

func (d *database) explain(err error) error { return fmt.Errorf("cannot open %s: %w", d.name, err) }

// openDatabase opens the database of a configuration. Unless create is set, a hub must have used it.
func openDatabase(ctx context.Context, config Config, create bool) (_ *database, err error) {
	address, err := config.databaseURL()
	path := filepath.Join(config.DataDir, databaseFile)
	_, noFile := os.Stat(path)
	_, noMark := os.Stat(filepath.Join(config.DataDir, postgresMark))
	d := &database{name: "the database " + path}
	switch {
	case err != nil:
		return nil, err
	case config.DataDir == "":
		return nil, errNoDataDir
	case address != "":
		if d.Store, err = store.OpenPostgres(address); err != nil {
			return nil, fmt.Errorf("--database: %w", err)
		}
		d.name = "the PostgreSQL database"
	case noMark == nil:
		return nil, fmt.Errorf("the data folder %s is that of a hub on PostgreSQL; give --database, or another --data-dir for a new hub", config.DataDir)
	case noFile != nil && !create:
		return nil, fmt.Errorf("%w; give --data-dir the folder that the hub serves from", noFile)
	default:
		if d.Store, err = store.OpenSQLite(path); err != nil {
			return nil, d.explain(err)
		}
	}
	if d.survey, err = d.Survey(ctx); err == nil && d.survey.SealedKey == nil && !create {
		err = errors.New("no hub has used it")
	}
	if err != nil {
		return nil, errors.Join(d.explain(err), d.Close())
	}
	return d, nil
}

// openFleet opens a database with its key file, and migrates it. Nothing is changed unless both are right.
//
// With firstStart, a new database is set up, and firstStart is then called, all before any other replica
// can do the same. Each step can be repeated, so a start that is cut short is finished by the next.
func openFleet(ctx context.Context, config Config, firstStart func(*fleet.Fleet) error) (f *fleet.Fleet, err error) {
	d, err := openDatabase(ctx, config, firstStart != nil)
	if err != nil {
		return nil, err
	}
	err = d.Alone(ctx, func() (err error) {
		if d.survey, err = d.Survey(ctx); err != nil {
			return d.explain(err)
		}
		isNew := d.survey.SealedKey == nil
		if isNew && d.Shared() {
			if err := checkUnused(config.DataDir); err != nil {
				return err
			}
		}
		keys, err := d.keys(config.keyFile())
		if err != nil {
			return err
		}
		if err := d.Migrate(ctx); err != nil {
			return d.explain(err)
		}
		f = fleet.New(fleet.Config{
			Store: d.Store, Vault: keys, Now: time.Now, CertificateTTL: config.CertificateTTL, RenewalGrace: config.RenewalGrace, KeepRevisions: config.KeepRevisions,
		})
		if isNew {
			err = f.Initialise(ctx)
		}
		if err := cmp.Or(err, f.LoadCA(ctx)); err != nil || firstStart == nil {
			return err
		}
		return firstStart(f)
	})
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return f, nil
}

// checkUnused refuses to make a new hub on PostgreSQL in the data folder of another.
func checkUnused(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, postgresMark)); err == nil {
		return fmt.Errorf("%s is the folder of a hub on PostgreSQL, and this database is empty; check --database, restore a backup into it, "+
			"or give another --data-dir for a new hub", dir)
	}
	if _, err := os.Stat(filepath.Join(dir, databaseFile)); err == nil {
		return fmt.Errorf("%s has a hub on SQLite, and PostgreSQL is empty; move the hub with `towline-hub backup` and `towline-hub restore --database`, "+
			"or give another --data-dir for a new hub", dir)
	}
	return nil
}

// keys returns the vault of a key file that opens the database. For a new database it makes the file if need be.
func (d *database) keys(keyFile string) (*vault.Vault, error) {
	const useTheRightKey = "put back the key file that this database was made with, or name it with --key-file; all replicas need the same one"
	if _, err := os.Stat(keyFile); errors.Is(err, fs.ErrNotExist) && d.survey.SealedKey == nil {
		if err := writeFile(keyFile, vault.NewKeyFile(), 0o600); err != nil {
			return nil, fmt.Errorf("%w; give --key-file a place that this user can write to", err)
		}
	}
	key, err := os.ReadFile(keyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the key file: %w; %s", err, useTheRightKey)
	}
	keys, err := vault.New(key)
	if err != nil {
		return nil, fmt.Errorf("%s is not a key file: %w; %s", keyFile, err, useTheRightKey)
	}
	if d.survey.SealedKey != nil && !fleet.Opens(keys, d.survey) {
		return nil, fmt.Errorf("the key file %s does not open this database; %s", keyFile, useTheRightKey)
	}
	return keys, nil
}
