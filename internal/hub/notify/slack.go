package notify

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/towline-io/towline/internal/text"
)

const (
	// maxSlackText is Slack's limit for the text of a section. It counts characters, which are never more than bytes.
	maxSlackText = 3000
	// slackGap keeps to Slack's one message a second for each address, with room for a request that is slow on its way.
	slackGap = 1100 * time.Millisecond
	// wordJoiner shows as nothing, and breaks what Slack would take for an address or a mention.
	wordJoiner = "\u2060"
)

// slackErrors has the errors that Slack documents for incoming webhooks. No other part of a response's body is ever shown.
var slackErrors = map[string]verdict{
	"invalid_payload": unacceptable, "invalid_blocks": unacceptable, "no_text": unacceptable, "too_many_attachments": unacceptable,

	"action_prohibited": gone, "posting_to_general_channel_denied": gone,
	"channel_is_archived": gone, "channel_not_found": gone, "user_not_found": gone,
	"invalid_token": gone, "no_active_hooks": gone, "no_service": gone, "no_service_id": gone,
	"no_team": gone, "team_disabled": gone,
}

type slackPayload struct {
	// Text is for notifications. The channel shows Blocks.
	Text        string       `json:"text"`
	Blocks      []slackBlock `json:"blocks"`
	UnfurlLinks bool         `json:"unfurl_links"`
	UnfurlMedia bool         `json:"unfurl_media"`
}

type slackBlock struct {
	Type string    `json:"type"`
	Text slackText `json:"text"`
}

type slackText struct {
	Type string `json:"type"`
	Text string `json:"text"`
	// Verbatim keeps Slack from making links and mentions of plain words.
	Verbatim bool `json:"verbatim"`
}

func slackSection(markup string) slackBlock {
	return slackBlock{Type: "section", Text: slackText{Type: "mrkdwn", Text: markup, Verbatim: true}}
}

func slackPayloadOf(m message) slackPayload {
	link := "<" + slackEscaper.Replace(m.URL) + "|Open in Towline>"
	summary := slackEscaper.Replace(m.Summary)
	blocks := []slackBlock{slackSection("*" + summary + "*")}
	if names := slices.Concat(m.Clusters, m.Syncs); len(names) > 1 {
		blocks = append(blocks, slackSection(slackEscaper.Replace(listNames(names, m.Count))))
	}
	for _, detail := range m.Details {
		blocks = append(blocks, slackSection(slackQuote(detail)))
	}
	// This field cannot be verbatim, and a name with dots could pass for a host's.
	notification := strings.ReplaceAll(strings.TrimSuffix(summary, "."), ".", "."+wordJoiner)
	return slackPayload{Text: notification + ". " + link, Blocks: append(blocks, slackSection(link))}
}

// listNames names the first few of count things.
func listNames(names []string, count int) string {
	const few = 20
	if count <= few {
		return strings.Join(names, ", ")
	}
	return strings.Join(names[:few], ", ") + " and " + text.Count(count-few, "other")
}

var (
	slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	// slackTrigger matches the start of a mention, and the middle of a URL.
	slackTrigger = regexp.MustCompile(`(@)(channel|here|everyone)|(:)(//)`)
)

// slackQuote returns one line of a cluster's or a user's text as code, in which Slack formats nothing.
// It does not rely on verbatim alone, which other programs that take Slack's format may ignore.
func slackQuote(line string) string {
	line = strings.ReplaceAll(line, "`", "'")
	line = slackTrigger.ReplaceAllString(line, "${1}${3}"+wordJoiner+"${2}${4}")
	return "`" + text.Clip(slackEscaper.Replace(line), maxSlackText-2) + "`"
}

// slackRate spaces this replica's requests to each address, whichever notifier or test they are for.
type slackRate struct {
	mu sync.Mutex
	// free has when each address may get its next request. One that may now has no entry.
	free map[string]time.Time
}

// wait returns when a request may go to an address, or when ctx ends.
func (r *slackRate) wait(ctx context.Context, address string) {
	wait(ctx, r.reserve(address, time.Now()), nil)
}

func (r *slackRate) reserve(address string, now time.Time) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.free == nil {
		r.free = map[string]time.Time{}
	}
	maps.DeleteFunc(r.free, func(_ string, free time.Time) bool { return free.Before(now) })
	at := latest(now, r.free[address])
	r.free[address] = at.Add(slackGap)
	return at
}
