package rollouts_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol"
)

var (
	modelNames   = []string{"a", "b", "c", "d"}
	modelEnvs    = []string{"test", "east", "west"}
	modelObjects = []string{"x", "y", "z"}
)

// TestRandomFleets throws random events at several distributions that share objects and depend on each other:
// new objects, targets and labels, joining, leaving and returning, renaming, undoing and deleting. A rollout
// gives the label env=test its revision first, and has a gate before the rest. Two seeds in three also have
// freezes, pins and clusters' own windows. It checks these things:
//
//   - No cluster starts a revision that its gate has not released, or that was given up.
//   - No object is deleted while a distribution wants it there.
//   - Every removal can end.
//   - No frozen cluster starts or removes anything, but for a pin's revision, one that was let past, and the rollback of a failure.
//   - A cluster that a freeze has kept from a release gets it only through the gate, and never by a rollback.
//   - Every order has the windows that are set for its cluster.
//   - Once every freeze has ended, no cluster is left behind.
func TestRandomFleets(t *testing.T) {
	seeds := 200
	if testing.Short() {
		seeds = 12
	}
	keepDataInMemory(t)
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
				m := newModel(t, h, seed)
				for range eventsPerRun {
					m.disturb()
					m.check()
					if seed%3 != 0 && m.random.IntN(6) == 0 {
						m.disturbFreezes()
						m.check()
					}
				}
				m.finish()
			})
		})
	}
}

func newModel(t *testing.T, h *hubtest.Hub, seed int) *model {
	m := &model{Hub: h, t: t, random: rand.New(rand.NewPCG(uint64(seed), 1))}
	m.dists = map[string]*modelDist{}
	m.deleted = map[string]*modelDist{}
	for _, env := range modelEnvs {
		m.join(env)
	}
	return m
}

// finish checks that everything can come to an end.
func (m *model) finish() {
	m.thawAll()
	m.finishRollouts()
	m.checkNobodyIsLeftBehind()
	m.deleteAll()
}

// model is what users have asked for, and what the clusters have.
type model struct {
	*hubtest.Hub
	t        *testing.T
	random   *rand.Rand
	clusters []*modelCluster
	// dists has those that are not being deleted.
	dists map[string]*modelDist
	// deleted has the others, by UID.
	deleted  map[string]*modelDist
	versions int
	freezes  []*modelFreeze
	// deliveries is what the API showed after the last event.
	deliveries []*towlinev1.Delivery
	history    []string
}

// version is the content of a revision. Each of its objects has its number.
type version struct {
	number  int
	objects []string
}

type modelSpec struct {
	version
	envs, dependsOn  []string
	gated, hasWindow bool
	// clusterWindows says that the windows are those of each cluster.
	clusterWindows bool
}

type modelDist struct {
	modelSpec
	uid string
	// revisions has the version of each, from 1.
	revisions []version
	rollout   *towlinev1.Rollout
	// releasedTo has the envs that the last completed revision has been released to.
	releasedTo []string
	promoted   map[int64]bool
	undone     map[int]bool
	// undoneTo is the version that the last undo has gone back to.
	undoneTo int
}

type modelCluster struct {
	*hubtest.Agent
	env string
	// offers has the orders of the present link that the agent has not taken, and has what it did take.
	offers map[string]*agentv1.Assignment
	has    map[string]version
	// released has each version of each distribution that the cluster has been rightly given.
	released map[string]bool
	// failed has the distributions that it last reported as failed, and mayLose those whose removal was let past a freeze.
	failed, mayLose map[string]bool
	windows         []*towlinev1.Window
	// owesGate has the distributions whose gate it must pass, since a freeze has kept it from a release.
	owesGate map[string]bool
	// missed has the versions that a freeze has kept it from, and that it has not had since.
	// keptOn has those that it had meanwhile.
	missed, keptOn map[int]bool
}

