package notify

import (
	"crypto/rand"
	"encoding/base64"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

const (
	formatWebhook = towlinev1.NotifierFormat_NOTIFIER_FORMAT_WEBHOOK
	formatSlack   = towlinev1.NotifierFormat_NOTIFIER_FORMAT_SLACK

	reasonReleaseFailed  = towlinev1.NotifierReason_NOTIFIER_REASON_RELEASE_FAILED
	reasonGateWaiting    = towlinev1.NotifierReason_NOTIFIER_REASON_GATE_WAITING
	reasonClusterOffline = towlinev1.NotifierReason_NOTIFIER_REASON_CLUSTER_OFFLINE
	reasonSyncStale      = towlinev1.NotifierReason_NOTIFIER_REASON_SYNC_STALE

	defaultOfflineAfter              = 5 * time.Minute
	minOfflineAfter, maxOfflineAfter = time.Second, 30 * 24 * time.Hour

	// Standard Webhooks specifies a secret's prefix, and the bounds of its key.
	secretPrefix           = "whsec_"
	minKey, newKey, maxKey = 24, 32, 64
)

var allReasons = []towlinev1.NotifierReason{reasonReleaseFailed, reasonGateWaiting, reasonClusterOffline, reasonSyncStale}

// checkNotifier returns the notifier that a request asks for, with its defaults.
func checkNotifier(req *towlinev1.CreateNotifierRequest) (*towlinev1.Notifier, error) {
	asked := req.GetNotifier()
	if err := request.CheckName("notifier.name", "notifier", asked.GetName()); err != nil {
		return nil, err
	}
	address, err := parseURL(req.GetUrl())
	if err != nil {
		return nil, rpcerr.Invalid("url", "%v", err)
	}
	if _, err := plan.ParseSelector(asked.GetClusterSelector()); err != nil {
		return nil, rpcerr.Invalid("notifier.cluster_selector", "%v", err)
	}
	notifier := &towlinev1.Notifier{Name: asked.GetName(), ClusterSelector: strings.TrimSpace(asked.GetClusterSelector())}
	if notifier.Format, err = checkFormat(asked.GetFormat(), address); err != nil {
		return nil, err
	}
	if notifier.Reasons, err = checkReasons(asked.GetReasons()); err != nil {
		return nil, err
	}
	if notifier.OfflineAfter, err = checkOfflineAfter(asked.GetOfflineAfter()); err != nil {
		return nil, err
	}
	return notifier, checkSecret(req.GetSigningSecret(), notifier.GetFormat())
}

func checkFormat(format towlinev1.NotifierFormat, address *url.URL) (towlinev1.NotifierFormat, error) {
	switch {
	case format == 0 && isSlack(address):
		return formatSlack, nil
	case format == 0:
		return formatWebhook, nil
	case format == formatWebhook && isSlack(address):
		return 0, rpcerr.Invalid("notifier.format", "the address is Slack's, which takes only the format slack")
	case format != formatWebhook && format != formatSlack:
		return 0, rpcerr.Invalid("notifier.format", "the format must be webhook or slack")
	}
	return format, nil
}

func checkReasons(reasons []towlinev1.NotifierReason) ([]towlinev1.NotifierReason, error) {
	if len(reasons) == 0 {
		return slices.Clone(allReasons), nil
	}
	for _, reason := range reasons {
		if !slices.Contains(allReasons, reason) {
			return nil, rpcerr.Invalid("notifier.reasons", "each reason must be ReleaseFailed, GateWaiting, ClusterOffline or SyncStale")
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(reasons))), nil
}

func checkOfflineAfter(asked *durationpb.Duration) (*durationpb.Duration, error) {
	if asked == nil {
		return durationpb.New(defaultOfflineAfter), nil
	}
	after := asked.AsDuration()
	if after < minOfflineAfter || after > maxOfflineAfter {
		return nil, rpcerr.Invalid("notifier.offline_after", "the time that a cluster may be offline must be from 1s to 30d, as in 15m")
	}
	return durationpb.New(after), nil
}

func checkSecret(secret string, format towlinev1.NotifierFormat) error {
	if secret == "" {
		return nil
	}
	if format == formatSlack {
		return rpcerr.Invalid("signing_secret", "messages to Slack are not signed, so a signing secret goes only with the format webhook")
	}
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, secretPrefix))
	if err != nil || len(key) < minKey || len(key) > maxKey {
		return rpcerr.Invalid("signing_secret", "the signing secret must be %s and the base64 of %d to %d bytes; "+
			"`echo whsec_$(openssl rand -base64 32)` makes one", secretPrefix, minKey, maxKey)
	}
	return nil
}

func newSecret() string {
	key := make([]byte, newKey)
	_, _ = rand.Read(key) // It cannot fail.
	return secretPrefix + base64.StdEncoding.EncodeToString(key)
}
