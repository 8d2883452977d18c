package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/towline-io/towline/internal/hub/enrollment"
	"github.com/towline-io/towline/internal/hub/vault"
)

const useTheRightKey = "put back the key file that this database was made with, or name it with --key-file; all replicas need the same one"

// openKeyFile returns the vault of a key file that opens the database. For a new database it makes the file if need be.
func (d *database) openKeyFile(file string) (*vault.Vault, error) {
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) && d.isNew() {
		if err := writeFile(file, vault.NewKeyFile(), 0o600); err != nil {
			return nil, fmt.Errorf("%w; give --key-file a place that this user can write to", err)
		}
	}
	key, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("cannot read the key file: %w; %s", err, useTheRightKey)
	}
	keys, err := vault.New(key)
	if err != nil {
		return nil, fmt.Errorf("%s is not a key file: %w; %s", file, err, useTheRightKey)
	}
	if !d.isNew() && !enrollment.OpensCA(keys, d.info.SealedKey) {
		return nil, fmt.Errorf("the key file %s does not open this database; %s", file, useTheRightKey)
	}
	return keys, nil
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