func (m *model) note(format string, args ...any) {
	m.history = append(m.history, fmt.Sprintf(format, args...))
}

func (m *model) fatalf(format string, args ...any) {
	m.t.Helper()
	m.t.Log(strings.Join(m.history, "\n"))
	for _, d := range m.deliveries {
		m.t.Log(d.GetDistribution(), d.GetCluster(), d.GetRevision(), d.GetState(), d.GetReason())
	}
	m.t.Fatalf(format, args...)
}

func (m *model) someOf(all []string) (some []string) {
	for _, one := range all {
		if m.random.IntN(2) == 0 {
			some = append(some, one)
		}
	}
	return some
}

func (m *model) join(env string) {
	agent := m.Enroll(fmt.Sprint("c", len(m.clusters)), "env="+env)
	m.note("%s joins %s", agent.Name, env)
	agent.SetManual(true)
	agent.Connect()
	m.clusters = append(m.clusters, &modelCluster{
		Agent: agent, env: env, offers: map[string]*agentv1.Assignment{}, has: map[string]version{}, released: map[string]bool{},
		failed: map[string]bool{}, mayLose: map[string]bool{},
		owesGate: map[string]bool{}, missed: map[int]bool{}, keptOn: map[int]bool{},
	})
}

func (m *model) disturb() {
	c, dist := pick(m.random, m.clusters...), pick(m.random, modelNames...)
	switch n := m.random.IntN(100); {
	case n < 35:
		m.work(c, pick(m.random, "healthy", "healthy", "healthy", "healthy", "failed", "window"))
	case n < 45:
		m.setConnected(c, !c.Connected())
	case n < 49:
		c.env = pick(m.random, modelEnvs...)
		m.note("%s is now %s", c.Name, c.env)
		m.Label(c.Name, "env="+c.env)
	case n < 50:
		m.join(pick(m.random, modelEnvs...))
	case n < 55:
		m.note("a minute passes")
		m.Advance(time.Minute)
		m.Settle()
	case m.dists[dist] == nil:
		m.apply(dist, m.newSpec())
	default:
		m.change(dist)
	}
}

func (m *model) newSpec() modelSpec {
	m.versions++
	return modelSpec{
		version:   version{m.versions, m.someOf(modelObjects)},
		envs:      append(m.someOf(modelEnvs), "none"),
		gated:     m.random.IntN(4) > 0,
		hasWindow: m.random.IntN(3) == 0,

		clusterWindows: m.versions%2 == 0,
	}
}

func (m *model) change(dist string) {
	spec := m.dists[dist].modelSpec
	switch n := m.random.IntN(100); {
	case n < 20:
		spec.version = m.newSpec().version
		m.apply(dist, spec)
	case n < 40:
		spec.envs = m.newSpec().envs
		m.apply(dist, spec)
	case n < 55:
		spec.dependsOn = m.someOf([]string{pick(m.random, modelNames...), "a"})
		spec.dependsOn = slices.Compact(spec.dependsOn)
		m.apply(dist, spec)
	case n < 62:
		m.undo(dist)
	case n < 68:
		m.delete(dist)
	case n < 76:
		if other := pick(m.random, modelNames...); m.dists[other] == nil && m.apply(other, spec) {
			m.check()
			m.delete(dist)
		}
	default:
		m.steer(dist, pick(m.random, "promote", "promote", "resume", "pause"))
	}
}

// agreed reports whether the hub has agreed to a request. It may refuse a cycle, say, but not fail.
func (m *model) agreed(err error) bool {
	m.Settle()
	if code := status.Code(err); code == codes.FailedPrecondition || code == codes.InvalidArgument {
		m.note("  refused: %v", err)
		return false
	}
	hubtest.Check(m.t, err)
	return true
}

