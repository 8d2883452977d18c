package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// updatePublicFile writes a file that anyone may read, unless it has that content.
func updatePublicFile(name string, data []byte) error {
	if current, _ := os.ReadFile(name); bytes.Equal(current, data) {
		return nil
	}
	return writeFile(name, data, 0o644)
}

func writeFile(name string, data []byte, mode fs.FileMode) error {
	return writeWith(name, mode, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// writeWith writes a file whole or not at all, and returns once it is on disk.
func writeWith(name string, mode fs.FileMode, write func(io.Writer) error) error {
	return writeByWayOf(filepath.Dir(name), name, mode, write)
}

// writeByWayOf is writeWith, with the unfinished file in a given folder on the same disk.
func writeByWayOf(folder, name string, mode fs.FileMode, write func(io.Writer) error) error {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("cannot write %s, which is not a plain file", name)
	}
	if err := replaceFile(folder, name, mode, write); err != nil {
		return fmt.Errorf("cannot write %s: %w", name, err)
	}
	return syncPath(filepath.Dir(name))
}

func replaceFile(folder, name string, mode fs.FileMode, write func(io.Writer) error) error {
	temp, err := os.CreateTemp(folder, ".write-*")
	if err != nil {
		return err
	}
	defer func() {
		_ = temp.Close()
		_ = os.Remove(temp.Name())
	}()
	if err := write(temp); err != nil {
		return err
	}
	if err := temp.Chmod(mode); err != nil {
		return err
	}
	if err := temp.Sync(); err != nil {
		return err
	}
	if err := temp.Close(); err != nil {
		return err
	}
	return os.Rename(temp.Name(), name)
}

// syncPath returns once a file, or the list of a folder, is on disk.
func syncPath(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// moveFiles moves those of some files that exist, in order.
func moveFiles(from, to string, names []string) error {
	for _, name := range names {
		err := os.Rename(filepath.Join(from, name), filepath.Join(to, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return syncPath(to)
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
