package delivery_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/text"
)

// The names of a script's one distribution and one cluster.
const distributionName, clusterName = "d", "c"

// TestScripts runs testdata/*.txt against a hub. Each is about one distribution name on one cluster. A line
// is a step, "=>", and then the delivery, with the last assignment that its agent has been sent, if any.
//
// A stamp is written EPOCH.COUNTER. Those that the hub has sent are numbered 1.1, 1.2 and so on. The
// reason is left out where it only says that the assignment was sent, or that the link is closed.
//
//	apply CONTENT SELECTOR     a user applies a new revision, and frees the name by force if need be
//	delete [orphan]            a user deletes the distribution
//	label VALUE                a user sets the cluster's label env
//	purge                      a user purges the cluster
//	restore                    the hub is restored from a backup that has the assignment as it is
//	offline                    the link closes
//	offer [old]                a link opens to an agent that holds nothing, and perhaps can do nothing
//	hello [STAMP CONTENT]      a link opens, and the agent holds this or nothing
//	hello STAMP                a link opens, and the agent holds nothing since this removal
//	report STAMP STATE         the agent reports
//	removed STAMP UID          the agent confirms a removal; u1 is the first distribution's UID
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatal(paths, err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) { runScript(t, h, path) })
		})
	}
}

func runScript(t *testing.T, h *hubtest.Hub, path string) {
	data, err := os.ReadFile(path)
	hubtest.Check(t, err)
	s := &script{Hub: h, t: t, agent: h.Join(clusterName, "env=prod"), digests: map[string][]byte{}}
	s.agent.SetManual(true)
	for i, line := range strings.Split(string(data), "\n") {
		step, want, isStep := strings.Cut(line, "=>")
		if !isStep {
			continue
		}
		words := slices.Concat(strings.Fields(step), []string{"", ""})
		s.step(words[0], words[1], words[2])
		sent := s.receive()
		if got := s.describe(); got != strings.TrimSpace(want) {
			t.Errorf("%s:%d: %s=> %s", path, i+1, step, got)
		}
		if sent && strings.Contains(want, "Held") {
			t.Errorf("%s:%d: an assignment was sent for a delivery that is Held", path, i+1)
		}
		if words[0] == "offer" && sent == (words[1] == "old") {
			t.Errorf("%s:%d: whether an assignment was sent is %t", path, i+1, sent)
		}
	}
}

type script struct {
	*hubtest.Hub
	t       *testing.T
	agent   *hubtest.Agent
	applies int
	// last is the last assignment that was sent for the present delivery.
	last *agentv1.Assignment
	// stamps and uids have those of the assignments that were sent, in order, and digests has their contents'.
	stamps  []*agentv1.Stamp
	uids    []string
	digests map[string][]byte
}

func (s *script) step(verb, first, second string) {
	switch verb {
	case "apply":
		s.apply(first, second)
	case "delete":
		s.delete(&towlinev1.DeleteDistributionRequest{Name: distributionName, Orphan: first == "orphan"})
	case "label":
		s.Label(clusterName, "env="+first)
	case "purge":
		req := &towlinev1.DeleteClusterRequest{Name: clusterName, Purge: true, PurgeTimeout: durationpb.New(time.Second)}
		_, err := s.DeleteCluster(s.t.Context(), req)
		hubtest.Refused(s.t, err, codes.FailedPrecondition, "the purge goes on")
	case "restore":
		s.Restore(s.Backup())
	case "offline":
		s.agent.Disconnect()
	case "offer":
		s.offer(first == "old")
	case "hello":
		s.hello(first, second)
	case "report":
		state := towlinev1.DeliveryState(towlinev1.DeliveryState_value["DELIVERY_STATE_"+strings.ToUpper(second)])
		holding := &agentv1.Holding{Distribution: distributionName, Stamp: s.parseStamp(first), Status: hubtest.Status(state, "")}
		s.agent.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Holding{Holding: holding}})
	case "removed":
		removed := &agentv1.Removed{Distribution: distributionName, Stamp: s.parseStamp(first), Uid: s.parseUID(second)}
		s.agent.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Removed{Removed: removed}})
	default:
		s.t.Fatalf("unknown step %q", verb)
	}
}

func (s *script) apply(content, selector string) {
	s.applies++
	req := hubtest.Distribution(distributionName, content)
	// The last term matches every cluster, and makes a new revision even of the same content.
	req.Spec.Targets = &towlinev1.Targets{ClusterSelector: fmt.Sprint(selector, ",!no-such-label-", s.applies)}
	_, err := s.ApplyDistribution(s.t.Context(), req)
	if status.Code(err) == codes.FailedPrecondition {
		s.delete(&towlinev1.DeleteDistributionRequest{Name: distributionName, Force: true})
		_, err = s.ApplyDistribution(s.t.Context(), req)
	}
	hubtest.Check(s.t, err)
	s.Settle()
}

