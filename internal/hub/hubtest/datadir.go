package hubtest

import (
	"bytes"
	"io"
	"time"

	"github.com/towline-io/towline/internal/hub/datadir"
)

// Backup returns a backup of the hub, which may be running.
func (h *Hub) Backup() []byte {
	h.t.Helper()
	var backup bytes.Buffer
	Check(h.t, h.BackupTo("-", &backup))
	return backup.Bytes()
}

// BackupTo does what `towline-hub backup FILE` does. The file "-" stands for out.
func (h *Hub) BackupTo(file string, out io.Writer) error {
	return datadir.Backup(h.t.Context(), h.Config.Location, file, out)
}

// Restore stops the hub, restores a backup into its data folder, and starts it. Agents stay disconnected.
func (h *Hub) Restore(backup []byte) datadir.Restoration {
	h.t.Helper()
	h.Stop()
	restoration, err := h.TryRestore(backup)
	Check(h.t, err)
	h.Start()
	return restoration
}

// TryRestore does only what `towline-hub restore` does.
func (h *Hub) TryRestore(backup []byte) (datadir.Restoration, error) {
	return datadir.Restore(h.t.Context(), h.Config.Location, bytes.NewReader(backup))
}

// TryRestoreInPlace does what `towline-hub restore --in-place` does.
func (h *Hub) TryRestoreInPlace() (datadir.Restoration, error) {
	return datadir.RestoreInPlace(h.t.Context(), h.Config.Location)
}

// AdminToken does what `towline-hub admin-token` does.
func (h *Hub) AdminToken(user string, ttl time.Duration) (string, error) {
	issued, err := datadir.IssueAdminToken(h.t.Context(), h.Config.Location, user, ttl)
	return issued.Token, err
}
