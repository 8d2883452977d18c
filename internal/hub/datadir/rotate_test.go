package datadir_test

import (
	"bytes"
	"database/sql" //nolint:depguard // It damages a database, which the store cannot.
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub"
	"github.com/towline-io/towline/internal/hub/datadir"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/vault"
)

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	hubtest.Check(t, err)
	return data
}

func keyFileOf(h *hubtest.Hub) string { return filepath.Join(h.Config.DataDir, "hub.key") }

// rotate stops the hub, and rotates its key file.
func rotate(t *testing.T, h *hubtest.Hub, newKeyFile string) datadir.Rotation {
	t.Helper()
	h.Stop()
	rotation, err := datadir.RotateKey(t.Context(), h.Config.Location, newKeyFile)
	hubtest.Check(t, err)
	return rotation
}

func rotationFails(t *testing.T, h *hubtest.Hub, newKeyFile, want string) {
	t.Helper()
	_, err := datadir.RotateKey(t.Context(), h.Config.Location, newKeyFile)
	failsWith(t, err, want)
}

// execute changes the database of a stopped hub.
func execute(t *testing.T, h *hubtest.Hub, statement string) {
	t.Helper()
	db, err := sql.Open("sqlite", filepath.Join(h.Config.DataDir, "hub.db"))
	hubtest.Check(t, err)
	_, err = db.ExecContext(t.Context(), statement)
	hubtest.Check(t, err)
	hubtest.Check(t, db.Close())
}

func TestARotationChangesNoAssignment(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.SetSecret("a", "password", "hunter2")
		h.Apply(hubtest.Distribution("web", "v1"))
		held := agent.Holdings()[0]

		for range 2 { // The second must keep the key of the digests that the first has inherited.
			before := read(t, keyFileOf(h))
			rotate(t, h, "")
			hubtest.Equal(t, bytes.Equal(read(t, keyFileOf(h)), before), false)
			h.Start()
			agent.Connect()
			h.Apply(hubtest.Distribution("web", "v1"))
			hubtest.Equal(t, h.Delivery("web", "a").GetRevision(), 1)
			hubtest.Equal(t, agent.Holdings()[0].GetStamp().String(), held.GetStamp().String())
		}
		hubtest.Equal(t, h.Join("b").Content("web"), "v1")
		hubtest.Equal(t, len(h.EventMessages("KeyRotated")), 2)
		hubtest.Equal(t, len(h.Audit(&towlinev1.ListAuditRecordsRequest{Action: "RotateKey"})), 2)
	})
}

func TestARotationEndsSignInsAndKeepsTokens(t *testing.T) {
	hubtest.RunWithProvider(t, func(t *testing.T, h *hubtest.Hub) {
		h.Grant(`{name: ops, group: ops, rights: {role: ROLE_VIEWER}}`)
		ann := h.Member("ann", "ops")
		vera := h.NewUser(&towlinev1.User{Name: "vera", Role: towlinev1.Role_ROLE_VIEWER})
		h.AddCluster("a")
		rotate(t, h, "")
		h.Start()

		_, err := ann.ListClusters(t.Context(), &towlinev1.ListClustersRequest{})
		hubtest.Refused(t, err, codes.Unauthenticated, "sign in again")
		hubtest.EqualList(t, vera.ClusterNames(), "a")
		hubtest.EqualList(t, h.Member("ann", "ops").ClusterNames(), "a")
	})
}

// receiver takes every notification, in memory, and remembers where the last one was sent.
type receiver struct{ address string }

func (r *receiver) RoundTrip(req *http.Request) (*http.Response, error) {
	r.address = req.URL.String()
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestANotifierKeepsItsAddressThroughARotation(t *testing.T) {
	const address = "https://hooks.example.com/secret"
	hook := &receiver{}
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		notifiers := towlinev1.NewNotifierServiceClient(h.Conn)
		notifier := &towlinev1.Notifier{Name: "ops", Format: towlinev1.NotifierFormat_NOTIFIER_FORMAT_WEBHOOK}
		_, err := notifiers.CreateNotifier(t.Context(), &towlinev1.CreateNotifierRequest{Notifier: notifier, Url: address})
		hubtest.Check(t, err)
		rotate(t, h, "")
		h.Start()

		tested, err := notifiers.TestNotifier(t.Context(), &towlinev1.TestNotifierRequest{Name: "ops"})
		hubtest.Check(t, err)
		hubtest.Equal(t, tested.GetError(), "")
		hubtest.Equal(t, hook.address, address)
	}, func(config *hub.Config) { config.Notify.Transport = hook })
}

