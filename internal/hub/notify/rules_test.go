package notify

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/test/expect"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// This only asks the rule. It opens no connection.
func TestWhichAddressesAreForbidden(t *testing.T) {
	for want, addresses := range map[bool]string{
		true: "169.254.0.1 169.254.169.254 ::ffff:169.254.0.1 64:ff9b::a9fe:1 fe80::1 fe80::1%eth0 " +
			"fd00:ec2::254 100.100.100.200 0.0.0.0 :: 224.0.0.1 ff02::1",
		false: "127.0.0.1 ::1 10.0.0.1 192.168.1.1 100.64.0.1 203.0.113.1 fd00::1 2001:db8::1 64:ff9b::cb00:7101",
	} {
		for address := range strings.FieldsSeq(addresses) {
			hostPort := netip.AddrPortFrom(netip.MustParseAddr(address), 443).String()
			_, inURL := parseURL("https://" + strings.ReplaceAll(hostPort, "%", "%25") + "/hook")
			for _, err := range []error{inURL, checkDial("tcp", hostPort, nil)} {
				if errors.Is(err, errForbiddenAddress) != want || !want && err != nil {
					t.Errorf("%s gives %v", address, err)
				}
			}
		}
	}
}

func TestWhatIsNoURL(t *testing.T) {
	for _, address := range []string{
		"", "https://", "ftp://a.test/x", "https://a.test:0/", "https://a.test:70000/", "https://a.test/x\nhttps://b.test/",
		"https://a.test/a b", "h\x00t\x00t\x00p\x00", `"https://a.test/"`, "https://a.test/" + strings.Repeat("x", maxURL),
	} {
		if _, err := parseURL(address); err == nil || strings.Contains(err.Error(), "a.test") {
			t.Errorf("%.40q gives %v", address, err)
		}
	}
}

func TestRetryAfterInBothForms(t *testing.T) {
	date := func(d time.Duration) string { return start.Add(d).Format(http.TimeFormat) }
	for _, c := range []struct {
		value, date string
		want        time.Duration
	}{
		{"30", "", 30 * time.Second},
		{date(time.Minute), "", time.Minute},
		{date(-time.Hour + time.Minute), date(-time.Hour), time.Minute},
		{"99999999999999999999", "", maxRetryAfter},
		{date(1000 * time.Hour), "", maxRetryAfter},
		{"", "", 0}, {"0", "", 0}, {"-5", "", 0}, {"soon", "", 0}, {date(-time.Minute), "", 0},
	} {
		at := retryAfter(http.Header{"Retry-After": {c.value}, "Date": {c.date}}, start)
		if got := max(at.Sub(start), 0); got != c.want {
			t.Errorf("%q asks for %s, want %s", c.value, got, c.want)
		}
	}
}

func TestAnswersAreJudgedByTheirStatusAndSlacksErrors(t *testing.T) {
	for _, c := range []struct {
		code int
		body string
		want verdict
	}{
		{200, "", delivered}, {204, "", delivered}, {302, "", failed}, {401, "", failed}, {404, "", failed},
		{400, "", refused}, {413, "", refused}, {410, "", gone}, {429, "no_service", failed}, {500, "no_service", failed},
		{400, "invalid_payload", unacceptable}, {403, "action_prohibited\n", gone}, {410, "channel_is_archived", gone},
	} {
		if got := resultOfAnswer(c.code, c.body, nil, start).verdict; got != c.want {
			t.Errorf("%d %q gives %d, want %d", c.code, c.body, got, c.want)
		}
	}
}

func rendered(t *testing.T, format towlinev1.NotifierFormat, m message) []byte {
	t.Helper()
	service := &Service{dashboard: "https://hub.test"}
	notification, err := service.render(&towlinev1.Notifier{Name: "ops", Format: format}, m)
	expect.NoError(t, err)
	return notification.Body
}

func TestQuotedTextCannotMentionOrLinkInSlack(t *testing.T) {
	const quoted = "<!channel> <@U1> @here `\n*Sign in* <https://other.test|here> https://other.test &lt; \u202e"
	m := message{Summary: "The cluster www.other.test is back online.", Details: []string{quoted}, Path: "/?a=1&b=2"}
	var payload slackPayload
	expect.NoError(t, json.Unmarshal(rendered(t, formatSlack, m), &payload))

	const link = "<https://hub.test/?a=1&amp;b=2|Open in Towline>"
	want := []string{
		"*The cluster www.other.test is back online.*",
		"`&lt;!channel&gt; &lt;@U1&gt; @\u2060here ' *Sign in* &lt;https:\u2060//other.test|here&gt; https:\u2060//other.test &amp;lt; \\u202e`",
		link,
	}
	expect.Equal(t, "the number of blocks", len(payload.Blocks), len(want))
	for i, block := range payload.Blocks {
		expect.Equal(t, "a block", block.Text, slackText{Type: "mrkdwn", Text: want[i], Verbatim: true})
	}
	expect.Equal(t, "the text", payload.Text, "The cluster www.\u2060other.\u2060test is back online. "+link)
}

func TestTheLargestMessageKeepsToTheLimits(t *testing.T) {
	m := message{Summary: "5000 clusters", Count: 5000}
	for i := range m.Count {
		m.Clusters = append(m.Clusters, fmt.Sprintf("%063d", i))
	}
	for range 6 {
		m.Details = append(m.Details, strings.Repeat("&", 100_000))
	}
	if size := len(rendered(t, formatWebhook, m)); size > 20_000 {
		t.Errorf("the webhook has %d bytes", size)
	}
	var payload slackPayload
	expect.NoError(t, json.Unmarshal(rendered(t, formatSlack, m), &payload))
	expect.Contains(t, payload.Blocks[1].Text.Text, "and 4980 others")
	for _, block := range payload.Blocks {
		if length := utf8.RuneCountInString(block.Text.Text); length > 3000 {
			t.Errorf("a section has %d characters", length)
		}
	}
}

func TestThousandsOfAbsencesMakeAFewMessages(t *testing.T) {
	const clusters = 5000
	for spread, most := range map[time.Duration]int{0: 1, 5 * time.Second: 1, 5 * time.Minute: 4, 15 * time.Minute: 5} {
		var all []presence
		for i := range clusters {
			all = append(all, presence{name: fmt.Sprint(i), absentAt: start.Add(spread * time.Duration(i) / clusters)})
		}
		told := &storev1.NotifiedAbsences{}
		messages, named := 0, 0
		for now := start; named < clusters; {
			next := batchingFor(defaultOfflineAfter).compareAbsences(told, all, now, func(names []string, _ bool) bool {
				messages++
				named += len(names)
				return true
			})
			now = latest(next, now.Add(maxGather))
		}
		if messages > most || named != clusters {
			t.Errorf("over %s, %d messages name %d clusters; want at most %d messages", spread, messages, named, most)
		}
	}
}

func TestACooldownStartsShortAgainAfterAQuietTime(t *testing.T) {
	b := batchingFor(defaultOfflineAfter)
	last := b.nextCooldown(b.nextCooldown(nil, start), start.Add(time.Minute))
	expect.Equal(t, "the second", last.GetLength().AsDuration(), 2*time.Minute)
	expect.Equal(t, "one after a quiet time", b.nextCooldown(last, start.Add(5*time.Minute)).GetLength().AsDuration(), time.Minute)
}
