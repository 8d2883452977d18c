package datadir_test

import (
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/towline-io/towline/internal/hub/datadir"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/hub/store"
)

func TestAnOlderHubsDatabaseIsNotMigratedWhileItServes(t *testing.T) {
	location := datadir.Location{DataDir: t.TempDir()}
	hubtest.Check(t, os.CopyFS(location.DataDir, os.DirFS("../../../test/e2e/testdata/stored/format-1")))
	version := func() int64 {
		db, err := store.OpenSQLite(filepath.Join(location.DataDir, "hub.db"))
		hubtest.Check(t, err)
		info, err := db.Inspect(t.Context())
		hubtest.Check(t, err)
		hubtest.Check(t, db.Close())
		return info.Version
	}
	serving := flock.New(filepath.Join(location.DataDir, "hub.lock"))
	hubtest.Check(t, serving.Lock())

	_, err := datadir.IssueAdminToken(t.Context(), location, "admin", time.Hour)
	failsWith(t, err, "an older hub is serving")
	_, err = datadir.RestoreInPlace(t.Context(), location)
	failsWith(t, err, "another hub is running")
	hubtest.Check(t, datadir.Backup(t.Context(), location, "-", io.Discard))
	hubtest.Equal(t, version(), 1)

	hubtest.Check(t, serving.Close())
	_, err = datadir.IssueAdminToken(t.Context(), location, "admin", time.Hour)
	hubtest.Check(t, err)
	hubtest.Equal(t, version(), store.SchemaVersion)
}
