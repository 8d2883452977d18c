package txn

import (
	"fmt"

	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/text"
)

// maxEventMessage bounds an event, which may quote an agent.
const maxEventMessage = 2 << 10

// Event records an event about a cluster, a distribution, both or neither.
// It is stored with the commit, and until then the caller may change it.
func (tx *Tx) Event(about store.Pair, reason, format string, args ...any) *towlinev1.Event {
	event := &towlinev1.Event{
		Time:         timestamppb.New(tx.Now),
		Severity:     towlinev1.Severity_SEVERITY_NORMAL,
		User:         tx.Author,
		Cluster:      about.Cluster,
		Distribution: about.Distribution,
		Reason:       reason,
		Message:      text.Clip(fmt.Sprintf(format, args...), maxEventMessage),
	}
	tx.events = append(tx.events, event)
	return event
}

// Warn records an event that needs attention.
func (tx *Tx) Warn(about store.Pair, reason, format string, args ...any) {
	event := tx.Event(about, reason, format, args...)
	event.Severity = towlinev1.Severity_SEVERITY_WARNING
}
