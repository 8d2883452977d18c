package sets_test

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func freezeProd(t *testing.T, h *hubtest.Hub) {
	t.Helper()
	freeze := &towlinev1.Freeze{Name: "sale", Reason: "the sale", Targets: &towlinev1.Targets{ClusterSelector: "env=prod"}}
	_, err := h.CreateFreeze(t.Context(), &towlinev1.CreateFreezeRequest{Freeze: freeze})
	hubtest.Check(t, err)
	h.Settle()
}

func TestASetPassesAFreezeOnlyWithWhatItChanges(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		const past = "pastFreezes: [sale]"
		shop := h.Join("shop", "env=prod")
		applied := func(set hubtest.Set) string {
			answer, err := h.TryApplySet(set)
			hubtest.Check(t, err)
			h.Settle()
			return fmt.Sprint(answer)
		}
		applied(h.Set("", app("a", "1"), app("b", "1"), app("c", "1")))
		freezeProd(t, h)
		hubtest.Contains(t, applied(h.Set("", app("a", "2"), app("b", "1"))), "changes wait for a freeze: sale on 1 cluster")
		hubtest.Contains(t, applied(h.Set(past, app("a", "2"), app("b", "1"))), "nothing is let past a freeze")
		hubtest.Equal(t, contentsOf(shop), "a=1 b=1 c=1")

		applied(h.Set(past+", "+pruning, app("a", "2"), app("b", "hotfix")))
		hubtest.Equal(t, contentsOf(shop), "a=1 b=hotfix")
		applied(h.Set(past, app("a", "2")))
		hubtest.Equal(t, contentsOf(shop), "a=2 b=hotfix")

		hubtest.Invalid(t, refused(t, h, h.Client, h.Set(past+", sync: fleet", app("a", "3"))), "past_freezes", "a sync cannot")
	})
}

func TestAnEditorsFileTakesNoClusterOutOfAnothersFreeze(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("shop", "env=prod")
		freezeProd(t, h)
		editor := h.NewUser(&towlinev1.User{Name: "ed", Role: hubtest.Editor, ManageClusters: true})
		err := refused(t, h, editor, editor.Set("").With(hubtest.ClusterFile("shop", "env=test")))
		hubtest.Refused(t, err, codes.PermissionDenied, "would take it out of")
	})
}
