package source

import (
	"encoding/json"
	"errors"
	"fmt"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/window"
	"github.com/towline-io/towline/internal/text/shape"
)

// clusterWindows is written in place of a rollout's window, for each cluster's own.
const clusterWindows = "cluster"

// fileWindow is a window that is written as a map. It may also be written as text.
type fileWindow struct {
	Days []string `json:"days" want:"a list such as [Mon, Tue]"`
	From string   `json:"from" want:"a time of day such as \"01:30\""`
	To   string   `json:"to" want:"a time of day such as \"05:00\""`
}

// parseRolloutWindow reads spec.rollout.window. ofClusters says that it asks for each cluster's own windows.
func parseRolloutWindow(raw json.RawMessage) (_ *towlinev1.Window, ofClusters bool, _ error) {
	const path = rolloutPath + "window"
	written := valueOf(raw)
	switch written {
	case nil:
		return nil, false, nil
	case clusterWindows:
		return nil, true, nil
	}
	parsed, err := parseWindow(path, raw)
	if _, isMap := written.(map[string]any); err != nil && !isMap {
		return nil, false, fmt.Errorf("%w; for each cluster's own windows, write %s", err, clusterWindows)
	}
	return parsed, false, err
}

// parseClusterWindows reads spec.windows of a Cluster file.
func parseClusterWindows(written []json.RawMessage) (windows []*towlinev1.Window, _ error) {
	for i, raw := range written {
		path := fmt.Sprintf("spec.windows[%d]", i)
		parsed, err := parseWindow(path, raw)
		if err != nil {
			return nil, err
		}
		if _, err := window.Parse(parsed); err != nil {
			return nil, fmt.Errorf("%s.%w", path, err)
		}
		windows = append(windows, parsed)
	}
	return windows, nil
}

func parseWindow(path string, raw json.RawMessage) (*towlinev1.Window, error) {
	switch written := valueOf(raw).(type) {
	case string:
		parsed, err := window.ParseText(written)
		if err != nil {
			return nil, fmt.Errorf("%s must be a window such as %q, but it is the text %.60q: %w", path, window.Example, written, errors.Unwrap(err))
		}
		return parsed, nil
	case map[string]any:
		return parseWindowMap(path, raw)
	default:
		return nil, shape.Mismatch(path, fmt.Sprintf("text such as %q, or a map (with days, from and to)", window.Example), written)
	}
}

func parseWindowMap(path string, raw json.RawMessage) (*towlinev1.Window, error) {
	written, err := decodeStrictlyAt[fileWindow](path, raw)
	if err != nil {
		return nil, err
	}
	parsed := &towlinev1.Window{From: written.From, To: written.To}
	for i, name := range written.Days {
		day, err := window.ParseDay(name)
		if err != nil {
			return nil, badValue(fmt.Sprintf("%s.days[%d]", path, i), "a day such as Mon or Monday", name)
		}
		parsed.Days = append(parsed.Days, day)
	}
	return parsed, nil
}