// sealedValues returns the CA's key and the blobs, as a hub's database has them.
func sealedValues(t *testing.T, dir string) [][]byte {
	t.Helper()
	db, err := store.OpenSQLite(filepath.Join(dir, "hub.db"))
	hubtest.Check(t, err)
	defer func() { hubtest.Check(t, db.Close()) }()
	info, err := db.Inspect(t.Context())
	hubtest.Check(t, err)
	digests, err := db.BlobDigests(t.Context())
	hubtest.Check(t, err)
	values := [][]byte{info.SealedKey}
	for _, digest := range digests {
		blob, err := db.Blob(t.Context(), digest)
		hubtest.Check(t, err)
		values = append(values, blob)
	}
	return values
}

// countInFolder counts the values whose start is in some file of a folder.
func countInFolder(t *testing.T, dir string, values [][]byte) (count int) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	hubtest.Check(t, err)
	var all []byte
	for _, entry := range entries {
		all = append(all, read(t, filepath.Join(dir, entry.Name()))...)
	}
	for _, value := range values {
		if bytes.Contains(all, value[:24]) {
			count++
		}
	}
	return count
}

func TestNothingUnderTheOldKeyStaysInAnOlderHubsFolder(t *testing.T) {
	for _, format := range []string{"format-1", "format-2"} {
		location := datadir.Location{DataDir: t.TempDir()}
		hubtest.Check(t, os.CopyFS(location.DataDir, os.DirFS("../../../test/e2e/testdata/stored/"+format)))
		old := append(sealedValues(t, location.DataDir), read(t, filepath.Join(location.DataDir, "hub.key")))
		hubtest.Equal(t, countInFolder(t, location.DataDir, old), len(old))

		rotation, err := datadir.RotateKey(t.Context(), location, "")
		hubtest.Check(t, err)
		hubtest.Equal(t, countInFolder(t, location.DataDir, old), 0)
		hubtest.EqualList(t, rotation.OldCopies, filepath.Join(location.DataDir, "backup.tar.gz"))
		hubtest.Check(t, datadir.Backup(t.Context(), location, "-", io.Discard))
	}
}

func TestBackupsFromBeforeAndAfterARotationRestore(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(hubtest.Distribution("web", "v1"))
		before := h.Backup()
		rotate(t, h, "")
		after := h.Backup()

		first := h.Restore(after).SetAside
		hubtest.Equal(t, h.Join("a").Content("web"), "v1")
		second := h.Restore(before).SetAside
		hubtest.Equal(t, h.Join("b").Content("web"), "v1")
		copies := rotate(t, h, "").OldCopies
		hubtest.EqualList(t, copies, min(first, second), max(first, second))
	})
}

func TestAGivenKeyLeavesBothKeyFilesAlone(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(hubtest.Distribution("web", "v1"))
		old, given := read(t, keyFileOf(h)), anotherKeyFile(t)
		hubtest.Equal(t, rotate(t, h, given).Resumed, false)
		hubtest.Equal(t, string(read(t, keyFileOf(h))), string(old))
		failsWith(t, h.TryStart(), "has an old key, which `towline-hub rotate-key` replaced at 2000-01-01T")
		rotationFails(t, h, "", "has an old key")
		hubtest.Equal(t, rotate(t, h, given).Resumed, true)

		h.Config.KeyFile = given
		rotationFails(t, h, given, "uses that key, or has used it before")
		rotationFails(t, h, keyFileOf(h), "uses that key, or has used it before")
		h.Start()
		hubtest.Equal(t, h.Join("a").Content("web"), "v1")
	})
}