func (m *model) apply(dist string, spec modelSpec, pastFreezes ...string) bool {
	m.note("apply %s %+v past %v", dist, spec, pastFreezes)
	req := hubtest.Selecting("env in ("+strings.Join(spec.envs, ",")+")", dist, "")
	number := fmt.Sprint(spec.number)
	objects := []string{hubtest.ConfigMap("own-"+dist, number)}
	for _, object := range spec.objects {
		objects = append(objects, hubtest.ConfigMap(object, number))
	}
	req.Manifests = hubtest.Documents(objects...)
	req.MaxRemovals = 100
	req.PastFreezes = pastFreezes
	req.Spec.DependsOn = spec.dependsOn
	if spec.gated {
		req.Spec.Rollout = hubtest.FromYAML(m.t, &towlinev1.RolloutSpec{},
			"{waves: [{name: test, clusterSelector: env=test}, {name: rest, manual: true}], onFailure: FAILURE_ACTION_ROLLBACK}")
	}
	if spec.gated && spec.hasWindow {
		req.Spec.Rollout.ClusterWindows = spec.clusterWindows
		if !spec.clusterWindows {
			req.Spec.Rollout.Window = nightly
		}
	}
	resp, err := m.ApplyDistribution(m.t.Context(), req)
	if !m.agreed(err) {
		return false
	}
	d := m.dists[dist]
	if d == nil {
		d = m.newOrRevived(resp.GetDistribution())
	}
	d.modelSpec = spec
	if resp.GetNewRevision() {
		d.revisions = append(d.revisions, spec.version)
	}
	return true
}

func (m *model) newOrRevived(applied *towlinev1.Distribution) *modelDist {
	d := m.deleted[applied.GetUid()]
	if d == nil {
		d = &modelDist{uid: applied.GetUid(), promoted: map[int64]bool{}, undone: map[int]bool{}}
	}
	m.dists[applied.GetName()] = d
	return d
}

func (m *model) undo(dist string) {
	d := m.dists[dist]
	to := m.random.IntN(len(d.revisions))
	m.note("undo %s to revision %d", dist, to+1)
	_, err := m.UndoRollout(m.t.Context(), &towlinev1.UndoRolloutRequest{Distribution: dist, ToRevision: int64(to + 1)})
	if !m.agreed(err) {
		return
	}
	if d.rollout.GetCompletedRevision() == 0 {
		d.releasedTo = d.envs
	}
	d.undone[d.number] = true
	d.version = d.revisions[to]
	d.undone[d.number] = false
	d.undoneTo = d.number
	d.revisions = append(d.revisions, d.version)
}

func (m *model) delete(dist string) {
	force := m.random.IntN(3) == 0
	m.note("delete %s, by force %t", dist, force)
	_, err := m.DeleteDistribution(m.t.Context(), &towlinev1.DeleteDistributionRequest{Name: dist, Force: force})
	hubtest.Check(m.t, err)
	m.Settle()
	m.deleted[m.dists[dist].uid] = m.dists[dist]
	delete(m.dists, dist)
}

func (m *model) steer(dist, verb string) {
	m.note("%s %s", verb, dist)
	var err error
	switch d, ctx := m.dists[dist], m.t.Context(); verb {
	case "pause":
		_, err = m.PauseRollout(ctx, &towlinev1.PauseRolloutRequest{Distribution: dist})
	case "resume":
		_, err = m.ResumeRollout(ctx, &towlinev1.ResumeRolloutRequest{Distribution: dist})
	default:
		if d.rollout.GetReason() == protocol.ReasonPromotion {
			d.promoted[d.rollout.GetRevision()] = true
			m.openGateForThawed(dist)
		}
		_, err = m.PromoteRollout(ctx, &towlinev1.PromoteRolloutRequest{Distribution: dist})
	}
	m.agreed(err)
}

func (m *model) setConnected(c *modelCluster, connected bool) {
	if c.Connected() == connected {
		return
	}
	m.note("%s is connected: %t", c.Name, connected)
	clear(c.offers)
	if connected {
		c.Connect()
	} else {
		c.Disconnect()
	}
}

