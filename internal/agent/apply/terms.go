package apply

import (
	"cmp"
	"time"
	_ "time/tzdata" // The agent's image has no zone database.

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/window"
)

// deferral returns why an offer may not be taken now, if it may not.
func (p *pass) deferral(next *agentv1.Assignment) *problem {
	terms := next.GetTerms()
	switch {
	case p.has(next.GetHold()):
		return nil // Taking it changes nothing.
	case terms.GetWithheld():
		return &problem{reason: protocol.ReasonWave, message: protocol.MessageWave, deferred: true}
	case terms.GetWindow() == nil:
		return nil
	}
	hours, windowErr := window.Parse(terms.GetWindow())
	zone, zoneErr := time.LoadLocation(terms.GetTimeZone())
	if err := cmp.Or(windowErr, zoneErr); err != nil {
		return refusal("WindowUnreadable", "the agent cannot tell when its window is: "+err.Error())
	}
	now := time.Now().In(zone)
	opens := hours.Next(now)
	if opens.Equal(now) {
		return nil
	}
	p.callAt(opens)
	p.again = true // Timers do not notice when the clock is set, or the machine has slept.
	return &problem{reason: protocol.ReasonWindow, message: "its window opens on " + opens.Format("Mon 2 Jan at 15:04, ") + zone.String(), deferred: true}
}

// has reports whether a hold is the one that the holding is at.
func (h *holding) has(hold *agentv1.Hold) bool {
	return hold != nil && h.reverted == "" && proto.Equal(hold, h.assignment.GetHold())
}
