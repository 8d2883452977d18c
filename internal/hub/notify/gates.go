package notify

import (
	"context"
	"fmt"
	"maps"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// gateOf returns the wave that waits to be promoted, or nil.
func gateOf(r *release) *storev1.NotifiedGate {
	rollout := r.rollout
	waves, current := rollout.GetWaves(), int(rollout.GetCurrentWave())
	if rollout.GetState() != rolloutProgressing || rollout.GetReason() != protocol.ReasonPromotion || current >= len(waves) {
		return nil
	}
	return &storev1.NotifiedGate{Revision: rollout.GetRevision(), Wave: waves[current].GetName(), Round: r.round}
}

func (c *comparison) compareGates(ctx context.Context) error {
	maps.DeleteFunc(c.told.GetGates(), func(uid string, _ *storev1.NotifiedGate) bool { return !c.uids.Has(uid) })
	for _, r := range c.releases {
		c.compareOpening(r)
		gate := gateOf(r)
		if gate == nil || c.told.GetGates()[r.uid] != nil {
			continue
		}
		concerned, err := c.concerns(ctx, r)
		if err != nil {
			return err
		}
		m := c.gateMessage(r, gate, "gate.waiting", "waits to be promoted")
		m.Details = []string{"Applied by " + r.author, "towline rollout promote " + r.name}
		if concerned && c.add(m) {
			c.told.Gates[r.uid] = gate
		}
	}
	return nil
}

// compareOpening forgets a gate that no longer waits, and tells of it if the rollout has gone on. A pause changes nothing.
// A new revision or a thaw starts the waves again, which opens no gate.
func (c *comparison) compareOpening(r *release) {
	told, state := c.told.GetGates()[r.uid], r.rollout.GetState()
	if told == nil || proto.Equal(told, gateOf(r)) {
		return
	}
	switch {
	case told.GetRevision() != r.rollout.GetRevision() || told.GetRound() != r.round:
		delete(c.told.GetGates(), r.uid)
	case state == towlinev1.RolloutState_ROLLOUT_STATE_PAUSED:
	case state != rolloutProgressing && state != towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE:
		delete(c.told.GetGates(), r.uid)
	case c.add(c.gateMessage(r, told, "gate.opened", "no longer waits to be promoted")):
		delete(c.told.GetGates(), r.uid)
	}
}

func (c *comparison) gateMessage(r *release, gate *storev1.NotifiedGate, messageType, predicate string) message {
	return message{
		Type:         messageType,
		Time:         c.now,
		Path:         r.path(),
		Summary:      fmt.Sprintf("The wave %s of %s, revision %d, %s.", gate.GetWave(), r.name, gate.GetRevision(), predicate),
		Distribution: r.name,
		Revision:     gate.GetRevision(),
		Wave:         gate.GetWave(),
	}
}
