package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/hashicorp/go-hclog"

	"github.com/towline-io/towline/internal/hub/ca"
	"github.com/towline-io/towline/internal/hub/fleet"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/vault"
	"github.com/towline-io/towline/pkg/client"
)

const (
	databaseFile = "hub.db"
	keyFileName  = "hub.key"
	lockFile     = "hub.lock"
	caFile       = "ca.crt"
	adminFile    = "admin.yaml"

	firstAdmin = "admin"
	// AdminTokenTTL is the life of the first admin's token.
	AdminTokenTTL = 365 * 24 * time.Hour
)

// caKeyName is what the CA's key is sealed under.
var caKeyName = []byte("ca key")

// folder is a data folder that this process has to itself.
type folder struct {
	lock  *flock.Flock
	fleet *fleet.Fleet
}

func (f *folder) close() error { return errors.Join(f.fleet.Store.Close(), f.lock.Close()) }

// openFolder locks the data folder, and gives it whatever a first start has yet to make. Each step
// can be repeated, so a first start that is cut short is finished by the next.
func openFolder(ctx context.Context, config Config, address string, log hclog.Logger) (_ *folder, err error) {
	lock, err := lockFolder(config.DataDir)
	if err != nil {
		return nil, err
	}
	f := &folder{lock: lock}
	if f.fleet, err = openFleet(ctx, config); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	if err := writeFirstFiles(ctx, f.fleet, config.DataDir, address, log); err != nil {
		return nil, errors.Join(err, f.close())
	}
	return f, nil
}

func lockFolder(dir string) (_ *flock.Flock, err error) {
	lock := flock.New(filepath.Join(dir, lockFile))
	var locked bool
	if err = os.MkdirAll(dir, 0o700); err == nil {
		locked, err = lock.TryLock()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write to the data folder: %w; give --data-dir a folder that this user can write to", err)
	}
	if !locked {
		return nil, fmt.Errorf("another hub is running on the data folder %s; stop it, or give this one another --data-dir", dir)
	}
	return lock, nil
}

func writeFirstFiles(ctx context.Context, f *fleet.Fleet, dir, address string, log hclog.Logger) error {
	path := filepath.Join(dir, caFile)
	if current, _ := os.ReadFile(path); !bytes.Equal(current, f.CA.Bundle()) {
		if err := writeFile(path, f.CA.Bundle(), 0o644); err != nil {
			return err
		}
	}
	if admins, err := f.Store.CountAdmins(ctx); err != nil || admins > 0 {
		return err
	}
	path = filepath.Join(dir, adminFile)
	log.Info("writing the first admin's configuration", "path", path)
	return f.IssueAdminToken(ctx, firstAdmin, AdminTokenTTL, func(token string) error {
		data, err := client.Config{Hub: address, CA: string(f.CA.Bundle()), Token: token}.Marshal()
		if err != nil {
			return err
		}
		return writeFile(path, data, 0o600)
	})
}

// existingDatabase returns the path of the database of a hub that has been started before.
func existingDatabase(config Config) (string, error) {
	if config.DataDir == "" {
		return "", errNoDataDir
	}
	path := filepath.Join(config.DataDir, databaseFile)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%w; give --data-dir the folder that the hub serves from", err)
	}
	return path, nil
}

// AdminToken returns a new token for an admin, who is made if need be. It works while a hub serves.
func AdminToken(ctx context.Context, config Config, name string, ttl time.Duration) (token string, err error) {
	if _, err := existingDatabase(config); err != nil {
		return "", err
	}
	f, err := openFleet(ctx, config)
	if err != nil {
		return "", err
	}
	err = f.IssueAdminToken(ctx, name, ttl, func(issued string) error { token = issued; return nil })
	return token, errors.Join(err, f.Store.Close())
}

func openFleet(ctx context.Context, config Config) (*fleet.Fleet, error) {
	path := filepath.Join(config.DataDir, databaseFile)
	db, err := store.Open(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("cannot open the database %s: %w", path, err)
	}
	keys, authority, err := openKeys(ctx, db, config.keyFile())
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return fleet.New(fleet.Config{
		Store: db, Vault: keys, CA: authority, Now: time.Now, CertificateTTL: config.CertificateTTL, RenewalGrace: config.RenewalGrace,
		KeepRevisions: config.KeepRevisions,
	}), nil
}

// openKeys returns the vault and the CA, and makes them for a database that has none.
func openKeys(ctx context.Context, db *store.Store, keyFile string) (*vault.Vault, *ca.CA, error) {
	stored, err := db.Authority(ctx)
	if errors.Is(err, store.ErrNotFound) {
		stored, err = initialise(ctx, db, keyFile)
	}
	if err != nil {
		return nil, nil, err
	}
	return unlock(stored, keyFile)
}

func initialise(ctx context.Context, db *store.Store, keyFile string) (store.Authority, error) {
	if _, err := os.Stat(keyFile); errors.Is(err, fs.ErrNotExist) {
		if err := writeFile(keyFile, vault.NewKeyFile(), 0o600); err != nil {
			return store.Authority{}, fmt.Errorf("%w; give --key-file a place that this user can write to", err)
		}
	}
	keys, err := readKeyFile(keyFile)
	if err != nil {
		return store.Authority{}, err
	}
	now := time.Now()
	cert, caKey, err := ca.Generate(now)
	if err != nil {
		return store.Authority{}, err
	}
	stored := store.Authority{Certificate: cert, SealedKey: keys.Seal(caKeyName, caKey)}
	return stored, db.Update(ctx, func(tx *store.Tx) error { return tx.Initialise(ctx, stored, now) })
}

const useTheRightKey = "put back the key file that this database was made with, or name it with --key-file"

func readKeyFile(keyFile string) (*vault.Vault, error) {
	key, err := os.ReadFile(keyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the key file: %w; %s", err, useTheRightKey)
	}
	keys, err := vault.New(key)
	if err != nil {
		return nil, fmt.Errorf("%s is not a key file: %w; %s", keyFile, err, useTheRightKey)
	}
	return keys, nil
}

// unlock opens a database's CA with a key file.
func unlock(stored store.Authority, keyFile string) (*vault.Vault, *ca.CA, error) {
	keys, err := readKeyFile(keyFile)
	if err != nil {
		return nil, nil, err
	}
	caKey, err := keys.Open(caKeyName, stored.SealedKey)
	if err != nil {
		return nil, nil, fmt.Errorf("the key file %s does not open this database; %s", keyFile, useTheRightKey)
	}
	authority, err := ca.Load(stored.Certificate, caKey)
	return keys, authority, err
}
