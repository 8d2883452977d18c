package bed

import (
	"bytes"
	"encoding/json"
	"os"

	"github.com/towline-io/towline/internal/install"
)

// Writes lists the write requests that the agent of a namespace has made outside that namespace,
// from the member's audit log, each as "patch deployments shop/web".
func (m *Member) Writes(agentNamespace string) ([]string, error) {
	data, err := os.ReadFile(m.file("audit.log"))
	if err != nil {
		return nil, err
	}
	var writes []string
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		var event struct {
			Verb      string
			User      struct{ Username string }
			ObjectRef struct{ Resource, Namespace, Name string }
		}
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, err
		}
		if object := event.ObjectRef; event.User.Username == "system:serviceaccount:"+agentNamespace+":"+install.AgentName && object.Namespace != agentNamespace {
			writes = append(writes, event.Verb+" "+object.Resource+" "+object.Namespace+"/"+object.Name)
		}
	}
	return writes, nil
}
