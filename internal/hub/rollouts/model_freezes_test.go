package rollouts_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/protocol/window"
)

// This file has the model's freezes, pins and windows.

var (
	nightly = &towlinev1.Window{From: "01:00", To: "02:00"}
	atNoon  = &towlinev1.Window{From: "12:00", To: "13:00"}
)

// TestRandomFreezes makes the checks of [TestRandomFleets] on two gated distributions that every cluster has.
// With fewer kinds of event, rollouts get far enough to complete, fail and be reopened among freezes.
func TestRandomFreezes(t *testing.T) {
	seeds := 40
	if testing.Short() {
		seeds = 4
	}
	keepDataInMemory(t)
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
				m := newModel(t, h, seed)
				dists := modelNames[:1+seed%2]
				for _, dist := range dists {
					m.apply(dist, modelSpec{version: m.newSpec().version, envs: modelEnvs, gated: true})
					m.check()
				}
				m.finishRollouts()
				for range eventsPerRun {
					m.disturbRelease(pick(m.random, m.clusters...), pick(m.random, dists...))
					m.check()
				}
				m.finish()
			})
		})
	}
}

func (m *model) disturbRelease(c *modelCluster, dist string) {
	switch n := m.random.IntN(100); {
	case n < 30:
		m.settle()
	case n < 42:
		m.work(c, "failed")
		m.Advance(time.Minute)
		m.Settle()
	case n < 45:
		m.setConnected(c, false)
	case n < 65:
		m.steer(dist, pick(m.random, "promote", "promote", "promote", "promote", "resume", "resume", "pause"))
	case n < 75:
		spec := m.dists[dist].modelSpec
		spec.version = m.newSpec().version
		m.apply(dist, spec)
	case n < 77:
		m.undo(dist)
	case len(m.freezes) == 0 || n < 82:
		m.freeze(c, dist)
	case n < 92:
		m.thaw(pick(m.random, m.freezes...))
	default:
		m.applyPast(dist, pick(m.random, m.freezes...))
	}
}

type modelFreeze struct {
	*towlinev1.Freeze
	// It covers either the clusters of an env, or one cluster.
	env, cluster string
	// pinned is the distribution that a pin names a revision of.
	pinned *modelDist
	// passed has the versions that were let past it.
	passed []int
}

// disturbFreezes makes, ends or passes a freeze, or changes a cluster's windows.
func (m *model) disturbFreezes() {
	c, dist := pick(m.random, m.clusters...), pick(m.random, modelNames...)
	switch n := m.random.IntN(100); {
	case n < 40:
		m.freeze(c, dist)
	case n < 70 && len(m.freezes) > 0:
		m.thaw(pick(m.random, m.freezes...))
	case n < 85 && len(m.freezes) > 0 && m.dists[dist] != nil:
		m.applyPast(dist, pick(m.random, m.freezes...))
	default:
		c.windows = pick(m.random, nil, []*towlinev1.Window{atNoon}, []*towlinev1.Window{atNoon, nightly})
		m.note("%s has %d windows", c.Name, len(c.windows))
		m.Change(c.Name, &towlinev1.ClusterChange{Windows: &towlinev1.WindowList{Windows: c.windows}})
	}
}

func (m *model) freeze(c *modelCluster, dist string) {
	f := &modelFreeze{Freeze: &towlinev1.Freeze{Name: fmt.Sprint("f", len(m.history)), Reason: "test"}}
	if m.random.IntN(2) == 0 {
		f.env = c.env
		f.Targets = &towlinev1.Targets{ClusterSelector: "env=" + c.env}
	} else {
		f.cluster = c.Name
		f.Targets = &towlinev1.Targets{ClusterNames: []string{c.Name}}
	}
	if m.random.IntN(2) == 0 {
		f.Distributions = []string{dist}
		if d := m.dists[dist]; d != nil && m.random.IntN(2) == 0 {
			f.pinned = d
			f.Revision = int64(1 + m.random.IntN(len(d.revisions)))
		}
	}
	if m.random.IntN(4) == 0 {
		f.StartTime = timestamppb.New(time.Now().Add(30 * time.Second))
	}
	if m.random.IntN(4) == 0 {
		f.EndTime = timestamppb.New(time.Now().Add(90 * time.Second))
	}
	m.note("freeze %v", f.Freeze)
	_, err := m.CreateFreeze(m.t.Context(), &towlinev1.CreateFreezeRequest{Freeze: f.Freeze})
	if m.agreed(err) {
		m.freezes = append(m.freezes, f)
	}
}

