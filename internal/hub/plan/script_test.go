package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
)

// TestScripts runs testdata/*.txt. Each is about one distribution name on one cluster, and each line
// is a step, "=>", and the assignment afterwards. A stamp is EPOCH.COUNTER, and the hub's epoch is 1.
//
//	apply CONTENT SELECTOR     a user applies a new revision
//	delete [orphan]            a user deletes the distribution; the next apply makes another
//	label VALUE                a user sets the cluster's label env
//	purge                      a user purges the cluster
//	restore                    the hub is restored from a backup that has the assignment as it is
//	offer [old]                the link offers the assignment, perhaps to an agent that cannot do it
//	hello [STAMP CONTENT]      a link opens, and the agent holds this or nothing
//	hello STAMP                a link opens, and the agent holds nothing since this removal
//	report STAMP STATE         the agent reports
//	removed STAMP UID          the agent confirms a removal
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatal(paths, err)
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		w := &world{cluster: Cluster{Name: "c", Labels: map[string]string{"env": "prod"}}, dist: Distribution{Name: "d", Deleting: true}}
		for i, line := range strings.Split(string(data), "\n") {
			step, want, isStep := strings.Cut(line, "=>")
			if !isStep {
				continue
			}
			before := w.current
			described := describe(before)
			w.step(t, strings.Fields(step))
			if got := describe(w.current); got != strings.TrimSpace(want) {
				t.Errorf("%s:%d: %s=> %s", path, i+1, step, got)
			}
			if describe(before) != described {
				t.Errorf("%s:%d: the step changed its input", path, i+1)
			}
		}
	}
}

type world struct {
	cluster       Cluster
	dist          Distribution
	current       *Assignment
	counter, uids int64
}

func (w *world) step(t *testing.T, words []string) {
	words = append(words, "", "")
	switch now := (time.Time{}); words[0] {
	case "apply":
		if w.dist.Deleting {
			w.uids++
			w.dist = Distribution{Name: "d", UID: fmt.Sprint("u", w.uids)}
		}
		var err error
		if w.dist.Targets, err = ParseTargets(&towlinev1.Targets{ClusterSelector: words[2]}); err != nil {
			t.Fatal(err)
		}
		w.dist.Revision, w.dist.Hold = w.dist.Revision+1, &agentv1.Hold{Content: []byte(words[1])}
		w.assign(true)
	case "delete":
		w.dist.Deleting, w.dist.Orphan = true, words[1] == "orphan"
		w.assign(true)
	case "label":
		w.cluster.Labels["env"] = words[1]
		w.assign(false)
	case "purge":
		w.cluster.Purging = true
		w.assign(false)
	case "restore":
		w.current = w.current.clone()
		w.current.Restored = true
	case "offer":
		w.current, _ = Offer(w.current, nil, map[string][]agentv1.Capability{"": {agentv1.Capability_CAPABILITY_APPLY}}[words[1]], false)
	case "hello":
		greeting := Greeting{Holdings: map[string]*agentv1.Holding{}, Foreign: map[string]*agentv1.Stamp{}}
		name, stamp := "", parseStamp(words[1])
		if words[2] != "" {
			name, greeting.Holdings["d"] = "d", &agentv1.Holding{Stamp: stamp, Content: []byte(words[2])}
		}
		if words[1] != "" && (stamp.GetEpoch() != 1 || stamp.GetCounter() > w.counter) {
			greeting.Foreign[name] = stamp
		}
		w.current = Meet("c", "d", w.current, greeting, now)
	case "report":
		state := towlinev1.DeliveryState(towlinev1.DeliveryState_value["DELIVERY_STATE_"+strings.ToUpper(words[2])])
		w.current = Report(w.current, &agentv1.Holding{Stamp: parseStamp(words[1]), Status: &agentv1.HoldingStatus{State: state, Applied: words[2] == "Healthy", Objects: &towlinev1.ObjectCounts{}}}, now)
	case "removed":
		if Confirms(w.current, &agentv1.Removed{Stamp: parseStamp(words[1]), Uid: words[2]}) {
			w.current = nil
		}
	default:
		t.Fatalf("unknown step %q", words[0])
	}
}

// assign uses up a stamp only if the assignment takes it, so that scripts are easy to follow.
func (w *world) assign(overrule bool) {
	stamp := &agentv1.Stamp{Epoch: 1, Counter: w.counter + 1}
	w.current = Assign(w.cluster, w.dist, w.current, Occasion{Stamp: stamp, Overrule: overrule})
	if w.current != nil && proto.Equal(w.current.Order.GetStamp(), stamp) {
		w.counter++
	}
}

func parseStamp(s string) *agentv1.Stamp {
	epoch, counter, _ := strings.Cut(s, ".")
	stamp := &agentv1.Stamp{}
	stamp.Epoch, _ = strconv.ParseUint(epoch, 10, 64)
	stamp.Counter, _ = strconv.ParseInt(counter, 10, 64)
	return stamp
}

func describe(a *Assignment) string {
	if a == nil {
		return "none"
	}
	d := a.Delivery
	words := []string{text.Title(d.GetState())}
	add := func(when bool, format string, args ...any) {
		if when {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	stamp := func(label string, s *agentv1.Stamp) { add(s != nil, "%s%d.%d", label, s.GetEpoch(), s.GetCounter()) }
	add(d.GetReason() != "", "(%s)", d.GetReason())
	stamp("", a.Order.GetStamp())
	add(a.Order.GetHold() != nil, "hold %s, revision %d/%d", a.Order.GetHold().GetContent(), d.GetAppliedRevision(), d.GetRevision())
	add(a.Order.GetRemove() != nil, "%s", map[bool]string{false: "remove", true: "orphan"}[a.Order.GetRemove().GetOrphan()])
	stamp("over ", a.Order.GetSupersedes())
	stamp("releasing ", a.Order.GetReleaseThrough())
	return strings.Join(words, " ")
}