// work has an agent deal with each order that it has, and report the outcome.
func (m *model) work(c *modelCluster, outcome string) {
	for _, dist := range modelNames {
		order := c.offers[dist]
		switch {
		case order == nil || order.GetTerms().GetWithheld():
			continue
		case order.GetRemove() != nil:
			m.note("%s removes %s", c.Name, dist)
			m.checkMayRemove(c, dist)
			delete(c.has, dist)
			delete(c.offers, dist)
			c.ConfirmRemoval(dist)
		case outcome == "window" && order.GetTerms().GetWindow() != nil:
			m.note("%s waits for the window of %s", c.Name, dist)
			c.Report(dist, hubtest.Waiting, protocol.ReasonWindow)
		case outcome != "window":
			m.take(c, order, outcome)
		}
		m.check()
	}
}

func (m *model) take(c *modelCluster, order *agentv1.Assignment, outcome string) {
	dist := order.GetDistribution()
	if _, err := c.Fetch(&agentv1.FetchContentRequest{Distribution: dist, Content: order.GetHold().GetContent()}); err != nil {
		return // The hub no longer wants it.
	}
	v := m.versionOf(c, order)
	m.note("%s takes version %d of %s, and is %s", c.Name, v.number, dist, outcome)
	m.checkNotGivenUp(c, dist, v)
	m.checkNotFrozen(c, order, v)
	m.checkNotMissed(c, order, v)
	m.checkWindows(c, order, v)
	c.has[dist] = v
	delete(c.missed, v.number)
	c.failed[dist] = outcome == "failed"
	c.mayLose[dist] = false
	c.Report(dist, reports[outcome].state, reports[outcome].reason)
	if outcome == "healthy" && c.offers[dist] == order {
		delete(c.offers, dist)
	}
}

// versionOf returns the version in an order that has just arrived, or that the hub still wants.
func (m *model) versionOf(c *modelCluster, order *agentv1.Assignment) version {
	if order.GetHold() == nil {
		return version{}
	}
	d := m.dists[order.GetDistribution()]
	number := c.AssignedContent(order.GetDistribution())
	return d.revisions[slices.IndexFunc(d.revisions, func(v version) bool { return fmt.Sprint(v.number) == number })]
}

func (m *model) check() {
	m.deliveries = m.Deliveries("", "")
	for dist, d := range m.dists {
		d.rollout = m.Rollout(dist)
	}
	for _, c := range m.clusters {
		for _, delivery := range m.deliveries {
			if delivery.GetCluster() == c.Name {
				m.checkGate(c, delivery)
			}
		}
		m.noteMissed(c)
		m.receive(c)
	}
	for _, d := range m.dists {
		if d.rollout.GetState() == complete {
			d.releasedTo = d.envs
		}
	}
}

func (m *model) receive(c *modelCluster) {
	arrived := map[string]*agentv1.Assignment{}
	for _, order := range c.ReceivedAssignments() {
		arrived[order.GetDistribution()] = order
	}
	if !c.Connected() {
		return
	}
	maps.Copy(c.offers, arrived)
	for _, order := range arrived {
		m.checkPruning(c, order)
	}
}

// checkGate checks that what a cluster is to have has been released to it.
func (m *model) checkGate(c *modelCluster, delivery *towlinev1.Delivery) {
	dist, revision := delivery.GetDistribution(), delivery.GetRevision()
	d := m.dists[dist]
	if revision == 0 || withheld(delivery) || waitsForFreeze(delivery) {
		return
	}
	key := fmt.Sprint(d.uid, d.revisions[revision-1].number)
	_, hasSome := c.has[dist]
	inItsWave := revision == d.rollout.GetRevision() && (c.env == "test" || d.promoted[revision])
	completed := revision == d.rollout.GetCompletedRevision() && (slices.Contains(d.releasedTo, c.env) || hasSome || c.released[d.uid])
	pinned := m.isPinned(c, dist, d.revisions[revision-1])
	if d.gated && !inItsWave && !completed && !pinned && !c.released[key] {
		m.fatalf("%s got revision %d of %s past its gate", c.Name, revision, dist)
	}
	c.released[key] = true
	c.released[d.uid] = true
}

