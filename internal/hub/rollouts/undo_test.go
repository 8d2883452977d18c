package rollouts_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func undo(t *testing.T, h *hubtest.Hub, toRevision int64) (*towlinev1.Rollout, error) {
	defer h.Settle()
	return h.UndoRollout(t.Context(), &towlinev1.UndoRolloutRequest{Distribution: "app", ToRevision: toRevision})
}

func TestAnUndoGoesToTheLastOtherObjectsThatCompleted(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		canary, later := h.Join("canary", "ring=canary"), h.Join("later")
		first := hubtest.Distribution("app", "v1")
		first.Spec.Adopt = true
		h.Apply(first)
		h.Apply(gated("v2"))
		h.Apply(gated("v3"))

		rollout, err := undo(t, h, 0)
		hubtest.Check(t, err)
		hubtest.Equal(t, rollout.GetRestoredRevision(), 1)
		hubtest.Equal(t, canary.Content("app")+" "+later.Content("app"), "v1 v1")
		equalHistory(t, h, complete, superseded, superseded, complete)
		hubtest.Equal(t, h.Events("RolloutUndone")[0].GetMessage(), "revision 3: back to the objects of revision 1")

		// How objects are applied goes back with them, and how they are rolled out does not.
		spec := h.Distribution("app").GetSpec()
		hubtest.Equal(t, spec.GetAdopt(), true)
		hubtest.Equal(t, len(spec.GetRollout().GetWaves()), 2)

		// A revision that is named need not have completed, and skips the gate all the same.
		_, err = undo(t, h, 2)
		hubtest.Check(t, err)
		hubtest.Equal(t, canary.Content("app")+" "+later.Content("app"), "v2 v2")
	})
}

func TestAnUndoWithNothingToGoBackToIsRefused(t *testing.T) {
	keepTwo := func(config *hub.Config) { config.KeepRevisions = 2 }
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(hubtest.Distribution("app", "v1"))
		h.Apply(gated("v1"))
		_, err := undo(t, h, 0)
		hubtest.Refused(t, err, codes.FailedPrecondition, "no earlier revision")
		_, err = undo(t, h, 1)
		hubtest.Refused(t, err, codes.FailedPrecondition, "same objects")
		_, err = undo(t, h, 9)
		hubtest.Refused(t, err, codes.NotFound, "no revision 9")

		h.Apply(hubtest.Distribution("app", "v3"))
		_, err = undo(t, h, 1)
		hubtest.Refused(t, err, codes.NotFound, "no revision 1")
	}, keepTwo)
}

func TestTheLastRevisionThatCompletedIsKeptPastTheLimit(t *testing.T) {
	keepOne := func(config *hub.Config) { config.KeepRevisions = 1 }
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		atTheGate(t, h)
		h.Apply(gated("v3"))
		hubtest.Equal(t, h.Join("new").Content("app"), "v1")
		rollout, err := undo(t, h, 0)
		hubtest.Check(t, err)
		hubtest.Equal(t, rollout.GetRestoredRevision(), 1)
		equalHistory(t, h, complete)
	}, keepOne)
}

func TestAnUndoThatOnlyValidatesChangesNothing(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		atTheGate(t, h)
		rollout, err := h.UndoRollout(t.Context(), &towlinev1.UndoRolloutRequest{Distribution: "app", ValidateOnly: true})
		hubtest.Check(t, err)
		hubtest.Equal(t, rollout.GetRevision(), 3)
		hubtest.Equal(t, rollout.GetRestoredRevision(), 1)
		h.Settle()
		equalHistory(t, h, progressing, complete)
		hubtest.Equal(t, len(h.Events("RolloutUndone")), 0)
	})
}
