package enrollment_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/towline-io/towline/internal/hub/hubtest"
)

// copyDatabase copies the hub's database file. goBack puts the copy back without a restore, as a disk's snapshot would.
func copyDatabase(t *testing.T, h *hubtest.Hub) (goBack func()) {
	t.Helper()
	file := filepath.Join(h.Config.DataDir, "hub.db")
	h.Stop()
	older, err := os.ReadFile(file)
	hubtest.Check(t, err)
	h.Start()
	return func() {
		h.Stop()
		hubtest.Check(t, os.WriteFile(file, older, 0o600))
		h.Start()
	}
}

func TestACertificateWithNoRecordIsPending(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(hubtest.Distribution("app", "1"))
		goBack := copyDatabase(t, h)
		agent := h.Join("a")
		h.Apply(hubtest.Distribution("app", "2"))
		goBack()
		for i := range 30 { // The hub's counter overtakes that of the agent's stamp.
			h.AddCluster(fmt.Sprint("other-", i))
		}

		checked, err := checkKey(t, agent)
		hubtest.Check(t, err)
		hubtest.Equal(t, checked.GetPending(), true)
		hubtest.Equal(t, h.Cluster("a"), nil)

		agent.Connect()
		hubtest.Equal(t, h.Cluster("a").GetMode(), hubtest.ModePending)
		hubtest.Equal(t, len(h.Events("Unrecorded")), 1)
		hubtest.Equal(t, h.Delivery("app", "a").GetState(), hubtest.Held)
		hubtest.Contains(t, h.Delivery("app", "a").GetMessage(), "no record")
		hubtest.Equal(t, agent.Content("app"), "2")
	})
}

func TestACertificateWithNoRecordDoesNotTakeAnothersName(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		goBack := copyDatabase(t, h)
		forgotten := h.Enroll("a")
		goBack()
		owner := h.Join("a")

		_, checkErr := checkKey(t, forgotten)
		for _, err := range []error{checkErr, forgotten.TryConnect()} {
			hubtest.RefusedFor(t, err, codes.Unauthenticated, "KEY_REVOKED", "another agent replaced this one")
		}
		hubtest.Equal(t, owner.Connected(), true)
	})
}

func TestAnExpiredCertificateWithNoRecordIsRefused(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		goBack := copyDatabase(t, h)
		forgotten := h.Enroll("a")
		goBack()
		h.Advance(time.Hour + time.Second)
		hubtest.RefusedFor(t, forgotten.TryConnect(), codes.Unauthenticated, "KEY_REVOKED")
		hubtest.EqualList(t, h.ClusterNames())
	}, shortCertificates)
}