func (m *model) thaw(f *modelFreeze) {
	m.note("delete the freeze %s", f.GetName())
	if !f.hasEnded() {
		_, err := m.DeleteFreeze(m.t.Context(), &towlinev1.DeleteFreezeRequest{Name: f.GetName()})
		hubtest.Check(m.t, err)
		m.Settle()
	}
	m.freezes = slices.DeleteFunc(m.freezes, func(other *modelFreeze) bool { return other == f })
}

// applyPast applies new objects past a freeze.
func (m *model) applyPast(dist string, f *modelFreeze) {
	if f.hasEnded() {
		return
	}
	spec := m.dists[dist].modelSpec
	spec.version = m.newSpec().version
	f.passed = append(f.passed, spec.number)
	m.apply(dist, spec, f.GetName())
	for _, c := range m.clusters {
		c.mayLose[dist] = c.mayLose[dist] || !slices.Contains(spec.envs, c.env)
	}
}

func (f *modelFreeze) hasEnded() bool {
	return f.GetEndTime() != nil && !time.Now().Before(f.GetEndTime().AsTime())
}

// freezesOn returns the freezes that are in force for a distribution on a cluster.
func (m *model) freezesOn(c *modelCluster, dist string) []*modelFreeze {
	return slices.DeleteFunc(slices.Clone(m.freezes), func(f *modelFreeze) bool {
		inForce := !time.Now().Before(f.GetStartTime().AsTime()) && !f.hasEnded()
		ofDist := len(f.GetDistributions()) == 0 || f.GetDistributions()[0] == dist
		return !inForce || !ofDist || f.env != c.env && f.cluster != c.Name
	})
}

func (f *modelFreeze) pins(d *modelDist, v version) bool {
	return f.pinned == d && d.revisions[f.GetRevision()-1].number == v.number
}

func (m *model) isPinned(c *modelCluster, dist string, v version) bool {
	return slices.ContainsFunc(m.freezesOn(c, dist), func(f *modelFreeze) bool { return f.pins(m.dists[dist], v) })
}

// checkNotFrozen checks that every freeze lets a cluster start on a version.
func (m *model) checkNotFrozen(c *modelCluster, order *agentv1.Assignment, v version) {
	dist := order.GetDistribution()
	had, isRollback := c.has[dist], order.GetTerms().GetRollback()
	if had.number == v.number || isRollback && c.failed[dist] {
		return
	}
	for _, f := range m.freezesOn(c, dist) {
		passed := slices.Contains(f.passed, v.number) || isRollback && slices.Contains(f.passed, had.number)
		movesToPin := m.isPinned(c, dist, v) && len(f.passed) > 0 // A pin's move is among what waits when leave is given.
		if !passed && !movesToPin && !f.pins(m.dists[dist], v) {
			m.fatalf("%s started on version %d of %s under the freeze %s", c.Name, v.number, dist, f.GetName())
		}
	}
}

// isKeptFromNewest reports whether a freeze keeps a cluster from a distribution's newest version.
func (m *model) isKeptFromNewest(c *modelCluster, dist string) bool {
	d := m.dists[dist]
	return slices.ContainsFunc(m.freezesOn(c, dist), func(f *modelFreeze) bool { return !slices.Contains(f.passed, d.number) })
}

