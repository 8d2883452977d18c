package revision

import (
	"bytes"
	"encoding/json"

	"github.com/towline-io/towline/internal/manifest"
)

// restartsOnChange reports whether an object is a workload that asks to be restarted when its configuration changes.
func restartsOnChange(object manifest.Object) bool {
	if !object.Key.IsRestartable() || !bytes.Contains(object.JSON, []byte(manifest.RestartOnChangeAnnotation)) {
		return false
	}
	var workload struct {
		Metadata struct{ Annotations map[string]any }
	}
	if err := json.Unmarshal(object.JSON, &workload); err != nil {
		return false
	}
	return workload.Metadata.Annotations[manifest.RestartOnChangeAnnotation] == "true"
}
