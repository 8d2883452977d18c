package source

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/towline-io/towline/internal/protocol/window"
)

func TestARolloutsWindowIsTextOrAMapOrTheClusters(t *testing.T) {
	for written, want := range map[string]string{
		`"cluster"`:             "",
		`"sat-mon 23:00-05:00"`: "Sat-Mon 23:00-05:00",
		`{"days": ["Friday"], "from": "01:00", "to": "02:00"}`: "Fri 01:00-02:00",
	} {
		spec, err := (&fileRollout{Window: json.RawMessage(written), PrePull: true}).proto()
		if err != nil || window.Format(spec.GetWindow()) != want || spec.GetClusterWindows() != (want == "") || !spec.GetPrePull() {
			t.Errorf("%s: got %v and %v, want %q", written, spec, err, want)
		}
	}
	_, err := (&fileRollout{Window: json.RawMessage(`"clusters"`)}).proto()
	if err == nil || !strings.Contains(err.Error(), window.Example) || !strings.HasSuffix(err.Error(), "write cluster") {
		t.Errorf("a typo gave %v", err)
	}
}

func TestAClustersBadWindowsAreNamed(t *testing.T) {
	for written, want := range map[string]string{
		`"01:00-05:00"`:                  `spec.windows must be a list such as ["Mon-Sat 23:00-05:00"], but it is text`,
		`["01:00-05:00", "at night"]`:    `spec.windows[1] must be a window such as "Mon-Sat 23:00-05:00", but it is the text "at night": it`,
		`[null]`:                         `spec.windows[0] must be text such as "Mon-Sat 23:00-05:00"`,
		`[{"from": "1am", "to": "5am"}]`: `spec.windows[0].from: "1am" is not a time of day such as "01:30"`,
		`[{"until": "05:00"}]`:           `unknown field "spec.windows[0].until"; spec.windows[0] takes days, from and to`,
	} {
		_, err := decodeCluster([]byte(`{"spec": {"windows": ` + written + `}}`))
		if err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", written, err, want)
		}
	}
}
