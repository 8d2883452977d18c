package notify_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

const slack = "{format: NOTIFIER_FORMAT_SLACK}"

var (
	ok          = answer{code: http.StatusOK}
	unavailable = answer{code: http.StatusServiceUnavailable}
)

// checkSignature follows the specification, and not the library that signs.
func checkSignature(t *testing.T, secret string, request received) {
	t.Helper()
	encoded, hasPrefix := strings.CutPrefix(secret, "whsec_")
	hubtest.Equal(t, hasPrefix, true)
	key, err := base64.StdEncoding.DecodeString(encoded)
	hubtest.Check(t, err)
	id, timestamp := request.header.Get("Webhook-Id"), request.header.Get("Webhook-Timestamp")
	hubtest.Equal(t, timestamp, strconv.FormatInt(request.time.Unix(), 10))
	hubtest.Lacks(t, id, ".")
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(id + "." + timestamp + "." + request.body))
	hubtest.Equal(t, request.header.Get("Webhook-Signature"), "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
}

func TestMessagesOutlastACrashAndKeepTheirOrderAndID(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		r.answers(unavailable)
		broken(h, "a")
		for _, name := range []string{"third", "second", "first"} {
			release(t, h, name, "1", "")
			h.Advance(soon)
		}
		hubtest.Equal(t, r.state(), "failing")
		hubtest.Equal(t, r.status().GetError(), "the receiver answered 503 Service Unavailable")
		hubtest.Equal(t, r.status().GetQueued(), 3)
		hubtest.Equal(t, h.Metric(`towline_notifier_failing{notifier="ops"}`), 1)

		h.Crash()
		r.answers(ok)
		h.Start()
		news := r.getsSoon("release.failed", "release.failed", "release.failed")
		hubtest.EqualList(t, hubtest.Map(news, func(p payload) string { return p.Data.Distribution }), "third", "second", "first")
		bodyByID := map[string]string{}
		for _, request := range r.all() {
			checkSignature(t, r.secret, request)
			id := request.header.Get("Webhook-Id")
			if earlier, isRepeated := bodyByID[id]; isRepeated {
				hubtest.Equal(t, request.body, earlier)
			}
			bodyByID[id] = request.body
		}
		hubtest.Equal(t, len(bodyByID), 3)
		hubtest.Equal(t, r.state(), "working")
		hubtest.Equal(t, len(h.Events("NotifierFailing")), 1)
		hubtest.Equal(t, len(h.Events("NotifierRecovered")), 1)
	})
}

func TestASlowReceiverHoldsUpNoOtherAndCanBeDeleted(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		slow, quick := listen(t, h, "a-slow", "{}"), listen(t, h, "quick", "{}")
		slow.answers(answer{hangs: true})
		broken(h, "a")
		release(t, h, "shop", "1", "")
		quick.getsSoon("release.failed")
		h.Advance(15 * time.Second)
		hubtest.Equal(t, slow.status().GetError(), "there was no answer within 15s")

		_, err := h.DeleteNotifier(t.Context(), &towlinev1.DeleteNotifierRequest{Name: "a-slow"})
		hubtest.Check(t, err)
		again := listen(t, h, "a-slow", "{}")
		h.Advance(time.Hour)
		hubtest.Equal(t, len(again.all()), 0)
		hubtest.Equal(t, again.state(), "untried")
	})
}

func TestIdleCommitsNothingEvenWithADeadReceiver(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		listen(t, h, "ops", "{}")
		dead := listen(t, h, "dead", "{}")
		dead.answers(unavailable)
		broken(h, "a")
		h.Join("b").Disconnect()
		release(t, h, "shop", "1", "")
		h.Advance(10 * time.Minute)
		commits, tries := h.Metric(committed), len(dead.all())
		h.Advance(45 * time.Minute) // The hourly sweep commits.
		hubtest.Equal(t, h.Metric(committed), commits)
		if more := len(dead.all()) - tries; more < 9 || more > 12 {
			t.Errorf("there were %d more tries, want one about every five minutes", more)
		}
	})
}

func TestAHealthyReleaseCostsNoCommitForNotifiers(t *testing.T) {
	var commits []float64
	for _, notifiers := range []int{0, 10} {
		run(t, func(t *testing.T, h *hubtest.Hub) {
			for i := range notifiers {
				listen(t, h, fmt.Sprint("n", i), "{}")
			}
			h.Join("a")
			before := h.Metric(committed)
			release(t, h, "shop", "1", "")
			h.Advance(time.Minute)
			commits = append(commits, h.Metric(committed)-before)
		})
	}
	hubtest.Equal(t, commits[1], commits[0])
}

func TestRetryAfterIsKeptAlsoAcrossARestartAndByTests(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		r.answers(answer{code: http.StatusTooManyRequests, retryAfter: "600"})
		broken(h, "a")
		release(t, h, "shop", "1", "")
		h.Advance(soon)
		r.answers(ok)
		h.Restart()
		_, err := h.TestNotifier(t.Context(), &towlinev1.TestNotifierRequest{Name: "ops"})
		hubtest.Refused(t, err, codes.FailedPrecondition, "asked for no message before 2000-01-01T00:10")
		h.Advance(time.Hour)
		hubtest.Equal(t, len(r.all()), 2)
		hubtest.Equal(t, r.all()[1].time.Sub(r.all()[0].time), 10*time.Minute)
	})
}

