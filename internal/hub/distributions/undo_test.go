package distributions_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func undo(t *testing.T, h *hubtest.Hub, fields string) (*towlinev1.Rollout, error) {
	t.Helper()
	defer h.Settle()
	return h.UndoRollout(t.Context(), hubtest.FromYAML(t, &towlinev1.UndoRolloutRequest{Distribution: "web"}, "{"+fields+"}"))
}

func TestAnUndoBringsBackTheObjectsAndKeepsTheNewestTargets(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("first", "env=prod")
		added := h.Join("added", "env=test")
		h.Apply(hubtest.Selecting("env=prod", "web", "v1"))
		h.Apply(hubtest.Selecting("env=prod", "web", "v2"))
		h.Apply(hubtest.Selecting("env", "web", "v2"))

		rollout, err := undo(t, h, "")
		hubtest.Check(t, err)
		hubtest.Equal(t, rollout.GetRevision(), 4)
		hubtest.Equal(t, rollout.GetRestoredRevision(), 1) // Revision 2 has the same objects as the newest.
		hubtest.Equal(t, added.Content("web"), "v1")
		hubtest.Equal(t, revisions(t, h)[0].GetNote(), "undo: back to revision 1")
		hubtest.EqualList(t, h.EventMessages("RolloutUndone"), "revision 3: back to the objects of revision 1")
	})
}

func TestAnUndoNeedsARevisionWithOtherObjects(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(web(t, ""))
		_, err := undo(t, h, "")
		hubtest.Refused(t, err, codes.FailedPrecondition, "no earlier revision of web has completed with other objects")
		_, err = undo(t, h, "toRevision: 1")
		hubtest.Refused(t, err, codes.FailedPrecondition, "revision 1 of web has the same objects as the newest")
		_, err = undo(t, h, "toRevision: 9")
		hubtest.Refused(t, err, codes.NotFound, "the hub keeps no revision 9 of web")
		_, err = undo(t, h, "revision: 9")
		hubtest.Refused(t, err, codes.Aborted, "the newest revision of web is 1, and not 9")
	})
}