func TestARefusedRotationChangesNothing(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(hubtest.Distribution("web", "v1"))
		old := read(t, keyFileOf(h))
		rotationFails(t, h, "", "a hub is running on the data folder")
		h.Stop()
		rotationFails(t, h, keyFileOf(h), "uses that key")
		rotationFails(t, h, filepath.Join(t.TempDir(), "absent"), "openssl rand -hex 32")
		rotationFails(t, h, os.DevNull, "not a plain file")
		rotationFails(t, h, filepath.Join(h.Config.DataDir, "ca.crt"), "64 hex digits")

		inTheWay := keyFileOf(h) + ".new"
		hubtest.Check(t, os.MkdirAll(filepath.Join(inTheWay, "full"), 0o700))
		rotationFails(t, h, "", "give --new-key-file")
		hubtest.Check(t, os.RemoveAll(inTheWay))

		execute(t, h, `INSERT INTO blobs VALUES (x'ffff', x'00')`)
		rotationFails(t, h, "", "still works with the old one: the row of blobs with the digest ffff is damaged")
		hubtest.Equal(t, string(read(t, keyFileOf(h))), string(old))
		h.Start()
		hubtest.Equal(t, h.Join("a").Content("web"), "v1")
	})
}

func TestAPendingKeyThatWasNeverCommittedIsNotUsed(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		left := read(t, anotherKeyFile(t))
		hubtest.Check(t, os.WriteFile(keyFileOf(h)+".new", left, 0o600))
		h.Restart()
		hubtest.Equal(t, rotate(t, h, "").Resumed, false)
		hubtest.Equal(t, bytes.Equal(read(t, keyFileOf(h)), left), false)
		h.Start()
	})
}

func TestARotationThatIsCutShortAfterItsCommitIsFinished(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(hubtest.Distribution("web", "v1"))
		pending := keyFileOf(h) + ".new"
		hubtest.Check(t, os.Rename(anotherKeyFile(t), pending))
		rotate(t, h, pending) // That leaves the files as a crash just after the commit does.
		failsWith(t, h.TryStart(), "was cut short before it had replaced the key file")
		hubtest.Equal(t, rotate(t, h, "").Resumed, true)
		h.Start()
		hubtest.Lacks(t, h.Log(), "cut short")

		h.Stop()
		execute(t, h, `UPDATE key_rotations SET erased = FALSE`)
		h.Start()
		hubtest.Contains(t, h.Log(), "the old key still opens data in the database's free space")
		hubtest.Equal(t, h.Join("a").Content("web"), "v1")
		hubtest.Equal(t, rotate(t, h, keyFileOf(h)).Resumed, true)
		rotationFails(t, h, keyFileOf(h), "uses that key")
	})
}

func TestARotationKeepsTheKeyFilesLinkAndMode(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		old, target := read(t, keyFileOf(h)), filepath.Join(t.TempDir(), "key")
		hubtest.Check(t, os.WriteFile(target, old, 0o400))
		hubtest.Check(t, os.Remove(keyFileOf(h)))
		hubtest.Check(t, os.Symlink(target, keyFileOf(h)))
		rotate(t, h, "")
		h.Start()

		hubtest.Equal(t, bytes.Equal(read(t, target), old), false)
		info, err := os.Stat(target)
		hubtest.Check(t, err)
		hubtest.Equal(t, info.Mode().Perm(), 0o400)
	})
}

// A failover to a standby that lags sets the database back, under replicas that have the new key.
func TestACopyFromBeforeARotationTakesNothingUnderTheNewKey(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Stop()
		older := t.TempDir()
		hubtest.Check(t, os.CopyFS(older, os.DirFS(h.Config.DataDir)))
		rotate(t, h, "")
		keys, err := vault.New(read(t, keyFileOf(h)))
		hubtest.Check(t, err)

		db, err := store.OpenSQLite(filepath.Join(older, "hub.db"))
		hubtest.Check(t, err)
		defer func() { hubtest.Check(t, db.Close()) }()
		db.UseKey(keys.ID())
		err = db.Update(t.Context(), func(tx *store.Tx) error { return tx.PutBlob(t.Context(), []byte{1}, []byte{1}) })
		hubtest.Equal(t, errors.Is(err, store.ErrKeyRotated), true)
	})
}

// That is what a shell makes of `--new-key-file /dev/stdin <<< KEY`, unless it uses a pipe.
func TestAGivenKeyThatIsInNoFolderIsRefused(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		file, err := os.Open(anotherKeyFile(t))
		hubtest.Check(t, err)
		defer func() { hubtest.Check(t, file.Close()) }()
		hubtest.Check(t, os.Remove(file.Name()))
		h.Stop()
		rotationFails(t, h, fmt.Sprint("/dev/fd/", file.Fd()), "would be gone")
		h.Start()
	})
}
