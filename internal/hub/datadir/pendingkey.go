package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// pendingSuffix ends the name of the file beside the key file that has the new key while a rotation is under way.
const pendingSuffix = ".new"

// pendingKey is a new key on its way into a key file. It is on disk before the database needs it,
// and replaces the old key only afterwards. So whenever a rotation is cut short, one of the two files opens the database.
type pendingKey struct {
	// keyFile is no symbolic link, since replacing a link would leave the old key where it leads.
	keyFile string
}

func pendingKeyFor(keyFile string) pendingKey {
	if target, err := filepath.EvalSymlinks(keyFile); err == nil {
		keyFile = target
	}
	return pendingKey{keyFile: keyFile}
}

func (p pendingKey) path() string { return p.keyFile + pendingSuffix }

// prepare writes a new key. It first replaces the key file with a copy of itself, to learn whether that is possible.
// A file that is mounted into a container cannot be replaced, and the pending key would be lost with the container.
func (p pendingKey) prepare(key []byte) error {
	current, err := os.ReadFile(p.keyFile)
	if err != nil {
		return err
	}
	if err := p.write(current); err != nil {
		return p.cannotReplace(err)
	}
	if err := p.install(); err != nil {
		return p.cannotReplace(err)
	}
	if err := p.write(key); err != nil {
		return p.cannotReplace(err)
	}
	return nil
}

func (p pendingKey) cannotReplace(err error) error {
	_ = os.Remove(p.path())
	return fmt.Errorf("cannot replace the key file: %w; if it is read-only, as a Kubernetes Secret is, "+
		"make a key with %s, and give --new-key-file new.key", err, makeKeyCommand)
}

// write puts a key on disk, with the key file's owner and mode.
func (p pendingKey) write(key []byte) (err error) {
	model, err := os.Stat(p.keyFile)
	if err != nil {
		return err
	}
	if err := os.Remove(p.path()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(p.path(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := copyOwner(file, model); err != nil {
		return err
	}
	if err := file.Chmod(model.Mode().Perm()); err != nil {
		return err
	}
	if _, err := file.Write(key); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return syncPath(filepath.Dir(p.keyFile))
}

// install makes the pending key the key file.
func (p pendingKey) install() error {
	if err := os.Rename(p.path(), p.keyFile); err != nil {
		return err
	}
	return syncPath(filepath.Dir(p.keyFile))
}