func (m *model) checkNotGivenUp(c *modelCluster, dist string, v version) {
	d := m.dists[dist]
	rolledBack := v.number == d.number && d.givenUp()
	undone := d.undone[v.number] && !c.keptOn[v.number] // A failure goes back to what a freeze has kept, also from an undo.
	if c.has[dist].number != v.number && (rolledBack || undone) && !m.isPinned(c, dist, v) {
		m.fatalf("%s started on version %d of %s, which was given up", c.Name, v.number, dist)
	}
}

func (d *modelDist) givenUp() bool {
	return slices.Contains([]towlinev1.RolloutState{rollingBack, rolledBack, rollbackFailed}, d.rollout.GetState())
}

// checkPruning checks that an order deletes no object that another distribution is bringing.
func (m *model) checkPruning(c *modelCluster, order *agentv1.Assignment) {
	dist := order.GetDistribution()
	if order.GetTerms().GetWithheld() {
		return
	}
	kept := slices.Clone(m.versionOf(c, order).objects)
	kept = append(kept, hubtest.Map(order.GetKeep(), (*agentv1.ObjectKey).GetName)...)
	for other, v := range c.has {
		if other != dist {
			kept = append(kept, v.objects...)
		}
	}
	for _, object := range c.has[dist].objects {
		for heir, d := range m.dists {
			wants := heir != dist && slices.Contains(d.envs, c.env) && slices.Contains(d.objects, object) && !d.givenUp()
			if wants && !slices.Contains(kept, object) {
				m.fatalf("%s is told to prune %s from %s, although %s is bringing it", c.Name, object, dist, heir)
			}
		}
	}
}

// settle has every agent work, until none has more to do.
func (m *model) settle() {
	for _, c := range m.clusters {
		m.setConnected(c, true)
		m.check()
		m.heal(c)
	}
	for range 2 * len(modelNames) {
		for _, c := range m.clusters {
			m.work(c, "healthy")
		}
	}
}

// heal has an agent get over the failures of orders that it took on an earlier link, which the hub does not send again.
func (m *model) heal(c *modelCluster) {
	for _, holding := range c.Holdings() {
		dist := holding.GetDistribution()
		if !c.failed[dist] || c.offers[dist] != nil {
			continue
		}
		m.note("%s gets over its failure of %s", c.Name, dist)
		c.failed[dist] = false
		holding.Status = hubtest.Status(hubtest.Healthy, "")
		c.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Holding{Holding: holding}})
		m.check()
	}
}

// finishRollouts has users let every rollout go on. Only a dependency that cannot be met may then hold up a handover.
func (m *model) finishRollouts() {
	for range len(modelNames) + 1 {
		m.settle()
		for _, dist := range slices.Sorted(maps.Keys(m.dists)) {
			m.steer(dist, "resume")
			m.check()
			m.steer(dist, "promote")
			m.check()
		}
	}
	m.settle()
	waitsFor := func(reason string) bool {
		return slices.ContainsFunc(m.deliveries, func(d *towlinev1.Delivery) bool { return d.GetReason() == reason })
	}
	if waitsFor("AwaitingHandover") && !waitsFor("AwaitingDependency") {
		m.fatalf("a handover does not end")
	}
}

func (m *model) deleteAll() {
	for _, dist := range slices.Sorted(maps.Keys(m.dists)) {
		m.delete(dist)
		m.check()
	}
	m.settle()
	if len(m.deliveries) > 0 || len(m.DistributionNames()) > 0 {
		m.fatalf("a removal does not end")
	}
}
