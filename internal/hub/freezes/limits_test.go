package freezes_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	"github.com/towline-io/towline/internal/hub/datadir"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/hub/txn"
)

// seed stores many freezes of an author in one transaction, which is much quicker than a call for each.
func seed(t *testing.T, h *hubtest.Hub, author string, count int) {
	t.Helper()
	h.Stop()
	dir, err := datadir.Open(t.Context(), h.Config.Location, hubtest.GRPCAddress, hclog.NewNullLogger())
	hubtest.Check(t, err)
	hubtest.Check(t, dir.DB.Update(t.Context(), func(tx *txn.Tx) error {
		f := described(t, "seed", onA+", author: "+author+", startTime: "+in(0)+", createTime: "+in(time.Second))
		for i := range count {
			f.Name = fmt.Sprint(author, i)
			if err := tx.PutFreeze(t.Context(), &storev1.Freeze{Freeze: f, Started: true}); err != nil {
				return err
			}
		}
		return nil
	}))
	hubtest.Check(t, dir.Close())
	h.Start()
}

func TestTheNumberOfFreezesIsLimited(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		eve := newUser(t, h, "name: eve, role: ROLE_EDITOR")
		seed(t, h, "eve", 999)
		seed(t, h, "admin", 3999)
		hubtest.Check(t, tryFreeze(t, eve, described(t, "her-last", onA)))
		hubtest.Refused(t, tryFreeze(t, eve, described(t, "more", onA)), codes.FailedPrecondition, "you have 1000 freezes")
		freeze(t, h, "the-last", onA)
		hubtest.Refused(t, tryFreeze(t, h.Client, described(t, "more", onA)), codes.FailedPrecondition, "the hub has 5000 freezes")
		thaw(t, h, "her-last")
		hubtest.Check(t, tryFreeze(t, eve, described(t, "more", onA)))
	})
}
