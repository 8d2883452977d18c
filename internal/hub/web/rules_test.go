package web_test

import (
	"testing"

	"github.com/towline-io/towline/internal/hub/hubtest"
)

func TestADistributionsPageShowsItsHealthRulesAsText(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		const rule = "{objects: {kind: Widget}, healthy: [{condition: Ready, in: ['True']}], failed: [{path: /a, in: [b, <i>]}]}"
		h.Apply(hubtest.FromYAML(t, hubtest.Distribution("web", "v1"), "{spec: {health: ["+rule+"]}}"))
		page := h.BrowseWith(h.SignIn(h.Token), "/distributions/web", nil)
		hubtest.Contains(t, page.Body, "Widget: healthy if Ready is True, failed if /a is b or &lt;i&gt;")
	})
}
