// Package lister answers a query from the cluster's API, so that only the answer crosses the link.
package lister

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/query"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/transport/kubeproxy"
)

const (
	// pageSize bounds the API server's work for one request. The agent holds one object at a time.
	pageSize    = 500
	acceptJSON  = "application/json"
	acceptTable = "application/json;as=Table;v=v1;g=meta.k8s.io," + acceptJSON
)

// Get makes one request of the API, as the user who asks.
type Get func(ctx context.Context, target *url.URL, accept string) (*http.Response, error)

// Answer writes the whole answer to a query, with any failure in its end.
func Answer(ctx context.Context, get Get, q *query.Query, out *query.Writer) error {
	end := &towlinev1.QueryEnd{Outcome: towlinev1.QueryOutcome_QUERY_OUTCOME_ANSWERED}
	if err := list(ctx, get, q, out); err != nil {
		end.Outcome, end.Message = towlinev1.QueryOutcome_QUERY_OUTCOME_FAILED, text.Clip(err.Error(), protocol.MaxMessage)
		if refusal, ok := errors.AsType[*kubeproxy.Error](err); ok && refusal.Code == http.StatusForbidden {
			end.Outcome = towlinev1.QueryOutcome_QUERY_OUTCOME_FORBIDDEN
		} else if errors.Is(err, errUnknownResource) {
			end.Outcome = towlinev1.QueryOutcome_QUERY_OUTCOME_UNKNOWN_RESOURCE
		}
	}
	return out.End(end)
}

func list(ctx context.Context, get Get, q *query.Query, out *query.Writer) error {
	r, err := resolve(ctx, get, q.GetResource())
	if err != nil {
		return err
	}
	path := r.prefix()
	if r.Namespaced && !q.GetAllNamespaces() {
		path += "/namespaces/" + cmp.Or(q.GetNamespace(), metav1.NamespaceDefault)
	}
	accept, parameters := acceptJSON, url.Values{"limit": {strconv.Itoa(pageSize)}, "labelSelector": {q.GetLabelSelector()}, "fieldSelector": {q.GetFieldSelector()}}
	if q.Tabular() {
		if accept = acceptTable; len(q.GetFilters()) > 0 {
			parameters.Set("includeObject", string(metav1.IncludeObject))
		}
	}
	for p := (&page{query: q, resource: r, out: out}); ; parameters.Set("continue", p.next) {
		err := get.read(ctx, &url.URL{Path: path + "/" + r.Name, RawQuery: parameters.Encode()}, accept, p.read)
		if err := cmp.Or(err, out.Flush()); err != nil || p.next == "" {
			return err
		}
	}
}

// read gives the body of a good answer to use, and returns any other as a [kubeproxy.Error].
func (get Get) read(ctx context.Context, target *url.URL, accept string, use func(*json.Decoder) error) error {
	resp, err := get(ctx, target, accept)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return kubeproxy.ReadError(resp)
	}
	body := json.NewDecoder(resp.Body)
	body.UseNumber()
	return use(body)
}
