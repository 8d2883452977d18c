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
	lock := flock.New(filepath.Join(config.DataDir, lockFile))
	var locked bool
	if err = os.MkdirAll(config.DataDir, 0o700); err == nil {
		locked, err = lock.TryLock()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write to the data folder: %w; give --data-dir a folder that this user can write to", err)
	}
	if !locked {
		return nil, fmt.Errorf("another hub is running on the data folder %s; stop it, or give this one another --data-dir", config.DataDir)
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

// AdminToken returns a new token for an admin, who is made if need be. It works while a hub serves.
func AdminToken(ctx context.Context, config Config, name string, ttl time.Duration) (token string, err error) {
	if config.DataDir == "" {
		return "", errNoDataDir
	}
	if _, err := os.Stat(filepath.Join(config.DataDir, databaseFile)); err != nil {
		return "", fmt.Errorf("%w; give --data-dir the folder that the hub serves from", err)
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
	}), nil
}

// openKeys returns the vault and the CA, and makes them for a database that has none.
func openKeys(ctx context.Context, db *store.Store, keyFile string) (*vault.Vault, *ca.CA, error) {
	stored, err := db.Authority(ctx)
	fresh := errors.Is(err, store.ErrNotFound)
	if err != nil && !fresh {
		return nil, nil, err
	}

	const useTheRightOne = "put back the key file that this database was made with, or name it with --key-file"
	key, err := os.ReadFile(keyFile)
	if fresh && errors.Is(err, fs.ErrNotExist) {
		key = vault.NewKeyFile()
		if err := writeFile(keyFile, key, 0o600); err != nil {
			return nil, nil, fmt.Errorf("%w; give --key-file a place that this user can write to", err)
		}
	} else if err != nil {
		return nil, nil, fmt.Errorf("cannot read the key file: %w; %s", err, useTheRightOne)
	}
	keys, err := vault.New(key)
	if err != nil {
		return nil, nil, fmt.Errorf("%s is not a key file: %w; %s", keyFile, err, useTheRightOne)
	}

	if fresh {
		now := time.Now()
		cert, caKey, err := ca.Generate(now)
		if err != nil {
			return nil, nil, err
		}
		stored = store.Authority{Certificate: cert, SealedKey: keys.Seal(caKeyName, caKey)}
		if err := db.Update(ctx, func(tx *store.Tx) error { return tx.Initialise(ctx, stored, now) }); err != nil {
			return nil, nil, err
		}
	}
	caKey, err := keys.Open(caKeyName, stored.SealedKey)
	if err != nil {
		return nil, nil, fmt.Errorf("the key file %s does not open this database; %s", keyFile, useTheRightOne)
	}
	authority, err := ca.Load(stored.Certificate, caKey)
	return keys, authority, err
}

// writeFile writes a file whole or not at all, and returns once it is on disk.
func writeFile(path string, data []byte, mode fs.FileMode) error {
	temp, err := os.CreateTemp(filepath.Dir(path), ".write-*")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	defer func() { _ = os.Remove(temp.Name()) }()
	_, err = temp.Write(data)
	if err = errors.Join(err, temp.Chmod(mode), temp.Sync(), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
