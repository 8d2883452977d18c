package hubtest

import (
	"os"
	"path/filepath"
)

// Crash stops the hub as kill -9 would: its database has no record that it stopped.
func (h *Hub) Crash() {
	h.t.Helper()
	putBack := h.CopyDatabase()
	h.Stop()
	putBack()
}

// CopyDatabase copies the files of the running hub's database, as a disk snapshot would. It returns
// the function that puts them back, for which the hub must be stopped.
func (h *Hub) CopyDatabase() (putBack func()) {
	h.t.Helper()
	h.Advance(0) // No write is under way after this.
	files := map[string][]byte{}
	for _, name := range []string{"hub.db", "hub.db-wal"} {
		path := filepath.Join(h.Config.DataDir, name)
		data, err := os.ReadFile(path)
		Check(h.t, err)
		files[path] = data
	}
	return func() {
		h.t.Helper()
		for path, data := range files {
			Check(h.t, os.WriteFile(path, data, 0o600))
		}
	}
}
