package store

import (
	"context"
	"math/rand/v2"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

func random() int64 { return rand.Int64() } //nolint:gosec // It need only be unlikely to repeat.

// NextStamp advances the hub's counter.
func (t *Tx) NextStamp() *agentv1.Stamp {
	t.writes++
	t.head.counter++
	return &agentv1.Stamp{Epoch: uint64(t.head.epoch), Counter: t.head.counter}
}

// StartEpoch ends the hub's epoch where its counter stands, and starts another.
func (t *Tx) StartEpoch(ctx context.Context) error {
	ended := t.head
	t.head.epoch = random()
	return t.exec(ctx, `INSERT INTO past_epochs (epoch, last_counter) VALUES ($1, $2)`, ended.epoch, ended.counter)
}

// Origin says where a stamp comes from.
type Origin int

// The origins of a stamp.
const (
	// OriginElsewhere is another hub, or a part of this hub's past that its database has lost.
	OriginElsewhere Origin = iota
	OriginHere
	// OriginAhead is the present epoch, past the counter: the database was set back under a running hub.
	OriginAhead
)

// OriginOf returns where a stamp comes from.
func (t *Tx) OriginOf(ctx context.Context, stamp *agentv1.Stamp) (Origin, error) {
	if stamp.GetEpoch() == uint64(t.head.epoch) {
		if stamp.GetCounter() > t.head.counter {
			return OriginAhead, nil
		}
		return OriginHere, nil
	}
	last, err := t.lastCounterOf(ctx, stamp.GetEpoch())
	if err != nil {
		return OriginElsewhere, err
	}
	if stamp.GetCounter() <= last {
		return OriginHere, nil
	}
	return OriginElsewhere, nil
}

// lastCounterOf returns where a past epoch ended, or -1 if this hub has no record of it.
func (t *Tx) lastCounterOf(ctx context.Context, epoch uint64) (int64, error) {
	if last, known := t.origins[epoch]; known {
		return last, nil
	}
	last, err := first(query(ctx, t.Reader, scanValue[int64],
		`SELECT coalesce(max(last_counter), -1) FROM past_epochs WHERE epoch = $1`, int64(epoch)))
	if err != nil {
		return 0, err
	}
	t.origins[epoch] = last
	return last, nil
}
