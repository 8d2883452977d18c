package web_test

import (
	"testing"

	"github.com/towline-io/towline/internal/hub/hubtest"
)

func TestImagesAreSearchedAndLinked(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("oslo", "env=prod")
		ship := h.Join("ship")
		web := hubtest.Distribution("web", "")
		web.Manifests = hubtest.Manifests(`{apiVersion: v1, kind: Pod, metadata: {name: web},
  spec: {containers: [{name: a, image: "nginx:1.25"}, {name: b, image: "<i>redis"}]}}`)
		h.Apply(web)
		ship.Disconnect()
		v := visit(t, h)

		found := v.page("/images?q=docker.io/library/nginx")
		hubtest.Contains(t, found, "nginx:1.25", `"/fleet/oslo"`, `"/fleet/ship"`, "Offline, last seen", "Pod web")
		hubtest.Lacks(t, found, "redis")
		hubtest.Lacks(t, v.page("/images?selector=env%3Dprod"), `"/fleet/ship"`)
		hubtest.Contains(t, v.page("/images?q=mysql"), "No images found")
		hubtest.Contains(t, v.page("/fleet/oslo"), "nginx:1.25", `href="/images?cluster=oslo"`)
		hubtest.Contains(t, v.page("/distributions/web"), `href="/images?distribution=web"`)
		hubtest.Lacks(t, h.BrowseWith(h.SignIn(h.Token), "/images", nil).Body, "<i>")
	})
}
