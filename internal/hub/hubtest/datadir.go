package hubtest

import (
	"bytes"
	"time"

	"github.com/towline-io/towline/internal/hub"
)

// Backup returns a backup of the hub, which may be running.
func (h *Hub) Backup() []byte {
	h.t.Helper()
	var backup bytes.Buffer
	Check(h.t, h.BackupTo("-", &backup))
	return backup.Bytes()
}

// BackupTo does what `towline-hub backup FILE` does. The file "-" stands for out.
func (h *Hub) BackupTo(file string, out *bytes.Buffer) error {
	return hub.Backup(h.t.Context(), h.Config, file, out)
}

// Restore stops the hub, restores a backup into its data folder, and starts it. Agents stay disconnected.
func (h *Hub) Restore(backup []byte) hub.Restoration {
	h.t.Helper()
	h.Stop()
	restoration, err := h.TryRestore(backup)
	Check(h.t, err)
	h.Start()
	return restoration
}

// TryRestore does only what `towline-hub restore` does.
func (h *Hub) TryRestore(backup []byte) (hub.Restoration, error) {
	return hub.Restore(h.t.Context(), h.Config, bytes.NewReader(backup))
}

// TryRestoreInPlace does what `towline-hub restore --in-place` does.
func (h *Hub) TryRestoreInPlace() (hub.Restoration, error) {
	return hub.RestoreInPlace(h.t.Context(), h.Config)
}

// AdminToken does what `towline-hub admin-token` does.
func (h *Hub) AdminToken(user string, ttl time.Duration) (string, error) {
	admission, err := hub.AdmitAdmin(h.t.Context(), h.Config, user, ttl)
	return admission.Token, err
}
