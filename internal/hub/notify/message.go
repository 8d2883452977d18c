package notify

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"strings"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/text"
)

const (
	// maxNames and maxDetail keep a webhook's body under the 20 kB that Standard Webhooks recommends.
	maxNames  = 100
	maxDetail = 400
)

// message is one piece of news, in no format yet. Its JSON is the data of a webhook.
type message struct {
	Type string    `json:"-"`
	Time time.Time `json:"-"`
	// Path is that of its page in the dashboard.
	Path string `json:"-"`

	Notifier string `json:"notifier"`
	// Summary has only the hub's words, and names that it has checked. Details may quote clusters and users.
	Summary string   `json:"summary"`
	Details []string `json:"details,omitempty"`
	URL     string   `json:"url"`

	Distribution string `json:"distribution,omitempty"`
	Revision     int64  `json:"revision,omitempty"`
	Wave         string `json:"wave,omitempty"`
	// Count is how many clusters or syncs it is about. Clusters and Syncs may have only the first of them.
	Count    int      `json:"count,omitempty"`
	Clusters []string `json:"clusters,omitempty"`
	Syncs    []string `json:"syncs,omitempty"`
}

// webhookPayload is the body that Standard Webhooks recommends.
type webhookPayload struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      message   `json:"data"`
}

// render writes a message in a notifier's format, and gives it its ID.
func (s *Service) render(notifier *towlinev1.Notifier, m message) (store.Notification, error) {
	m.Notifier = notifier.GetName()
	m.URL = s.dashboard + m.Path
	m.Details = oneLineEach(m.Details)
	m.Clusters = m.Clusters[:min(len(m.Clusters), maxNames)]
	m.Syncs = m.Syncs[:min(len(m.Syncs), maxNames)]

	var payload any = webhookPayload{Type: m.Type, Timestamp: m.Time.UTC(), Data: m}
	if notifier.GetFormat() == formatSlack {
		payload = slackPayloadOf(m)
	}
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(payload); err != nil {
		return store.Notification{}, err
	}
	return store.Notification{ID: "msg_" + rand.Text(), Body: bytes.TrimSpace(body.Bytes())}, nil
}

// oneLineEach keeps a quoted text from passing for a line of the hub's own.
func oneLineEach(details []string) (lines []string) {
	for _, detail := range details {
		line := strings.Join(strings.Fields(detail), " ")
		lines = append(lines, text.Clip(text.Printable(line), maxDetail))
	}
	return lines
}