func TestAFullQueueTakesNoMoreAndThenCatchesUp(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		r.answers(unavailable)
		agent := h.Join("a")
		const gates = 103
		for i := range gates {
			release(t, h, fmt.Sprint("d", i), "1", "{waves: [{manual: true}]}")
		}
		h.Advance(soon)
		agent.Disconnect()
		h.Advance(10 * time.Minute)
		agent.Connect()
		hubtest.Equal(t, r.status().GetQueued(), 100)

		r.answers(ok)
		h.Advance(10 * time.Minute)
		r.gets(strings.Fields(strings.Repeat("gate.waiting ", gates) + "cluster.offline cluster.online")...)
	})
}

func TestAFullQueueLosesNoFailureToALaterOneOnOtherClusters(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "north", "{clusterSelector: region=north}")
		r.answers(unavailable)
		mine, theirs := h.Join("oslo", "region=north"), h.Join("rome", "region=south")
		for i := range 100 {
			release(t, h, fmt.Sprint("d", i), "1", "{waves: [{manual: true}]}")
		}
		h.Advance(soon)
		release(t, h, "shop", "1", "")
		mine.Report("shop", hubtest.Failed, "Broken")
		release(t, h, "shop", "2", "")
		theirs.Report("shop", hubtest.Failed, "Broken")
		release(t, h, "shop", "3", "")
		h.Advance(soon)

		r.answers(ok)
		h.Advance(10 * time.Minute)
		r.gets(strings.Fields(strings.Repeat("gate.waiting ", 100) + "release.failed release.recovered")...)
	})
}

func TestAReceiverThatIsGoneGetsNothingUntilATestSucceeds(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		webhook, channel := listen(t, h, "webhook", "{}"), listen(t, h, "channel", slack)
		webhook.answers(answer{code: http.StatusGone})
		channel.answers(answer{code: http.StatusNotFound, body: "no_service"})
		broken(h, "a")
		release(t, h, "shop", "1", "")
		h.Advance(time.Hour)
		for _, r := range []*receiver{webhook, channel} {
			hubtest.Equal(t, r.state(), "disabled")
			hubtest.Equal(t, len(r.all()), 1)
		}
		hubtest.Equal(t, channel.test().GetError(), "the receiver answered 404 Not Found, with no_service")

		webhook.answers(ok)
		hubtest.Equal(t, webhook.test().GetDelivered(), true)
		webhook.getsSoon("notifier.test", "release.failed")
	})
}

func TestAMessageThatIsRefusedDoesNotKeepBackTheRestForGood(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		webhook, channel := listen(t, h, "webhook", "{}"), listen(t, h, "channel", slack)
		webhook.answers(answer{code: http.StatusBadRequest})
		channel.answers(answer{code: http.StatusBadRequest, body: "invalid_payload"})
		broken(h, "a")
		release(t, h, "shop", "1", "")
		h.Advance(30 * time.Minute)
		hubtest.Equal(t, webhook.status().GetQueued(), 1)
		h.Advance(time.Hour)
		for r, tries := range map[*receiver]int{webhook: 20, channel: 1} {
			hubtest.Equal(t, len(r.all()), tries)
			hubtest.Equal(t, r.status().GetQueued(), 0)
			hubtest.Equal(t, r.status().GetDropped(), 1)
			hubtest.Equal(t, r.state(), "failing")
		}
	})
}

func TestSlackGetsAtMostOneMessageASecond(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "channel", slack)
		twin := creation(t, "channel", slack)
		twin.Notifier.Name = "twin"
		_, err := h.CreateNotifier(t.Context(), twin)
		hubtest.Check(t, err)
		broken(h, "a")
		for i := range 3 {
			release(t, h, fmt.Sprint("d", i), "1", "")
		}
		r.test()
		h.Advance(time.Minute)
		all := r.all()
		hubtest.Equal(t, len(all), 7)
		for i, request := range all[1:] {
			if gap := request.time.Sub(all[i].time); gap < time.Second {
				t.Errorf("a message came %s after the one before", gap)
			}
			hubtest.Equal(t, request.header.Get("Webhook-Signature"), "")
		}
	})
}

func TestARestoreSendsNoOldNews(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		r.answers(unavailable)
		agent := broken(h, "a")
		reportSync(t, h)
		release(t, h, "shop", "1", "")
		release(t, h, "till", "1", "{waves: [{manual: true}]}")
		h.Advance(soon)
		hubtest.Equal(t, r.status().GetQueued(), 2)
		backup := h.Backup()
		h.Stop()
		h.Advance(hubtest.Day)

		r.answers(ok)
		_, err := h.TryRestore(backup)
		hubtest.Check(t, err)
		h.Start()
		h.Advance(time.Minute)
		agent.Connect()
		reportSync(t, h)
		h.Advance(6 * time.Minute)
		r.gets()

		release(t, h, "menu", "1", "")
		r.getsSoon("release.failed")
	})
}
