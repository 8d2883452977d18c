package request_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func TestANameIsAtMost63LowerCaseCharacters(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		longest := strings.Repeat("a", 63)
		for _, name := range []string{"a", "1.shop-oslo", longest} {
			h.AddCluster(name)
		}
		for _, name := range []string{"", "Shop_1", "-a", "a.", longest + "a"} {
			_, err := h.CreateCluster(t.Context(), &towlinev1.CreateClusterRequest{Cluster: &towlinev1.Cluster{Name: name}})
			hubtest.Invalid(t, err, "cluster.name", fmt.Sprintf("%q is not a valid cluster name", name), "lower-case")
		}
	})
}

func TestLabelsFollowTheRulesOfKubernetes(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.AddCluster("a", "example.com/tier=", "env=prod_1")
		tooMany := map[string]string{}
		for i := range 101 {
			tooMany[fmt.Sprint("key-", i)] = ""
		}
		for message, labels := range map[string]map[string]string{
			`"bad!" is not a valid label key; use at most`:            {"bad!": "1"},
			`"b=c" is not a valid value for the label a; use at most`: {"a": "b=c"},
			"101 labels are over the limit of 100":                    tooMany,
		} {
			_, err := h.CreateCluster(t.Context(), &towlinev1.CreateClusterRequest{Cluster: &towlinev1.Cluster{Name: "b", Labels: labels}})
			hubtest.Invalid(t, err, "cluster", message)
		}
	})
}

func TestADurationIsPositiveAndAtMostTenYears(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		const rule = "the ttl must be more than zero, and at most ten years"
		for _, d := range []time.Duration{0, -time.Second, 3651 * hubtest.Day} {
			ttl := durationpb.New(d)
			_, err := h.CreateJoinToken(t.Context(), &towlinev1.CreateJoinTokenRequest{Ttl: ttl})
			hubtest.Invalid(t, err, "ttl", rule)
			_, err = h.CreateUser(t.Context(), &towlinev1.CreateUserRequest{Ttl: ttl})
			hubtest.Invalid(t, err, "ttl", rule)
			_, err = h.CreateUserToken(t.Context(), &towlinev1.CreateUserTokenRequest{User: "admin", Ttl: ttl})
			hubtest.Invalid(t, err, "ttl", rule)
			_, err = h.CreateDashboardLink(t.Context(), &towlinev1.CreateDashboardLinkRequest{Ttl: ttl})
			hubtest.Invalid(t, err, "ttl", rule)
			_, err = h.DeleteCluster(t.Context(), &towlinev1.DeleteClusterRequest{Name: "a", Purge: true, PurgeTimeout: ttl})
			hubtest.Invalid(t, err, "purge_timeout", "the purge timeout must be more than zero")
		}
	})
}

func TestWhatIsNotFoundSaysHowToListTheRest(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		_, err := h.UpdateCluster(t.Context(), &towlinev1.UpdateClusterRequest{Name: "b"})
		hubtest.Refused(t, err, codes.NotFound, "there is no cluster \"b\"; `towline get clusters` lists them")
		_, err = h.DeleteDistribution(t.Context(), &towlinev1.DeleteDistributionRequest{Name: "nothing"})
		hubtest.Refused(t, err, codes.NotFound, "there is no distribution \"nothing\"; `towline get distributions` lists them")
	})
}

func TestARefusalNeverQuotesAToken(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		secret := h.JoinToken(&towlinev1.JoinToken{})
		_, invalid := h.CreateJoinManifest(t.Context(), &towlinev1.CreateJoinManifestRequest{Cluster: secret})
		hubtest.Invalid(t, invalid, "cluster", "not a valid cluster name")
		_, notFound := h.GetCluster(t.Context(), &towlinev1.GetClusterRequest{Name: secret})
		hubtest.Refused(t, notFound, codes.NotFound)

		start := secret[:20]
		hubtest.Lacks(t, fmt.Sprint(status.Convert(invalid).Proto(), notFound), start)
	})
}
