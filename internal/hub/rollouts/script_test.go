package rollouts_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/text"
)

// TestScripts runs testdata/*.txt against a hub. A line with "=>" is a step, and then the rollout's
// state, its reason, and what each cluster is to have: "-" is withheld, "<" marks a rollback that the
// agent has yet to take, "@" a window, and "!" a revision that waits for a freeze. "*" follows a revision that a freeze
// keeps the cluster on. An indented line is text that the message must have.
//
//	fleet NAME[:ENV]...        a new hub, with these clusters
//	settings PROTOTEXT         the rollout's settings, from the next apply on
//	targets SELECTOR           the targets, from the next apply on
//	scope [SELECTOR]           the scope, from the next apply on
//	start CONTENT              a first revision, which is healthy everywhere
//	apply CONTENT [now]        a new revision
//	apply CONTENT past FREEZE  a new revision, which does not wait for that freeze
//	freeze|thaw NAME...        a freeze of these clusters starts or ends; its name is theirs, joined by "-"
//	pin CONTENT NAME...        as freeze, with the first revision that has that content
//	freezeOnSite|thawOnSite NAME...
//	undo CONTENT               back to the last revision with that content
//	join NAME[:ENV], leave NAME, label NAME ENV, held NAME
//	online|offline|suspend NAME...
//	healthy|progressing|applying|failed|reverted|window|siteFreeze NAME...    agents report
//	sent NAME                  the agent takes what it was sent, without a word
//	hello NAME                 that agent connects again
//	after DURATION             the clock moves on
//	restart DURATION           the hub is down for so long, and no agent has come back yet
//	pause, resume, promote [force]
//
// A cluster is offline to a rollout if its link is closed, or if its API does not answer, so a fleet that
// has such a step runs both ways. Only the second shows the marks, which travel on the link.
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatal(paths, err)
	}
	for _, path := range paths {
		for _, lines := range readFleets(t, path) {
			title := fmt.Sprint(filepath.Base(path), ":", lines[0].number)
			t.Run(title, func(t *testing.T) { runScript(t, path, lines, false) })
			if slices.ContainsFunc(lines, func(l line) bool { return strings.HasPrefix(l.text, "offline ") }) {
				t.Run(title+" with closed links", func(t *testing.T) { runScript(t, path, lines, true) })
			}
		}
	}
}

type line struct {
	number int
	text   string
}

// readFleets returns the lines of a script, split before each step "fleet".
func readFleets(t *testing.T, path string) (fleets [][]line) {
	data, err := os.ReadFile(path)
	hubtest.Check(t, err)
	for i, text := range strings.Split(string(data), "\n") {
		if strings.HasPrefix(text, "fleet ") {
			fleets = append(fleets, nil)
		}
		if len(fleets) > 0 {
			fleets[len(fleets)-1] = append(fleets[len(fleets)-1], line{i + 1, text})
		} else if strings.Contains(text, "=>") {
			t.Fatalf("%s:%d: a step comes before the first fleet", path, i+1)
		}
	}
	return fleets
}

func runScript(t *testing.T, path string, lines []line, closeLinks bool) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		s := &script{fleet: fleet{Hub: h, t: t}, closeLinks: closeLinks}
		for _, l := range lines {
			if problem := s.runLine(l.text); problem != "" {
				t.Errorf("%s:%d: %s", path, l.number, problem)
			}
		}
	})
}

type script struct {
	fleet
	settings *towlinev1.RolloutSpec
	// closeLinks says that the step "offline" closes a link.
	closeLinks bool
}

// runLine returns how the outcome of a line differs from what it expects, or "".
func (s *script) runLine(line string) string {
	if strings.HasPrefix(line, " ") {
		if message := s.Rollout(name).GetMessage(); !strings.Contains(message, strings.TrimSpace(line)) {
			return "it says " + message
		}
		return ""
	}
	step, want, isStep := strings.Cut(line, "=>")
	if !isStep {
		return ""
	}
	words := strings.Fields(step)
	got := "refused"
	if s.step(words[0], words[1:]) {
		got = s.describe()
	}
	want = s.withoutHiddenMarks(strings.Join(strings.Fields(want), " "))
	if want != "" && got != want {
		return step + "=> " + got
	}
	return ""
}

// withoutHiddenMarks drops the marks of the clusters whose link the script has closed.
func (s *script) withoutHiddenMarks(want string) string {
	for _, c := range s.clusters {
		if s.closeLinks && !c.Connected() {
			plain := " " + c.Name + ":"
			want = strings.NewReplacer(plain+"<", plain, plain+"@", plain).Replace(want)
		}
	}
	return want
}

