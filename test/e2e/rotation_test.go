package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/test/bed/sim"
)

func (f *fleet) awaitCAs(want string) {
	f.t.Helper()
	eventually(f.t, "the CAs to be "+want, func() (string, bool) {
		resp, _ := f.api.Hub.ListAuthorities(f.t.Context(), &towlinev1.ListAuthoritiesRequest{})
		var cas []string
		for _, ca := range resp.GetAuthorities() {
			cas = append(cas, fmt.Sprint(text.Word(ca.GetState()), "=", ca.GetClusterCount()))
		}
		return strings.Join(cas, " "), strings.Join(cas, " ") == want
	})
}

func awaitTrust(t *testing.T, cluster *sim.Cluster, cas int) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s to have stored %d CAs", cluster.Name, cas), func() (int, bool) {
		stored := bytes.Count(cluster.Identity().CABundle, []byte("BEGIN"))
		return stored, stored == cas
	})
}

func TestTheCAIsRotatedWithNoNewEnrolment(t *testing.T) {
	t.Parallel()
	replicas := newReplicas(t, 2, newDatabase(t), "--lease=1m")
	f, other := replicas[0], replicas[1]
	s := other.join(shared(t), "site")
	s.ship("app --wait", configMap("a", "1"))
	away, late := f.simulate("away"), f.simulate("late")
	admin := other.as(other.hub.Config)
	f.connect(away).Stop()
	firstCA := away.Identity().CABundle

	contains(t, f.towline("rotate ca").Stderr, "CA 2 signs", "backup")
	f.awaitCAs("signing=1 trusted=1")
	s.goOffline()
	f.towline("rotate ca")
	f.towline("retire cas")
	f.awaitCAs("signing=0 retired=1 retired=1")
	contains(t, f.towline("get cas").Stdout, "retired", "signing")
	eventually(t, "the other replica to have only the new CA in its folder", func() (string, bool) {
		bundle, _ := os.ReadFile(filepath.Join(other.hub.DataDir, "ca.crt"))
		return string(bundle), bytes.Count(bundle, []byte("BEGIN")) == 1 && !bytes.Equal(bundle, firstCA)
	})

	// Two agents, a join token, a configuration and a kubeconfig know only retired CAs.
	s.comeBack()
	f.connect(away)
	f.connect(late)
	f.awaitCAs("signing=3 retired=0 retired=0")
	awaitTrust(t, away, 1)
	equal(t, "whether the agent still has the first CA", bytes.Equal(away.Identity().CABundle, firstCA), false)
	s.ship("app --wait", configMap("a", "2"))
	contains(t, admin.kubectl("", s.in()+"get configmaps"), "a ")
	equal(t, "the number of enrolments", f.events("Enrolled"), 3)
}

func TestALinkOutlastsTheCAThatItOpenedWith(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--heartbeat=3s")
	cluster := f.simulate("a")
	f.connect(cluster)
	f.towline("rotate ca")
	f.awaitCAs("signing=1 trusted=0")
	f.towline("retire cas")
	awaitTrust(t, cluster, 1)
	equal(t, "the answer through the tunnel", f.as(f.hub.Config).get("/clusters/a/version").body, "id-a")
	f.apply("app --all-clusters --wait", bulkySecret())
	equal(t, "the number of links that were opened", metric(t, f.hub.Ops, "towline_links_opened_total"), 1)
}

func TestABackupFromBeforeARotationStillServes(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	cluster := f.simulate("a")
	f.connect(cluster)
	f.apply("app --all-clusters --wait", configMap("a", "1"))
	file := f.backUp()
	first := cluster.Identity().Certificate
	f.towline("rotate ca")
	awaitTrust(t, cluster, 2)
	equal(t, "whether the certificate is the first", bytes.Equal(cluster.Identity().Certificate, first), false)
	f.restore(file)
	awaitTrust(t, cluster, 1)
	f.apply("app --all-clusters --wait", configMap("a", "2"))
}
