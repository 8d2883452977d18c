package api_test

import (
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func TestAJoinManifestThatCannotWorkIsRefused(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		forB := h.JoinToken(&towlinev1.JoinToken{Cluster: "b"})
		for _, c := range []struct{ req, field, cause, next string }{
			{"{cluster: c, token: " + forB + "}", "token", "is for the cluster b", "use that name"},
			{"{cluster: b, token: tlj_nonsense}", "token", "malformed", "copy all of it"},
			{"{cluster: Shop_1}", "cluster", "not a valid cluster name", "lower-case"},
			{"{cluster: c, newToken: {joinToken: {cluster: d}}}", "cluster", "for another cluster", "name the same one"},
			{"{hubAddresses: [hub.example.com]}", "hub_addresses", "not a hub's address", "HOST:PORT"},
			{"{image: a;b}", "image", "not an image reference", "write it as"},
			{"{namespace: Shop}", "namespace", "not a valid namespace", "lower-case"},
			{"{tunnel: 9}", "tunnel", "the tunnel must be", "read-only"},
		} {
			_, err := h.CreateJoinManifest(t.Context(), hubtest.FromYAML(t, &towlinev1.CreateJoinManifestRequest{}, c.req))
			hubtest.Invalid(t, err, c.field, c.cause, c.next)
		}
		hubtest.Equal(t, len(h.Events("JoinTokenCreated")), 1)
	})
}
