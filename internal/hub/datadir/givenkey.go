package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"
)

// makeKeyCommand overwrites no file, since one of that name may have the only copy of the database's key.
const makeKeyCommand = "`(set -C; umask 077; openssl rand -hex 32 > new.key)`"

// readGivenKey reads the user's new key, and makes sure that it is on disk before the database needs it.
// A file that was written seconds ago can be empty after a power cut.
func readGivenKey(file string) ([]byte, error) {
	key, err := readKeptKey(file)
	if err != nil {
		return nil, err
	}
	target, err := filepath.EvalSymlinks(file)
	if err != nil {
		return nil, fmt.Errorf("%s is in no folder, so the key would be gone once this command ends", file)
	}
	for _, path := range []string{target, filepath.Dir(target)} {
		if err := syncPath(path); err != nil && !isReadOnly(err) {
			return nil, err
		}
	}
	return key, nil
}

// isReadOnly reports whether a sync has failed because the file system, or this user, cannot write there at all.
func isReadOnly(err error) bool {
	return errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EINVAL) ||
		errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported)
}