// noteMissed notes the gated releases that freezes keep a cluster from.
func (m *model) noteMissed(c *modelCluster) {
	for _, dist := range modelNames {
		d := m.dists[dist]
		had, hasSome := c.has[dist]
		isRelease := d != nil && d.gated && slices.Contains(d.envs, c.env) && !d.givenUp() && d.number != d.undoneTo
		isBehind := isRelease && hasSome && had.number != d.number && slices.ContainsFunc(d.revisions, had.is)
		if isBehind && m.isKeptFromNewest(c, dist) {
			c.owesGate[dist] = true
			c.missed[d.number] = true
			c.keptOn[had.number] = true
		}
		if !isBehind || c.env == "test" {
			c.owesGate[dist] = false
		}
	}
}

func (v version) is(other version) bool { return v.number == other.number }

// openGateForThawed notes a promotion, which is for the clusters that are not frozen.
func (m *model) openGateForThawed(dist string) {
	for _, c := range m.clusters {
		c.owesGate[dist] = c.owesGate[dist] && m.isKeptFromNewest(c, dist)
	}
}

// checkNotMissed checks that a cluster starts on a version that it was kept from only in its wave, or for a pin.
func (m *model) checkNotMissed(c *modelCluster, order *agentv1.Assignment, v version) {
	dist := order.GetDistribution()
	switch isRollback := order.GetTerms().GetRollback(); {
	case !c.missed[v.number] || c.has[dist].is(v) || m.isPinned(c, dist, v):
	case c.owesGate[dist] && !isRollback:
		m.fatalf("%s has thawed, and started on version %d of %s past its gate", c.Name, v.number, dist)
	case isRollback && m.dists[dist].givenUp() && len(m.freezesOn(c, dist)) > 0:
		m.fatalf("%s was rolled back under the freeze to version %d of %s, which it was kept from", c.Name, v.number, dist)
	}
}

func (m *model) checkMayRemove(c *modelCluster, dist string) {
	if freezes := m.freezesOn(c, dist); len(freezes) > 0 && !c.mayLose[dist] {
		m.fatalf("%s removed %s under the freeze %s", c.Name, dist, freezes[0].GetName())
	}
}

// checkWindows checks that an order which changes a cluster has just the windows that are set for it.
func (m *model) checkWindows(c *modelCluster, order *agentv1.Assignment, v version) {
	d := m.dists[order.GetDistribution()]
	var want []*towlinev1.Window
	switch {
	case c.has[order.GetDistribution()].number == v.number:
		return
	case order.GetTerms().GetRollback() || !d.gated || !d.hasWindow:
	case d.clusterWindows:
		want = c.windows
	default:
		want = []*towlinev1.Window{nightly}
	}
	got := window.OfTerms(order.GetTerms())
	if !slices.EqualFunc(got, want, func(a, b *towlinev1.Window) bool { return proto.Equal(a, b) }) {
		m.fatalf("%s has the windows %v for %s, and should have %v", c.Name, got, order.GetDistribution(), want)
	}
}

// waitsForFreeze reports whether a delivery says that its revision waits for a freeze.
func waitsForFreeze(delivery *towlinev1.Delivery) bool {
	return delivery.GetState() == hubtest.Waiting && plan.IsFreezeReason(delivery.GetReason())
}

// thawAll ends every freeze, after which no delivery may name one.
func (m *model) thawAll() {
	for len(m.freezes) > 0 {
		m.thaw(m.freezes[0])
		m.check()
	}
	for _, d := range m.deliveries {
		if len(d.GetFreezes()) > 0 || plan.IsFreezeReason(d.GetReason()) {
			m.fatalf("%s on %s still waits for a freeze", d.GetDistribution(), d.GetCluster())
		}
	}
}

// checkNobodyIsLeftBehind checks that a complete rollout has left no connected cluster waiting for its wave, or on another revision.
func (m *model) checkNobodyIsLeftBehind() {
	for _, delivery := range m.deliveries {
		d := m.dists[delivery.GetDistribution()]
		if d == nil || d.rollout.GetState() != complete || delivery.GetRevision() == 0 {
			continue
		}
		if withheld(delivery) || delivery.GetRevision() != d.rollout.GetRevision() {
			m.fatalf("%s is left behind on %s", delivery.GetCluster(), delivery.GetDistribution())
		}
	}
}
