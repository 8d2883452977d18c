//go:build !unix

package datadir

import (
	"io/fs"
	"os"
)

// copyOwner does nothing here: a new file gets its rights from its folder.
func copyOwner(*os.File, fs.FileInfo) error { return nil }