func (s *script) delete(req *towlinev1.DeleteDistributionRequest) {
	_, err := s.DeleteDistribution(s.t.Context(), req)
	hubtest.Check(s.t, err)
	s.Settle()
}

func (s *script) offer(old bool) {
	capabilities := s.agent.Hello.GetCapabilities()
	if old {
		s.agent.Hello.Capabilities = nil
	}
	s.hello("", "")
	s.agent.Hello.Capabilities = capabilities
}

func (s *script) hello(stamp, content string) {
	s.agent.Forget(distributionName)
	s.agent.SetLastRemoval(nil)
	switch {
	case content != "":
		digest, known := s.digests[content]
		if !known {
			digest = []byte(content)
		}
		s.agent.SetHolding(&agentv1.Holding{Distribution: distributionName, Stamp: s.parseStamp(stamp), Content: digest})
	case stamp != "":
		s.agent.SetLastRemoval(s.parseStamp(stamp))
	}
	s.agent.Connect()
}

// receive takes note of the assignments that have arrived, and reports whether there were any.
func (s *script) receive() (some bool) {
	for _, assignment := range s.agent.ReceivedAssignments() {
		some = true
		s.last = assignment
		if s.numberOf(assignment.GetStamp()) == 0 {
			s.stamps = append(s.stamps, assignment.GetStamp())
		}
		if !slices.Contains(s.uids, assignment.GetUid()) {
			s.uids = append(s.uids, assignment.GetUid())
		}
	}
	if hold := s.last.GetHold(); hold != nil {
		s.digests[s.agent.AssignedContent(distributionName)] = hold.GetContent()
	}
	return some
}

// numberOf returns the place of a stamp among those that were sent, from 1, or zero.
func (s *script) numberOf(stamp *agentv1.Stamp) int {
	return 1 + slices.IndexFunc(s.stamps, func(sent *agentv1.Stamp) bool { return proto.Equal(sent, stamp) })
}

func (s *script) parseStamp(written string) *agentv1.Stamp {
	stamp := &agentv1.Stamp{}
	_, err := fmt.Sscanf(written, "%d.%d", &stamp.Epoch, &stamp.Counter)
	hubtest.Check(s.t, err)
	if stamp.GetEpoch() != 1 {
		return stamp
	}
	if stamp.GetCounter() <= int64(len(s.stamps)) {
		return s.stamps[stamp.GetCounter()-1]
	}
	// It is of the hub's own epoch, and far ahead of its counter.
	newest := s.stamps[len(s.stamps)-1]
	return &agentv1.Stamp{Epoch: newest.GetEpoch(), Counter: newest.GetCounter() + 1000*stamp.GetCounter()}
}

func (s *script) formatStamp(stamp *agentv1.Stamp) string {
	if number := s.numberOf(stamp); number > 0 {
		return fmt.Sprint("1.", number)
	}
	return fmt.Sprintf("%d.%d", stamp.GetEpoch(), stamp.GetCounter())
}

func (s *script) parseUID(written string) string {
	for i, uid := range s.uids {
		if written == fmt.Sprint("u", i+1) {
			return uid
		}
	}
	return written
}

func (s *script) describe() string {
	delivery := s.Delivery(distributionName, clusterName)
	if delivery == nil {
		s.last = nil
		return "none"
	}
	words := []string{text.Title(delivery.GetState())}
	usualReason := "Sent"
	if !s.agent.Connected() {
		usualReason = "ClusterOffline"
	}
	if reason := delivery.GetReason(); reason != "" && reason != usualReason {
		words = append(words, "("+reason+")")
	}
	if s.last != nil {
		words = append(words, s.formatStamp(s.last.GetStamp()))
	}
	revisions := fmt.Sprintf("revision %d/%d", delivery.GetAppliedRevision(), delivery.GetRevision())
	switch {
	case s.last.GetHold() != nil:
		words = append(words, "hold", s.agent.AssignedContent(distributionName)+",", revisions)
	case s.last.GetRemove().GetOrphan():
		words = append(words, "orphan")
	case s.last.GetRemove() != nil:
		words = append(words, "remove")
	case delivery.GetRevision() != 0:
		words = append(words, "unsent,", revisions)
	}
	if stamp := s.last.GetSupersedes(); stamp != nil {
		words = append(words, "over", s.formatStamp(stamp))
	}
	if stamp := s.last.GetReleaseThrough(); stamp != nil {
		words = append(words, "releasing", s.formatStamp(stamp))
	}
	return strings.Join(words, " ")
}
