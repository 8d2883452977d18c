package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/towline-io/towline/internal/hub/vault"
	"github.com/towline-io/towline/test/bed"
)

// The replica is out of touch during the rotation, and comes back with the old key in its memory.
func TestTheKeyFileIsRotatedOnPostgreSQL(t *testing.T) {
	t.Parallel()
	f := newPostgresFleet(t)
	cluster := f.simulate("a")
	f.connect(cluster)
	f.apply("app --all-clusters --wait", configMap("a", "1"))
	newKey := vault.NewKeyFile()
	rotate := func() bed.Result {
		return f.hubCommand("rotate-key", t.TempDir(), "--key-file", filepath.Join(f.hub.DataDir, "hub.key"),
			"--new-key-file", writeTemp(t, "new.key", string(newKey)))
	}
	contains(t, fmt.Sprint(rotate().Err()), "has a lease on the database; stop every replica")

	pauseAndDisconnect(t, f)
	check(t, bed.Exec(t.Context(), f.database, `UPDATE replicas SET expires_at = 0`))
	rotated := rotate()
	check(t, rotated.Err())
	contains(t, rotated.Stderr, "Make that the key file of every replica", "write-ahead log")
	check(t, f.hub.Signal(syscall.SIGCONT))
	logs(t, f.hub.Process, "the key file has been rotated since this process read it")
	equal(t, "the exit code", f.hub.Wait(), 1)

	check(t, f.hub.Start())
	logs(t, f.hub.Process, "has an old key, which `towline-hub rotate-key` replaced")
	equal(t, "the exit code", f.hub.Wait(), 1)

	check(t, os.WriteFile(filepath.Join(f.hub.DataDir, "hub.key"), newKey, 0o600))
	f.resume()
	contains(t, f.apply("app --all-clusters --wait", configMap("a", "1")).Stderr, "unchanged")
	equal(t, "the number of assignments", cluster.Assignments(), 1)

	f.restore(f.backUp())
	f.connect(f.simulate("b"))
	f.awaitDelivery("app", "b", healthy, "")
}

// pauseAndDisconnect stops a hub's process, and ends its connections, since one of them could hold a lock.
func pauseAndDisconnect(t *testing.T, f *fleet) {
	t.Helper()
	check(t, f.hub.Signal(syscall.SIGSTOP))
	check(t, bed.Exec(t.Context(), f.database,
		`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()`))
}
