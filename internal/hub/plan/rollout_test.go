package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// TestRolloutScripts runs testdata/rollouts/*.txt. A line with "=>" is a step, and then the rollout's
// state, its reason, and what each cluster is to have: "-" is withheld, "<" marks a rollback that the
// agent has yet to take, and "@" a window. An indented line is text that the message must have.
//
//	fleet NAME[:ENV]...        a new fleet
//	settings PROTOTEXT         the rollout's settings
//	start CONTENT              a first revision, which is healthy everywhere
//	apply CONTENT [now]        a new revision
//	undo CONTENT               the same, at once and as a rollback
//	join NAME[:ENV], leave NAME, label NAME ENV, held NAME
//	online|offline|suspend NAME...
//	healthy|progressing|applying|failed|reverted|window NAME...    agents report
//	sent NAME                  its link carries the assignment, which the agent takes without a word
//	hello NAME                 that agent connects again
//	after DURATION             time passes
//	restart DURATION           the hub is down for so long
//	pause, resume, promote [force]
func TestRolloutScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/rollouts/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatal(paths, err)
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		f := &fleet{}
		for i, line := range strings.Split(string(data), "\n") {
			if said := f.progress.GetRollout().GetMessage(); strings.HasPrefix(line, " ") && !strings.Contains(said, strings.TrimSpace(line)) {
				t.Errorf("%s:%d: it says %s", path, i+1, said)
			}
			step, want, isStep := strings.Cut(line, "=>")
			if !isStep {
				continue
			}
			got := "refused"
			if words := strings.Fields(step); f.step(t, words[0], words[1:]) == nil {
				f.advance()
				got = f.String()
			}
			if want = strings.Join(strings.Fields(want), " "); want != "" && got != want {
				t.Errorf("%s:%d: %s=> %s", path, i+1, step, got)
			}
		}
	}
}

var (
	presences = map[string]Presence{"online": Present, "offline": Silent, "suspend": Frozen}
	reports   = map[string]struct {
		state  towlinev1.DeliveryState
		reason string
	}{
		"healthy":     {towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY, ""},
		"progressing": {towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING, "ImagePullBackOff"},
		"applying":    {towlinev1.DeliveryState_DELIVERY_STATE_APPLYING, ""},
		"reverted":    {towlinev1.DeliveryState_DELIVERY_STATE_FAILED, protocol.ReasonReverted},
		"failed":      {towlinev1.DeliveryState_DELIVERY_STATE_FAILED, "Invalid"},
		"window":      {towlinev1.DeliveryState_DELIVERY_STATE_WAITING, protocol.ReasonWindow},
	}
)

func (f *fleet) step(t *testing.T, verb string, args []string) error {
	rest := strings.Join(args, " ")
	elapsed, _ := time.ParseDuration(rest)
	switch verb {
	case "fleet":
		*f = fleet{now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
		fallthrough
	case "join":
		for _, arg := range args {
			name, env, _ := strings.Cut(arg, ":")
			f.join(name, env)
		}
	case "settings":
		f.spec = &towlinev1.RolloutSpec{}
		if err := prototext.Unmarshal([]byte(rest), f.spec); err != nil {
			t.Fatal(err)
		}
	case "start":
		f.apply(rest, Launch{AtOnce: true})
		for _, m := range f.members {
			f.report(m, towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY, "")
		}
	case "apply", "undo":
		f.apply(args[0], Launch{IgnoreWindow: len(args) > 1, AtOnce: verb == "undo", Undo: verb == "undo"})
	case "leave":
		f.members = slices.DeleteFunc(f.members, func(m *Member) bool { return m.Name == rest })
	case "label":
		f.member(args[0]).Labels["env"] = args[1]
	case "held":
		stamp := &agentv1.Stamp{Epoch: 7, Counter: 1000}
		greeting := Greeting{Holdings: map[string]*agentv1.Holding{"d": {Stamp: stamp}}, Foreign: map[string]*agentv1.Stamp{"d": stamp}}
		f.member(rest).Assignment = Meet(rest, "d", f.member(rest).Assignment, greeting, f.now)
	case "sent":
		m := f.member(rest)
		m.Assignment, _ = Offer(m.Assignment, nil, []agentv1.Capability{agentv1.Capability_CAPABILITY_APPLY}, false)
		f.taken = &agentv1.Holding{Stamp: m.Assignment.Order.GetStamp(), Content: m.Assignment.Order.GetHold().GetContent()}
	case "hello":
		m := f.member(rest)
		m.Presence, m.Assignment = Present, Reinstate(Meet(rest, "d", m.Assignment, Greeting{Holdings: map[string]*agentv1.Holding{"d": f.taken}}, f.now), f.taken)
		f.assign(m, m.Assignment.Turn, false)
	case "after":
		f.pass(elapsed)
	case "restart":
		f.now = f.now.Add(elapsed)
		f.restart()
	case "pause", "resume", "promote":
		return f.steer(verb, rest == "force")
	default:
		for _, name := range args {
			if presence, ok := presences[verb]; ok {
				f.member(name).Presence = presence
			} else if report, ok := reports[verb]; ok {
				f.report(f.member(name), report.state, report.reason)
			} else {
				t.Fatalf("unknown step %q", verb)
			}
		}
	}
	return nil
}

func (f *fleet) String() string {
	rollout := f.progress.GetRollout()
	words := []string{text.Words(rollout.GetState()), rollout.GetReason()}
	for _, m := range f.members {
		if m.Assignment == nil {
			continue
		}
		has, terms := string(m.Assignment.Order.GetHold().GetContent()), m.Assignment.Order.GetTerms()
		switch {
		case !m.Assignment.waiting():
		case terms.GetWithheld():
			has = "-"
		case terms.GetRollback():
			has = "<" + has
		case terms.GetWindow() != nil:
			has = "@" + has
		}
		words = append(words, m.Name+":"+has)
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func TestWavesOfASizeAreStableAndPreferConnectedClusters(t *testing.T) {
	f := &fleet{spec: &towlinev1.RolloutSpec{Waves: []*towlinev1.Wave{{Name: "canary", Size: &towlinev1.Share{Amount: &towlinev1.Share_Percent{Percent: 10}}}}}}
	for i := range 21 {
		f.join(fmt.Sprint("c", i), "")
	}
	canaries := func(content string) (names []string) {
		f.apply(content, Launch{})
		f.advance()
		for _, m := range f.members {
			if !m.Assignment.withheld() {
				names = append(names, m.Name)
			}
		}
		slices.Sort(names)
		return names
	}
	first := canaries("A")
	slices.Reverse(f.members)
	if second := canaries("B"); len(first) != 3 || !slices.Equal(first, second) {
		t.Fatalf("the canaries are %v, and then %v", first, second)
	}
	f.member(first[0]).Presence = Silent
	if third := canaries("C"); len(third) != 3 || slices.Contains(third, first[0]) || !slices.Contains(third, first[1]) {
		t.Errorf("with the first of %v offline, the canaries are %v", first, third)
	}
}

func TestCycle(t *testing.T) {
	graph := map[string][]string{"a": {"b", "c"}, "b": {"d"}, "c": {"d", "e"}, "e": {"a"}, "f": {"a"}, "g": {"g"}}
	for name, want := range map[string]string{"a": "a c e a", "b": "", "f": "", "g": "g g"} {
		if got := strings.Join(Cycle(name, graph), " "); got != want {
			t.Errorf("from %s: got %q, want %q", name, got, want)
		}
	}
}
