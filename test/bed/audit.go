package bed

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"

	"github.com/towline-io/towline/internal/install"
)

// AuditEvent is a request that an agent has made, for itself or for a user of the tunnel.
type AuditEvent struct {
	AuditID, Verb, Stage   string
	User, ImpersonatedUser struct {
		Username string
		Groups   []string
	}

	ObjectRef struct{ Resource, Namespace, Name string }
}

// Audit returns the requests of the agent of a namespace, from the member's audit log. A watch counts
// when it starts.
func (m *Member) Audit(agentNamespace string) ([]AuditEvent, error) {
	data, err := os.ReadFile(m.file("audit.log"))
	if err != nil {
		return nil, err
	}
	agent := "system:serviceaccount:" + agentNamespace + ":" + install.AgentName
	var events []AuditEvent
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		var event AuditEvent
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, err
		}
		endOfWatch := event.Verb == "watch" && event.Stage != "ResponseStarted"
		if event.User.Username == agent && !endOfWatch {
			events = append(events, event)
		}
	}
	return events, nil
}

// Writes lists the writes that the agent of a namespace has made outside that namespace, each as
// "patch deployments shop/web".
func (m *Member) Writes(agentNamespace string) (writes []string, err error) {
	events, err := m.Audit(agentNamespace)
	for _, event := range events {
		object := event.ObjectRef
		isRead := slices.Contains([]string{"get", "list", "watch"}, event.Verb)
		if object.Namespace != agentNamespace && !isRead {
			writes = append(writes, event.Verb+" "+object.Resource+" "+object.Namespace+"/"+object.Name)
		}
	}
	return writes, err
}