// step takes a step, and reports whether the hub agreed to it.
func (s *script) step(verb string, args []string) bool {
	rest := strings.Join(args, " ")
	switch verb {
	case "pause", "resume", "promote":
		return s.steer(verb, rest == "force")
	case "fleet", "join":
		for _, arg := range args {
			clusterName, env, _ := strings.Cut(arg, ":")
			s.join(clusterName, env)
		}
	case "settings":
		s.settings = &towlinev1.RolloutSpec{}
		hubtest.Check(s.t, prototext.Unmarshal([]byte(rest), s.settings))
	case "targets":
		s.selector = rest + ","
	case "scope":
		s.scope = &rest
	case "start":
		s.apply(rest, nil, false)
		for clusterName := range s.deliveries() {
			s.cluster(clusterName).report("healthy")
		}
	case "apply":
		_, past, _ := strings.Cut(rest, " past ")
		s.apply(args[0], s.settings, slices.Contains(args, "now"), strings.Fields(past)...)
	case "freeze":
		s.freeze(args, 0)
	case "pin":
		s.freeze(args[1:], slices.Index(s.contents, args[0])+1)
	case "thaw":
		s.thaw(args)
	case "undo":
		s.undo(rest)
	case "label":
		s.Label(args[0], "env="+args[1])
	case "after":
		s.Advance(s.duration(rest))
	case "restart":
		s.Stop()
		s.Advance(s.duration(rest))
		s.Start()
	default:
		for _, clusterName := range args {
			s.clusterStep(verb, s.cluster(clusterName))
		}
	}
	return true
}

func (s *script) clusterStep(verb string, c *cluster) {
	switch verb {
	case "leave":
		_, err := s.DeleteCluster(s.t.Context(), &towlinev1.DeleteClusterRequest{Name: c.Name})
		hubtest.Check(s.t, err)
		s.Settle()
	case "held":
		c.SetHolding(&agentv1.Holding{Distribution: name, Stamp: &agentv1.Stamp{Epoch: 7, Counter: 1000}})
		c.Connect()
	case "sent":
		c.Take(name)
	case "hello":
		c.Disconnect()
		s.makePresent(c)
	case "online":
		s.makePresent(c)
	case "offline":
		if !s.closeLinks || !c.Connected() {
			c.reachAPI(false) // After a restart, this also ends the hub's wait for the agent.
		}
		if s.closeLinks {
			c.Disconnect()
		}
	case "freezeOnSite":
		c.SetFacts(&agentv1.Facts{SiteFreeze: &towlinev1.SiteFreeze{EndTime: timestamppb.New(time.Now().Add(time.Hour))}})
	case "thawOnSite":
		c.SetFacts(&agentv1.Facts{})
	case "suspend":
		s.setSuspended(c, true)
	default:
		if _, known := reports[verb]; !known {
			s.t.Fatalf("unknown step %q", verb)
		}
		c.report(verb)
	}
}

func (s *script) duration(written string) time.Duration {
	d, err := time.ParseDuration(written)
	hubtest.Check(s.t, err)
	return d
}

func (s *script) undo(content string) {
	req := &towlinev1.UndoRolloutRequest{Distribution: name}
	for i, earlier := range s.contents {
		if earlier == content {
			req.ToRevision = int64(i + 1)
		}
	}
	_, err := s.UndoRollout(s.t.Context(), req)
	hubtest.Check(s.t, err)
	s.contents = append(s.contents, content)
	s.Settle()
}

func (s *script) describe() string {
	rollout, deliveries := s.Rollout(name), s.deliveries()
	words := []string{text.Words(rollout.GetState()), rollout.GetReason()}
	for _, c := range s.clusters {
		if delivery := deliveries[c.Name]; delivery != nil {
			words = append(words, c.Name+":"+s.describeCluster(c, delivery))
		}
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// describeCluster says what a cluster is to have. The API and the agent's assignment must agree on that.
func (s *script) describeCluster(c *cluster, delivery *towlinev1.Delivery) string {
	content := s.contents[delivery.GetRevision()-1]
	getsOrders := c.Connected() && !c.suspended && delivery.GetState() != hubtest.Held
	terms := c.Assignment(name).GetTerms()
	staysOnIt := delivery.GetState() != hubtest.Waiting || delivery.GetAppliedRevision() == delivery.GetRevision()
	isKeptBack := func() bool { return !getsOrders || terms.GetWithheld() || c.AssignedContent(name) != content }
	if plan.IsFreezeReason(delivery.GetReason()) && staysOnIt {
		return s.describeOrder(c, delivery) + "*"
	}
	switch {
	case waitsForFreeze(delivery) && isKeptBack():
		return "!" + content
	case withheld(delivery) && strings.Contains(delivery.GetMessage(), "was frozen") && isKeptBack():
		return "-"
	}
	return s.describeOrder(c, delivery)
}

// describeOrder is describeCluster for a delivery whose order no freeze keeps back.
func (s *script) describeOrder(c *cluster, delivery *towlinev1.Delivery) string {
	content := s.contents[delivery.GetRevision()-1]
	getsOrders := c.Connected() && !c.suspended && delivery.GetState() != hubtest.Held
	terms := c.Assignment(name).GetTerms()
	switch {
	case withheld(delivery) && (!getsOrders || c.Assignment(name) == nil || terms.GetWithheld()):
		return "-"
	case !getsOrders:
		return content
	case c.AssignedContent(name) != content || withheld(delivery):
		return fmt.Sprintf("%s(%s, but its agent was sent %q)", content, delivery.GetReason(), c.AssignedContent(name))
	case delivery.GetState() != hubtest.Waiting:
		return content
	case terms.GetRollback():
		return "<" + content
	case terms.GetWindow() != nil:
		return "@" + content
	}
	return content
}
