package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/towline-io/towline/test/bed"
)

// stallCommits has the commit of a rotation wait for the advisory lock 1, as it would for a synchronous standby.
const stallCommits = `CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
	CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON key_rotations INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall()`

// A rotation opens every sealed value, so each one that succeeds shows that nothing has been lost.
func TestARotationThatIsKilledOnPostgreSQLLosesNothing(t *testing.T) {
	long(t)
	t.Parallel()
	h := stoppedHub{t: t, dir: t.TempDir(), database: newDatabase(t)}
	const firstRelease = "testdata/stored/format-1/backup.tar.gz"
	check(t, h.run("restore", firstRelease).Err())
	firstKey := h.key()

	release := h.lock(`LOCK TABLE uploads`) // That is the last table to be encrypted.
	h.startRotation(1).Kill()
	release()
	equal(t, "the key after a kill before the commit", h.key(), firstKey)
	check(t, h.run("backup", "-").Err())

	check(t, bed.Exec(t.Context(), h.database, stallCommits))
	release = h.lock(`SELECT pg_advisory_xact_lock(1)`)
	h.startRotation(1).Kill()
	second := h.startRotation(2) // It must not replace the key that the first is about to commit.
	release()
	equal(t, "the exit code", second.Wait(), 1)
	contains(t, second.Log(), "delete no key file, and run this command again")
	refusedWith(t, h.run("backup", "-"), "was cut short")
	h.rotates("An earlier run had encrypted")

	release = h.lock(`LOCK TABLE blobs IN ACCESS SHARE MODE`) // Only the erasure waits for that.
	h.startRotation(1).Kill()
	release()
	backup := filepath.Join(t.TempDir(), "backup")
	check(t, h.run("backup", backup).Err())
	h.rotates("Encrypted ")

	for _, database := range []string{"", newDatabase(t)} {
		restored := stoppedHub{t: t, dir: t.TempDir(), database: database}
		check(t, restored.run("restore", backup).Err())
		restored.rotates("Encrypted ")
	}
}

// stoppedHub is a data folder and a database that no hub serves from.
type stoppedHub struct {
	t             *testing.T
	dir, database string
}

func (h stoppedHub) args(verb string, more ...string) []string {
	return append([]string{verb, "--data-dir", h.dir, "--database=" + h.database}, more...)
}

func (h stoppedHub) run(verb string, args ...string) bed.Result {
	return bed.Run(testBed.Command(h.t.Context(), "towline-hub", h.args(verb, args...)...), "")
}

func (h stoppedHub) rotates(want string) {
	h.t.Helper()
	result := h.run("rotate-key")
	check(h.t, result.Err())
	contains(h.t, result.Stderr, want)
}

func (h stoppedHub) key() string {
	key, err := os.ReadFile(filepath.Join(h.dir, "hub.key"))
	check(h.t, err)
	return string(key)
}

// lock runs a statement in a transaction, and returns the function that ends that.
func (h stoppedHub) lock(statement string) (release func()) {
	conn, err := pgx.Connect(h.t.Context(), h.database)
	check(h.t, err)
	_, err = conn.Exec(h.t.Context(), "BEGIN; "+statement)
	check(h.t, err)
	return func() { check(h.t, conn.Close(h.t.Context())) }
}

// startRotation starts rotate-key, and returns once some number of sessions wait for a lock.
func (h stoppedHub) startRotation(waiting int) *bed.Process {
	h.t.Helper()
	program := testBed.Command(h.t.Context(), "towline-hub").Path
	process, err := testBed.Spawn(h.t.TempDir(), program, h.args("rotate-key")...)
	check(h.t, err)
	h.t.Cleanup(process.Kill)
	eventually(h.t, "the rotation to wait for a lock", func() (count int, _ bool) {
		const query = `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`
		check(h.t, bed.Exec(h.t.Context(), h.database, query, &count))
		return count, count == waiting
	})
	return process
}
