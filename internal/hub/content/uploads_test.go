package content_test

import (
	"testing"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

// upload sends a ConfigMap in two pieces, and returns a request that applies it.
func upload(t *testing.T, client *hubtest.Client, content string) *towlinev1.ApplyDistributionRequest {
	t.Helper()
	stream, err := client.UploadManifests(t.Context())
	hubtest.Check(t, err)
	file := []byte(hubtest.ConfigMap("a", content))
	hubtest.Check(t, stream.Send(&towlinev1.UploadManifestsRequest{Name: "a.yaml", Data: file[:10]}))
	hubtest.Check(t, stream.Send(&towlinev1.UploadManifestsRequest{Data: file[10:]}))
	resp, err := stream.CloseAndRecv()
	hubtest.Check(t, err)

	req := hubtest.Distribution("app", "")
	req.Manifests = &towlinev1.Manifests{UploadId: resp.GetUploadId()}
	return req
}

func TestAnUploadStandsInForFiles(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		req := upload(t, h.Client, "uploaded")
		h.Apply(req)
		hubtest.Equal(t, agent.Content("app"), "uploaded")

		req.Manifests.Files = hubtest.Manifests(plain).GetFiles()
		hubtest.Invalid(t, h.ApplyError(req), "manifests", "give files or an upload, not both")
	})
}

func TestAnUploadIsItsUsersForAnHour(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		req := upload(t, h.Client, "uploaded")
		eve := h.NewUser(&towlinev1.User{Name: "eve", Role: hubtest.Editor})
		hubtest.Invalid(t, eve.ApplyError(req), "manifests.upload_id", "not yours, or has expired")

		h.Advance(59 * time.Minute)
		h.Apply(req)
		h.Advance(time.Minute)
		hubtest.Invalid(t, h.ApplyError(req), "manifests.upload_id", "not yours, or has expired")
	})
}
