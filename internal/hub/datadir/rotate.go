package datadir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/towline-io/towline/internal/hub/audit"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/hub/vault"
)

// Rotation is what a rotation of the key file has done.
type Rotation struct {
	// KeyFile has the new key. It is empty if the database still needs the old one.
	KeyFile string
	// Resumed says that an earlier run had encrypted the database anew. Otherwise Values is how many values this one has.
	Resumed bool
	Values  int
	// Shared says that the database is PostgreSQL.
	Shared bool
	// OldCopies are the files and folders in the data folder that an old key may still open.
	OldCopies []string
}

// RotateKey encrypts the database with a new key, while no hub serves. With newKeyFile it takes the key from there, and
// writes no key. Otherwise it makes one, and replaces the key file.
//
// The database changes keys in one transaction. After that, the key file is replaced, and the old data is erased.
// If it is cut short at any point, the same call finishes it.
func RotateKey(ctx context.Context, location Location, newKeyFile string) (_ Rotation, err error) {
	d, err := openDatabase(ctx, location, false)
	if err != nil {
		return Rotation{}, err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	lock, err := lockFolder(location.DataDir)
	if errors.Is(err, errFolderInUse) {
		return Rotation{}, fmt.Errorf("a hub is running on the data folder %s, so nothing was changed; stop it first", location.DataDir)
	}
	if err != nil {
		return Rotation{}, err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()

	r := &rotator{db: d, location: location, givenKeyFile: newKeyFile, pending: pendingKeyFor(location.keyFile())}
	r.done.Shared = d.Shared()
	// A replica that starts meanwhile waits for this lock, and then finds that it has the old key.
	err = d.WithSetupLock(ctx, func() error { return r.run(ctx) })
	return r.done, err
}

// rotator is one run of [RotateKey].
type rotator struct {
	db       *database
	location Location
	// givenKeyFile is empty if the new key goes by way of pending.
	givenKeyFile string
	pending      pendingKey
	done         Rotation
}

func (r *rotator) run(ctx context.Context) (err error) {
	if r.db.info, err = r.db.Inspect(ctx); err != nil {
		return r.db.cannotOpen(err)
	}
	if err := checkNoReplicaServes(ctx, r.db.Store); err != nil {
		return err
	}
	r.done.Resumed = r.isResumed()
	if r.done.Resumed {
		err = r.db.Migrate(ctx) // The earlier run may have been an older hub's.
	} else {
		err = r.changeKey(ctx)
	}
	if err != nil {
		return err
	}
	if err := r.installKey(); err != nil {
		return err
	}
	if err := r.db.EraseOldData(ctx, r.location.DataDir); err != nil {
		return r.cannotErase(err)
	}
	r.done.OldCopies, err = oldCopies(r.location, r.db.Shared())
	return err
}

func (r *rotator) cannotErase(err error) error {
	advice := "run this command again to erase that"
	if r.givenKeyFile == "" {
		advice += ", which makes yet another key, so copy the key file only afterwards"
	}
	return fmt.Errorf("the hub can start with the new key, but the old key still opens data in the database's free space: %w; %s", err, advice)
}

// isResumed reports whether an earlier run of the same command has already moved the database to the new key.
func (r *rotator) isResumed() bool {
	if len(r.db.info.KeyRotations) == 0 {
		return false
	}
	if r.givenKeyFile == "" {
		return !r.db.opensWith(r.location.keyFile()) && r.db.opensWith(r.pending.path())
	}
	// If both files have the database's key and nothing is left to do, the user has named the wrong one.
	isUnfinished := !r.db.opensWith(r.location.keyFile()) || r.db.hasOldData()
	return isUnfinished && r.db.opensWith(r.givenKeyFile)
}

// changeKey moves the database from the old key to the new one, whole or not at all.
func (r *rotator) changeKey(ctx context.Context) error {
	key, next, err := r.newKey()
	if err != nil {
		return err
	}
	state, err := r.db.prepare(ctx, r.location, openOptions{})
	if err != nil {
		return err
	}
	ctx = audit.OnHost(ctx, "RotateKey", audit.Target{})
	err = state.DB.UpdateAs(ctx, txn.HubUser, func(tx *txn.Tx) (err error) {
		// Under the write lock, no replica can join, and no earlier run can still commit the pending key that this replaces.
		if err := checkNoReplicaServes(ctx, r.db.Store); err != nil {
			return err
		}
		if r.givenKeyFile == "" {
			if err := r.pending.prepare(key); err != nil {
				return err
			}
		}
		r.done.Values, err = reseal(ctx, tx, state.Vault, next)
		return err
	})
	if errors.Is(err, store.ErrUncertain) || errors.Is(err, store.ErrKeyRotated) {
		return fmt.Errorf("%w; delete no key file, and run this command again", err)
	}
	if err != nil {
		return fmt.Errorf("the key was not rotated, and the hub still works with the old one: %w", err)
	}
	r.db.UseKey(next.ID())
	return nil
}

// newKey returns the content of the new key file, and its vault.
func (r *rotator) newKey() (key []byte, next *vault.Vault, err error) {
	const makeOne = "make one with " + makeKeyCommand
	key = vault.NewKeyFile()
	if r.givenKeyFile != "" {
		if key, err = readGivenKey(r.givenKeyFile); err != nil {
			return nil, nil, fmt.Errorf("--new-key-file: %w; %s", err, makeOne)
		}
	}
	if next, err = vault.New(key); err != nil {
		return nil, nil, fmt.Errorf("--new-key-file: %w; %s", err, makeOne)
	}
	if _, wasUsed := r.db.rotationFrom(next); wasUsed || r.db.opens(next) {
		return nil, nil, fmt.Errorf("--new-key-file: this hub uses that key, or has used it before; %s", makeOne)
	}
	return key, next, nil
}

// reseal encrypts every sealed value anew, and returns their number.
func reseal(ctx context.Context, tx *txn.Tx, old, next *vault.Vault) (int, error) {
	count, err := tx.Reseal(ctx, func(name, sealed []byte) ([]byte, error) {
		data, err := old.Open(name, sealed)
		if err != nil {
			return nil, err
		}
		return next.Seal(name, data), nil
	})
	if err != nil {
		return 0, err
	}
	tx.Event(store.Pair{}, "KeyRotated", "the key file was rotated, which has ended every sign-in from an identity provider")
	rotation := store.KeyRotation{Time: tx.Now, OldKeyID: old.ID(), SealedDigestKey: next.SealDigestKey(digestKeyName, old)}
	return count, tx.AddKeyRotation(ctx, rotation, next.ID())
}

// installKey replaces the key file, unless the user has given the new one.
func (r *rotator) installKey() error {
	if r.givenKeyFile != "" {
		r.done.KeyFile = r.givenKeyFile
		return nil
	}
	if err := r.pending.install(); err != nil {
		return fmt.Errorf("the database now needs the key in %s, which could not be made the key file: %w; run this command again",
			r.pending.path(), err)
	}
	r.done.KeyFile = r.location.keyFile()
	return nil
}

// oldCopies lists what looks like a copy of the database in the data folder. Those are the user's to delete.
func oldCopies(location Location, onPostgres bool) (paths []string, _ error) {
	entries, err := os.ReadDir(location.DataDir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name := entry.Name()
		isDatabase := name == databaseFile || name == databaseFile+"-wal" || name == databaseFile+"-shm"
		isInUse := isDatabase && !onPostgres
		if looksLikeCopy(name) && !isInUse {
			paths = append(paths, location.path(name))
		}
	}
	return paths, nil
}

func looksLikeCopy(name string) bool {
	return strings.HasPrefix(name, setAsidePrefix) || strings.HasPrefix(name, databaseFile) || strings.HasSuffix(name, ".tar.gz")
}
