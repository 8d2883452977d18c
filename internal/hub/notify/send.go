package notify

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strconv"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"google.golang.org/protobuf/proto"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/version"
)

const (
	// requestTimeout is the shortest that Standard Webhooks recommends.
	requestTimeout = 15 * time.Second
	// maxSlackError has room for any of Slack's errors.
	maxSlackError = 64
)

// send tries once to deliver a message. It returns an error only if the database fails, or ctx ends.
func (s *Service) send(ctx context.Context, notifier *towlinev1.Notifier, notification store.Notification) (result, error) {
	sealed, err := s.db.Store.SealedReceiver(ctx, notifier.GetName())
	if err != nil {
		return result{}, err
	}
	receiver, ok := s.openReceiver(notifier.GetName(), sealed)
	if !ok {
		return result{verdict: failed, problem: "the hub cannot decrypt the address; delete the notifier and create it again"}, nil
	}
	if notifier.GetFormat() == formatSlack {
		s.slackRate.wait(ctx, receiver.GetUrl())
	}
	outcome := s.post(ctx, notifier.GetFormat(), receiver, notification)
	if outcome.delivered() {
		s.attempts.WithLabelValues("delivered").Inc()
		return outcome, nil
	}
	if ctx.Err() != nil { // That is no fault of the receiver's.
		return result{}, ctx.Err()
	}
	s.attempts.WithLabelValues("failed").Inc()
	return outcome, nil
}

func (s *Service) openReceiver(notifier string, sealed []byte) (_ *storev1.Receiver, ok bool) {
	data, err := s.vault.Open(sealedName(notifier), sealed)
	receiver := &storev1.Receiver{}
	return receiver, err == nil && proto.Unmarshal(data, receiver) == nil
}

// post uses the transport without an http.Client, so no redirect is followed, and no error is given the address.
func (s *Service) post(ctx context.Context, format towlinev1.NotifierFormat, to *storev1.Receiver, notification store.Notification) result {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req, err := newRequest(ctx, to, notification)
	if err != nil {
		return resultOfError(err)
	}
	resp, err := s.transport.RoundTrip(req)
	if err != nil {
		return resultOfError(err)
	}
	defer func() { _ = resp.Body.Close() }()
	var slackError []byte
	if format == formatSlack && resp.StatusCode >= http.StatusBadRequest {
		slackError, _ = io.ReadAll(io.LimitReader(resp.Body, maxSlackError)) // Without it, the status decides.
	}
	return resultOfAnswer(resp.StatusCode, string(slackError), resp.Header, time.Now())
}

func newRequest(ctx context.Context, to *storev1.Receiver, notification store.Notification) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, to.GetUrl(), bytes.NewReader(notification.Body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "towline-hub/"+version.String())
	if user := req.URL.User; user != nil {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
	}
	if to.GetSigningSecret() == "" {
		return req, nil
	}
	return req, sign(req.Header, to.GetSigningSecret(), notification, time.Now())
}

// sign adds the headers of Standard Webhooks. Their time is that of this try, and not of the news.
func sign(header http.Header, secret string, notification store.Notification, now time.Time) error {
	signer, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return err
	}
	signature, err := signer.Sign(notification.ID, now, notification.Body)
	if err != nil {
		return err
	}
	header.Set(standardwebhooks.HeaderWebhookID, notification.ID)
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return nil
}
