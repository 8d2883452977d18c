package renders

import (
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func TestARestartKeepsARender(t *testing.T) {
	run(t, database, func(t *testing.T, s *site) {
		s.apply(withValues("size: 1"))
		token := s.field("db", "data", "token")
		_, err := s.RestartRollout(t.Context(), &towlinev1.RestartRolloutRequest{Distribution: "app"})
		hubtest.Check(t, err)

		hubtest.Equal(t, s.apply(withValues("size: 1")), 2)
		hubtest.Equal(t, s.cluster.Assignment("app").GetHold().GetRestarts(), 2)
		hubtest.Equal(t, s.field("db", "data", "token"), token)
		hubtest.Equal(t, s.field("config", "data", "revision"), "1")
	})
}
