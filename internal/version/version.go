// Package version names the build that is running.
package version

import (
	"runtime/debug"
	"strings"
)

// stamped is set by the linker: see the Makefile.
var stamped string

// String returns the stamped version, else the module's version, else "dev".
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}

// Tag returns the tag of a version's images, which cannot have a plus.
func Tag(version string) string { return strings.ReplaceAll(version, "+", "-") }
