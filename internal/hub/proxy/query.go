package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"time"

	"github.com/google/uuid"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/wire"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/query"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/transport/kubeproxy"
)

// queryPath is in no API, and is followed by the resource for the sake of the audit record.
const queryPath = "/towline/query/"

// maxUnread is how long a caller may leave a part unread, since its cluster answers only a few queries at a time.
const maxUnread = 5 * time.Minute

var errUnread = kubeproxy.Errorf(http.StatusRequestTimeout, "its answer was left unread for %s", maxUnread)

// Question is a query from a user.
type Question struct {
	*query.Query
	Bearer string
	Source netip.Addr
	// Timeout is how long a cluster may keep it waiting, in all.
	Timeout time.Duration
}

// Ask puts a question to one cluster, as a request through the tunnel like any other. It gives each part
// of the answer to send, and returns how the answer ended. The time in send does not count towards the timeout.
func (p *Proxy) Ask(
	ctx context.Context, cluster string, q Question, send func(context.Context, *towlinev1.QueryRows) error,
) *towlinev1.QueryEnd {
	ctx, cut := context.WithCancelCause(ctx)
	defer cut(nil)
	req := &request{
		arrived: p.Guard.Now(), source: q.Source, bearer: q.Bearer, auditID: uuid.NewString(), cut: cut,
		method: http.MethodGet, cluster: cluster, path: queryPath + q.GetResource(),
	}
	deadline := time.Now().Add(q.Timeout)
	timer := time.AfterFunc(q.Timeout, func() {
		cut(kubeproxy.Errorf(http.StatusGatewayTimeout, "no whole answer within %s", q.Timeout))
	})
	defer timer.Stop()
	var record sync.Once // With the first rows, or else with the end.
	end, err := p.ask(ctx, req, q.Query, func(rows *towlinev1.QueryRows) error {
		record.Do(func() { p.answered(req, http.StatusOK) })
		left := time.Until(deadline)
		timer.Stop()
		unread := time.AfterFunc(maxUnread, func() { cut(errUnread) })
		defer unread.Stop()
		err := send(ctx, rows)
		deadline = time.Now().Add(left)
		timer.Reset(left)
		return err
	})
	code := cmp.Or(outcomeCodes[end.GetOutcome()], http.StatusBadGateway)
	if err != nil {
		failure, _ := errors.AsType[*kubeproxy.Error](req.explain(ctx, err))
		code = failure.Code
		end = &towlinev1.QueryEnd{Outcome: outcomeOf(failure), Message: failure.Message}
	}
	if req.token.User != nil {
		record.Do(func() { p.answered(req, code) })
	}
	return &towlinev1.QueryEnd{
		Outcome: cmp.Or(end.GetOutcome(), towlinev1.QueryOutcome_QUERY_OUTCOME_FAILED),
		Message: text.Clip(end.GetMessage(), protocol.MaxMessage),
	}
}

// sendRows takes one part of a query's answer.
type sendRows func(*towlinev1.QueryRows) error

func (p *Proxy) ask(ctx context.Context, req *request, q *query.Query, send sendRows) (_ *towlinev1.QueryEnd, err error) {
	since := p.now()
	if req.token, err = p.identify(ctx, req.bearer); err != nil {
		return nil, err
	}
	encoded, err := q.Encode()
	if err != nil {
		return nil, err
	}
	unregister, err := p.register(ctx, req, since)
	if err != nil {
		return nil, err
	}
	defer unregister()
	// A whole fleet's connections would push those that kubectl uses out of the pool.
	out := &http.Request{Method: http.MethodGet, URL: &url.URL{}, Header: http.Header{query.Header: {encoded}}, Close: true}
	req.address(out)
	resp, err := p.transport.RoundTrip(out.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	switch {
	case resp.StatusCode == http.StatusBadRequest:
		return nil, kubeproxy.ReadError(resp)
	case resp.Header.Get("Content-Type") != query.ContentType:
		return nil, kubeproxy.Errorf(http.StatusNotImplemented, "its agent knows no queries; upgrade it")
	}
	return relayParts(resp.Body, send)
}

// relayParts sends the rows of an agent's answer, and returns its end.
func relayParts(answer io.Reader, send sendRows) (*towlinev1.QueryEnd, error) {
	for data, err := range query.Parts(answer) {
		if err != nil {
			return nil, err
		}
		var part towlinev1.QueryResponse
		if err := wire.Unmarshal(data, &part); err != nil {
			return nil, err
		}
		if part.GetEnd() != nil {
			return part.GetEnd(), nil
		}
		protocol.DiscardUnknown(&part)
		if len(part.GetRows().GetRows()) > 0 {
			if err := send(part.GetRows()); err != nil {
				return nil, err
			}
		}
	}
	return nil, io.ErrUnexpectedEOF
}

// outcomeCodes are what the audit record has for an agent's outcomes.
var outcomeCodes = map[towlinev1.QueryOutcome]int{
	towlinev1.QueryOutcome_QUERY_OUTCOME_ANSWERED:         http.StatusOK,
	towlinev1.QueryOutcome_QUERY_OUTCOME_FORBIDDEN:        http.StatusForbidden,
	towlinev1.QueryOutcome_QUERY_OUTCOME_UNKNOWN_RESOURCE: http.StatusNotFound,
}

func outcomeOf(failure *kubeproxy.Error) towlinev1.QueryOutcome {
	switch {
	case failure.Reason == towlinev1.ErrorReason_ERROR_REASON_CLUSTER_OFFLINE:
		return towlinev1.QueryOutcome_QUERY_OUTCOME_OFFLINE
	case failure.Reason == towlinev1.ErrorReason_ERROR_REASON_CLUSTER_IN_MAINTENANCE:
		return towlinev1.QueryOutcome_QUERY_OUTCOME_MAINTENANCE
	case failure.Code == http.StatusGatewayTimeout:
		return towlinev1.QueryOutcome_QUERY_OUTCOME_TIMED_OUT
	case failure.Code == http.StatusForbidden:
		return towlinev1.QueryOutcome_QUERY_OUTCOME_FORBIDDEN
	}
	return towlinev1.QueryOutcome_QUERY_OUTCOME_FAILED
}
