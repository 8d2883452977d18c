package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/towline-io/towline/internal/hub/enrollment"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/vault"
)

const useTheRightKey = "put back the key file that belongs to this database, or name it with --key-file; all replicas need the same one"

// maxKeyFile is far more than a key takes.
const maxKeyFile = 64 << 10

var digestKeyName = []byte(store.DigestKeyName)

// readKeptKey reads a key from a plain file. One from a pipe could be gone once the database needs it.
func readKeptKey(file string) ([]byte, error) {
	info, err := os.Stat(file)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxKeyFile {
		return nil, fmt.Errorf("%s is not a plain file with 64 hex digits", file)
	}
	return os.ReadFile(file)
}

// openKeyFile returns the vault of a key file that opens the database. For a new database it makes the file if need be.
func (d *database) openKeyFile(file string) (*vault.Vault, error) {
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) && d.isNew() {
		if err := writeFile(file, vault.NewKeyFile(), 0o600); err != nil {
			return nil, fmt.Errorf("%w; give --key-file a place that this user can write to", err)
		}
	}
	_, keys, err := d.readKey(file)
	return keys, err
}

// readKey returns the content and the vault of a key file that opens the database.
func (d *database) readKey(file string) (key []byte, keys *vault.Vault, err error) {
	if key, err = os.ReadFile(file); err != nil {
		return nil, nil, fmt.Errorf("cannot read the key file: %w; %s", err, useTheRightKey)
	}
	if keys, err = vault.New(key); err != nil {
		return nil, nil, fmt.Errorf("%s is not a key file: %w; %s", file, err, useTheRightKey)
	}
	if !d.isNew() && !d.opens(keys) {
		return nil, nil, d.wrongKey(file, keys)
	}
	if len(d.info.KeyRotations) > 0 {
		keys, err = keys.WithDigestKey(digestKeyName, d.info.KeyRotations[0].SealedDigestKey)
	}
	return key, keys, err
}

func (d *database) opens(keys *vault.Vault) bool { return enrollment.OpensCA(keys, d.info.SealedKey) }

// opensWith reports whether a file is there, and has the database's key.
func (d *database) opensWith(file string) bool {
	key, err := readKeptKey(file)
	if err != nil {
		return false
	}
	keys, err := vault.New(key)
	return err == nil && d.opens(keys)
}

// rotationFrom returns the rotation that has replaced a key, if one has.
func (d *database) rotationFrom(keys *vault.Vault) (store.KeyRotation, bool) {
	for _, rotation := range d.info.KeyRotations {
		if bytes.Equal(rotation.OldKeyID, keys.ID()) {
			return rotation, true
		}
	}
	return store.KeyRotation{}, false
}

// hasOldData reports whether the last rotation was cut short before it had erased what the old key opens.
func (d *database) hasOldData() bool {
	return len(d.info.KeyRotations) > 0 && !d.info.KeyRotations[0].Erased
}

// wrongKey says why a key file does not open the database, and what to do.
func (d *database) wrongKey(file string, keys *vault.Vault) error {
	rotation, isOld := d.rotationFrom(keys)
	if !isOld {
		return fmt.Errorf("the key file %s does not open this database; %s", file, useTheRightKey)
	}
	if pending := pendingKeyFor(file).path(); d.opensWith(pending) {
		return fmt.Errorf("`towline-hub rotate-key` was cut short before it had replaced the key file %s with %s; run it again to finish",
			file, pending)
	}
	return fmt.Errorf("the key file %s has an old key, which `towline-hub rotate-key` replaced at %s; "+
		"put the new key in that file, or name it with --key-file; all replicas need the same one",
		file, rotation.Time.UTC().Format(time.RFC3339))
}

// checkKeyPlace refuses to put a backup's key over another, which may be shared.
func checkKeyPlace(from, to string) error {
	key, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	there, err := os.ReadFile(to)
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(filepath.Dir(to))
		return err
	}
	if err != nil {
		return err
	}
	if !bytes.Equal(bytes.TrimSpace(there), bytes.TrimSpace(key)) {
		return fmt.Errorf("%s is not the backup's key, so nothing was changed; move it away, or give --key-file another place", to)
	}
	return nil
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
