package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/hashicorp/go-hclog"
	"sigs.k8s.io/yaml"

	"github.com/towline-io/towline/internal/hub/fleet"
)

const (
	databaseFile = "hub.db"
	keyFileName  = "hub.key"
	lockFile     = "hub.lock"
	caFile       = "ca.crt"
	adminFile    = "admin.yaml"
	// postgresMark keeps a start that forgets --database from making a new hub.
	postgresMark = "hub.postgres"

	firstAdmin = "admin"
	// AdminTokenTTL is the life of the first admin's token.
	AdminTokenTTL = 365 * 24 * time.Hour
)

// folder is a data folder that this process has to itself.
type folder struct {
	lock  *flock.Flock
	fleet *fleet.Fleet
}

func (f *folder) close() error { return errors.Join(f.fleet.Close(), f.lock.Close()) }

// openFolder locks the data folder, and gives it and the database whatever a first start has yet to make.
func openFolder(ctx context.Context, config Config, address string, log hclog.Logger) (_ *folder, err error) {
	lock, err := lockFolder(config.DataDir)
	if err != nil {
		return nil, err
	}
	f := &folder{lock: lock}
	if f.fleet, err = openFleet(ctx, config, func(f *fleet.Fleet) error { return writeFirstFiles(ctx, f, config.DataDir, address, log) }); err != nil {
		return nil, errors.Join(err, lock.Close())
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

// keepFile writes a file that anyone may read, unless it has that content.
func keepFile(path string, content []byte) error {
	if current, _ := os.ReadFile(path); bytes.Equal(current, content) {
		return nil
	}
	return writeFile(path, content, 0o644)
}

// describeHub writes the files that say which hub a data folder belongs to.
func describeHub(dir string, bundle []byte, postgres bool) error {
	if err := keepFile(filepath.Join(dir, caFile), bundle); err != nil || !postgres {
		return err
	}
	return keepFile(filepath.Join(dir, postgresMark), []byte("This hub's database is on PostgreSQL.\n"))
}

func writeFirstFiles(ctx context.Context, f *fleet.Fleet, dir, address string, log hclog.Logger) error {
	if err := describeHub(dir, f.CA().Bundle(), f.Store.Shared()); err != nil {
		return err
	}
	if admins, err := f.Store.CountAdmins(ctx); err != nil || admins > 0 {
		return err
	}
	path := filepath.Join(dir, adminFile)
	log.Info("writing the first admin's configuration", "path", path)
	return f.IssueAdminToken(ctx, firstAdmin, AdminTokenTTL, func(token string) error {
		data, err := Admission{token, f.CA().Bundle()}.Config(address, nil)
		if err != nil {
			return err
		}
		return writeFile(path, data, 0o600)
	})
}

// Admission is what a user needs to call the hub, but for its address.
type Admission struct {
	Token string
	CA    []byte
}

// Config returns the SDK's Config as a file. To import its package would bring client-go into the hub.
func (a Admission) Config(address string, proxyCA []byte) ([]byte, error) {
	fields := map[string]string{"hub": address, "ca": string(a.CA), "token": a.Token}
	if proxyCA != nil {
		fields["proxyCA"] = string(proxyCA)
	}
	return yaml.Marshal(fields)
}

// AdmitAdmin gives a new token to an admin, who is made if need be. It works while a hub serves.
func AdmitAdmin(ctx context.Context, config Config, name string, ttl time.Duration) (a Admission, _ error) {
	f, err := openFleet(ctx, config, nil)
	if err != nil {
		return a, err
	}
	err = f.IssueAdminToken(ctx, name, ttl, func(token string) error { a = Admission{token, f.CA().Bundle()}; return nil })
	return a, errors.Join(err, f.Close())
}
