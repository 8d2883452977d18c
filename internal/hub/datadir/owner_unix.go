//go:build unix

package datadir

import (
	"io/fs"
	"os"
	"syscall"
)

// copyOwner gives a file the user and the group of another.
func copyOwner(to *os.File, from fs.FileInfo) error {
	owner, ok := from.Sys().(*syscall.Stat_t)
	if !ok {
		return nil
	}
	return to.Chown(int(owner.Uid), int(owner.Gid))
}
