package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/towline-io/towline/test/bed"
)

func TestMetricsAreServedWithinTheBoundThatAFlagSets(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--max-cluster-series=2")
	for _, name := range []string{"a", "b", "c"} {
		f.connect(f.simulate(name))
	}
	eventually(t, "three links", func() (int, bool) {
		links := metric(t, f.hub.Ops, "towline_links")
		return links, links == 3
	})
	metrics, err := bed.Get(t.Context(), http.DefaultClient, "http://"+f.hub.Ops+"/metrics")
	check(t, err)
	equal(t, "the number of series that name a cluster", strings.Count(metrics, `cluster="`), 2)
}
