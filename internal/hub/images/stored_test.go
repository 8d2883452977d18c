package images_test

import (
	"database/sql" //nolint:depguard // The store has no way to write as an older hub did, or to lose a blob.
	"path/filepath"
	"testing"

	"github.com/towline-io/towline/internal/hub/hubtest"
)

func changeDatabase(t *testing.T, h *hubtest.Hub, statement string) {
	t.Helper()
	h.Stop()
	db, err := sql.Open("sqlite", filepath.Join(h.Config.DataDir, "hub.db"))
	hubtest.Check(t, err)
	_, err = db.ExecContext(t.Context(), statement)
	hubtest.Check(t, err)
	hubtest.Check(t, db.Close())
	h.Start()
}

func TestDeliveriesThatAnOlderHubStored(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("current")
		ship := h.Join("ship")
		h.Apply(running("web", "web:1"))
		ship.Disconnect()
		h.Apply(running("web", "web:2"))
		changeDatabase(t, h, `UPDATE assignments SET running = NULL`)
		expect(t, h.Client, "", "current web:2 applied 2 offline", "ship unknown 0 offline", "ship web:1 possible 1 offline")

		h.Apply(running("web", "web:3"))
		expect(t, h.Client, "image: 'web:1'", "ship unknown 0 offline", "ship web:1 possible 1 offline")
		ship.Connect()
		expect(t, h.Client, "cluster: ship", "ship web:3 applied 3")
	})
}

func TestLostContentIsUnknown(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		h.Apply(running("web", "web:1"))
		changeDatabase(t, h, `DELETE FROM blobs`)
		expect(t, h.Client, "image: web", "a unknown 0 offline")
	})
}
