package source

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// rolloutPath starts the path of each field here, in errors.
const rolloutPath = "spec.rollout."

// fileRollout is spec.rollout in a distribution file. A field that can be text or a number is kept as it is written.
type fileRollout struct {
	Waves          []fileWave      `json:"waves"`
	Soak           json.RawMessage `json:"soak"`
	Timeout        json.RawMessage `json:"timeout"`
	MaxFailures    json.RawMessage `json:"maxFailures"`
	OnFailure      string          `json:"onFailure" want:"pause or rollback"`
	RevertIfCutOff json.RawMessage `json:"revertIfCutOff"`
	Window         json.RawMessage `json:"window"`
	PrePull        bool            `json:"prePull"`
}

type fileWave struct {
	Name            string          `json:"name"`
	ClusterSelector string          `json:"clusterSelector" want:"text such as env=prod"`
	Size            json.RawMessage `json:"size"`
	Manual          bool            `json:"manual"`
}

var failureActions = map[string]towlinev1.FailureAction{
	"":         towlinev1.FailureAction_FAILURE_ACTION_UNSPECIFIED,
	"pause":    towlinev1.FailureAction_FAILURE_ACTION_PAUSE,
	"rollback": towlinev1.FailureAction_FAILURE_ACTION_ROLLBACK,
}

// proto returns the settings, or the first field that cannot be read. Their bounds are the hub's to check.
func (r *fileRollout) proto() (*towlinev1.RolloutSpec, error) {
	if r == nil {
		return nil, nil
	}
	action, known := failureActions[r.OnFailure]
	if !known {
		return nil, badValue(rolloutPath+"onFailure", "pause or rollback", r.OnFailure)
	}
	spec := &towlinev1.RolloutSpec{OnFailure: action, PrePull: r.PrePull}
	var err error
	if spec.Soak, err = parseDuration("soak", r.Soak); err != nil {
		return nil, err
	}
	if spec.Timeout, err = parseDuration("timeout", r.Timeout); err != nil {
		return nil, err
	}
	if spec.MaxFailures, err = parseShare("maxFailures", r.MaxFailures); err != nil {
		return nil, err
	}
	if spec.RevertIfCutOff, err = parseDuration("revertIfCutOff", r.RevertIfCutOff); err != nil {
		return nil, err
	}
	if spec.Waves, err = parseWaves(r.Waves); err != nil {
		return nil, err
	}
	if spec.Window, spec.ClusterWindows, err = parseRolloutWindow(r.Window); err != nil {
		return nil, err
	}
	return spec, nil
}

func parseWaves(written []fileWave) ([]*towlinev1.Wave, error) {
	var waves []*towlinev1.Wave
	for i, wave := range written {
		size, err := parseShare(fmt.Sprintf("waves[%d].size", i), wave.Size)
		if err != nil {
			return nil, err
		}
		waves = append(waves, &towlinev1.Wave{Name: wave.Name, ClusterSelector: wave.ClusterSelector, Size: size, Manual: wave.Manual})
	}
	return waves, nil
}

// scalar returns a string or a number as it is written, and false for a field that is not set.
func scalar(raw json.RawMessage) (string, bool) {
	return strings.Trim(string(raw), `"`), raw != nil && string(raw) != "null"
}

func parseDuration(field string, raw json.RawMessage) (*durationpb.Duration, error) {
	written, set := scalar(raw)
	if !set {
		return nil, nil
	}
	d, err := time.ParseDuration(written)
	if err != nil {
		return nil, badValue(rolloutPath+field, "a duration such as 90s, 10m or 48h", valueOf(raw))
	}
	return durationpb.New(d), nil
}

func parseShare(field string, raw json.RawMessage) (*towlinev1.Share, error) {
	written, set := scalar(raw)
	if !set {
		return nil, nil
	}
	share, ok := protocol.ParseShare(written)
	if !ok {
		return nil, badValue(rolloutPath+field, "a whole number, or a whole percentage such as 10%", valueOf(raw))
	}
	return share, nil
}
