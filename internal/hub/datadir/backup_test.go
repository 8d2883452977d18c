package datadir_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/hub/vault"
)

func createCluster(t *testing.T, h *hubtest.Hub, name string) {
	t.Helper()
	_, err := h.CreateCluster(t.Context(), &towlinev1.CreateClusterRequest{Cluster: &towlinev1.Cluster{Name: name}})
	hubtest.Check(t, err)
}

func clusterNames(t *testing.T, h *hubtest.Hub) string {
	t.Helper()
	resp, err := h.ListClusters(t.Context(), &towlinev1.ListClustersRequest{})
	hubtest.Check(t, err)
	var names []string
	for _, cluster := range resp.GetClusters() {
		names = append(names, cluster.GetName())
	}
	return strings.Join(names, " ")
}

func failsWith(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got the error %v, want one with %q", err, want)
	}
}

func anotherKeyFile(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "hub.key")
	hubtest.Check(t, os.WriteFile(path, vault.NewKeyFile(), 0o600))
	return path
}

// archiveOf returns a .tar.gz of files, each given by its name and then its content.
func archiveOf(t *testing.T, files ...string) []byte {
	t.Helper()
	var data bytes.Buffer
	compressed := gzip.NewWriter(&data)
	archive := tar.NewWriter(compressed)
	for file := range slices.Chunk(files, 2) {
		hubtest.Check(t, archive.WriteHeader(&tar.Header{Name: file[0], Size: int64(len(file[1]))}))
		_, err := archive.Write([]byte(file[1]))
		hubtest.Check(t, err)
	}
	hubtest.Check(t, archive.Close())
	hubtest.Check(t, compressed.Close())
	return data.Bytes()
}

func TestABackupIsOnlyItsOwnersToRead(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		file := filepath.Join(t.TempDir(), "backup")
		hubtest.Check(t, h.BackupTo(file, nil))
		info, err := os.Stat(file)
		hubtest.Check(t, err)
		hubtest.Equal(t, info.Mode().Perm(), 0o600)
	})
}

func TestABadBackupLosesNothing(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		createCluster(t, h, "before")
		file, own := filepath.Join(t.TempDir(), "backup"), h.Config
		hubtest.Check(t, h.BackupTo(file, nil))
		createCluster(t, h, "after")

		failsWith(t, h.BackupTo(filepath.Join(own.DataDir, "hub.db"), nil), "the hub's own files")
		failsWith(t, h.BackupTo(t.TempDir(), nil), "not a plain file")
		h.Config.KeyFile = anotherKeyFile(t)
		failsWith(t, h.BackupTo(file, nil), "does not open this database")
		h.Config = own
		h.Config.DataDir = t.TempDir()
		failsWith(t, h.BackupTo(file, nil), "the folder that the hub serves from")
		h.Config = own
		hubtest.Equal(t, clusterNames(t, h), "after before")

		earlier, err := os.ReadFile(file)
		hubtest.Check(t, err)
		h.Restore(earlier)
		hubtest.Equal(t, clusterNames(t, h), "before")
	})
}

func TestABadRestoreLosesNothing(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		createCluster(t, h, "before")
		good := h.Backup()
		createCluster(t, h, "after")
		refused := func(backup []byte, want string) {
			t.Helper()
			_, err := h.TryRestore(backup)
			failsWith(t, err, want)
		}
		refused(good, "another hub is running")
		_, err := h.TryRestoreInPlace()
		failsWith(t, err, "another hub is running")

		h.Crash()
		flipped := slices.Clone(good)
		flipped[len(flipped)-6] ^= 1
		refused(nil, "not a backup")
		refused([]byte("hello, this is text"), "not a backup")
		refused(archiveOf(t, "notes.txt", "hello"), "not a backup")
		refused(archiveOf(t, "towline-backup", "2\n"), "restore it with a newer one")
		refused(archiveOf(t, "towline-backup", "1\n", "hub.db", ""), "it lacks hub.key")
		refused(archiveOf(t, "towline-backup", "1\n", "hub.key", "", "hub.db", ""), "cannot open the backup")
		refused(good[:len(good)/2], "cut short")
		refused(flipped, "damaged")
		h.Config.KeyFile = anotherKeyFile(t)
		refused(good, "not the backup's key")
		h.Config.KeyFile = ""

		h.Start()
		hubtest.Equal(t, clusterNames(t, h), "after before")
	})
}

func TestARestoreSetsAsideAHubThatStillOpens(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		createCluster(t, h, "before")
		backup := h.Backup()
		createCluster(t, h, "after")
		h.Crash()
		aside := h.Restore(backup).SetAside
		hubtest.Equal(t, filepath.Dir(aside), h.Config.DataDir)
		hubtest.Contains(t, filepath.Base(aside), "replaced-")
		hubtest.Equal(t, clusterNames(t, h), "before")

		h.Stop()
		h.Config.DataDir = aside
		backup = h.Backup()
		h.Config.DataDir = t.TempDir()
		restoration := h.Restore(backup)
		hubtest.Equal(t, strings.Join(restoration.Clusters, " "), "after before")
		hubtest.Equal(t, restoration.SetAside, "")
	})
}

func TestARestorePutsTheKeyWhereItIsWanted(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		createCluster(t, h, "a")
		backup := h.Backup()
		h.Stop()
		h.Config.DataDir = t.TempDir()
		h.Config.KeyFile = filepath.Join(t.TempDir(), "elsewhere.key")
		for range 2 { // The second time, the key is there already.
			h.Restore(backup)
			hubtest.Equal(t, clusterNames(t, h), "a")
		}
		_, err := os.Stat(filepath.Join(h.Config.DataDir, "hub.key"))
		hubtest.Equal(t, os.IsNotExist(err), true)
	})
}
