package source

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// fileRollout is spec.rollout in a distribution file.
type fileRollout struct {
	Waves []struct {
		Name            string          `json:"name"`
		ClusterSelector string          `json:"clusterSelector"`
		Size            json.RawMessage `json:"size"`
		Manual          bool            `json:"manual"`
	} `json:"waves"`
	Soak           json.RawMessage `json:"soak"`
	Timeout        json.RawMessage `json:"timeout"`
	MaxFailures    json.RawMessage `json:"maxFailures"`
	OnFailure      string          `json:"onFailure"`
	RevertIfCutOff json.RawMessage `json:"revertIfCutOff"`
	Window         *struct {
		Days []string `json:"days"`
		From string   `json:"from"`
		To   string   `json:"to"`
	} `json:"window"`
}

var failureActions = map[string]towlinev1.FailureAction{
	"": towlinev1.FailureAction_FAILURE_ACTION_UNSPECIFIED, "pause": towlinev1.FailureAction_FAILURE_ACTION_PAUSE, "rollback": towlinev1.FailureAction_FAILURE_ACTION_ROLLBACK,
}

// proto returns the settings, or the first field that cannot be read. Their bounds are the hub's to check.
func (r *fileRollout) proto() (*towlinev1.RolloutSpec, error) {
	if r == nil {
		return nil, nil
	}
	var s settings
	action, known := failureActions[r.OnFailure]
	if !known {
		s.refuse("onFailure", "pause or rollback")
	}
	spec := &towlinev1.RolloutSpec{
		Soak: s.duration("soak", r.Soak), Timeout: s.duration("timeout", r.Timeout), MaxFailures: s.share("maxFailures", r.MaxFailures),
		OnFailure: action, RevertIfCutOff: s.duration("revertIfCutOff", r.RevertIfCutOff),
	}
	for i, wave := range r.Waves {
		size := s.share(fmt.Sprintf("waves[%d].size", i), wave.Size)
		spec.Waves = append(spec.Waves, &towlinev1.Wave{Name: wave.Name, ClusterSelector: wave.ClusterSelector, Size: size, Manual: wave.Manual})
	}
	if w := r.Window; w != nil {
		spec.Window = &towlinev1.Window{From: w.From, To: w.To}
		for i, day := range w.Days {
			spec.Window.Days = append(spec.Window.Days, s.weekday(fmt.Sprintf("window.days[%d]", i), day))
		}
	}
	return spec, s.err
}

// settings reads fields, and keeps the first error.
type settings struct{ err error }

func (s *settings) refuse(field, want string) {
	s.err = cmp.Or(s.err, fmt.Errorf("spec.rollout.%s must be %s", field, want))
}

// scalar returns a string or a number as it is written, and false for a field that is not set.
func scalar(raw json.RawMessage) (string, bool) {
	return strings.Trim(string(raw), `"`), raw != nil && string(raw) != "null"
}

func (s *settings) duration(field string, raw json.RawMessage) *durationpb.Duration {
	written, set := scalar(raw)
	if !set {
		return nil
	}
	d, err := time.ParseDuration(written)
	if err != nil {
		s.refuse(field, "a duration such as 90s, 10m or 48h")
	}
	return durationpb.New(d)
}

func (s *settings) share(field string, raw json.RawMessage) *towlinev1.Share {
	written, set := scalar(raw)
	if !set {
		return nil
	}
	share, ok := protocol.ParseShare(written)
	if !ok {
		s.refuse(field, "a whole number, or a whole percentage such as 10%")
	}
	return share
}

func (s *settings) weekday(field, written string) towlinev1.Weekday {
	for day := towlinev1.Weekday_WEEKDAY_MONDAY; day <= towlinev1.Weekday_WEEKDAY_SUNDAY; day++ {
		if name := text.Word(day); strings.EqualFold(written, name) || strings.EqualFold(written, name[:3]) {
			return day
		}
	}
	s.refuse(field, "a day such as Mon or Monday")
	return towlinev1.Weekday_WEEKDAY_UNSPECIFIED
}
