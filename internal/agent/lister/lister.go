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
	// pageSize bounds the API server's work for one request. The agent keeps one object in memory at a time.
	pageSize    = 500
	acceptJSON  = "application/json"
	acceptTable = "application/json;as=Table;v=v1;g=meta.k8s.io," + acceptJSON
)

// Get makes one request of the API, as the user who asks.
type Get func(ctx context.Context, target *url.URL, accept string) (*http.Response, error)

// Answer writes the whole answer to a query, with any failure in its end.
func Answer(ctx context.Context, get Get, q *query.Query, out *query.Writer) error {
	if err := list(ctx, get, q, out); err != nil {
		return out.End(&towlinev1.QueryEnd{Outcome: outcomeOf(err), Message: text.Clip(err.Error(), protocol.MaxMessage)})
	}
	return out.End(&towlinev1.QueryEnd{Outcome: towlinev1.QueryOutcome_QUERY_OUTCOME_ANSWERED})
}

func outcomeOf(err error) towlinev1.QueryOutcome {
	if refusal, ok := errors.AsType[*kubeproxy.Error](err); ok && refusal.Code == http.StatusForbidden {
		return towlinev1.QueryOutcome_QUERY_OUTCOME_FORBIDDEN
	}
	if errors.Is(err, errUnknownResource) {
		return towlinev1.QueryOutcome_QUERY_OUTCOME_UNKNOWN_RESOURCE
	}
	return towlinev1.QueryOutcome_QUERY_OUTCOME_FAILED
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
	path += "/" + r.Name

	accept, parameters := requestFor(q)
	p := &page{query: q, resource: r, out: out}
	for {
		// After an error, the rows that were read before it go out with the answer's end.
		if err := get.read(ctx, &url.URL{Path: path, RawQuery: parameters.Encode()}, accept, p.read); err != nil {
			return err
		}
		if err := out.Flush(); err != nil {
			return err
		}
		if p.next == "" {
			return nil
		}
		parameters.Set("continue", p.next)
	}
}

// requestFor returns the Accept header and the parameters of a query's first page.
func requestFor(q *query.Query) (accept string, parameters url.Values) {
	parameters = url.Values{
		"limit":         {strconv.Itoa(pageSize)},
		"labelSelector": {q.GetLabelSelector()},
		"fieldSelector": {q.GetFieldSelector()},
	}
	if !q.Tabular() {
		return acceptJSON, parameters
	}
	if len(q.GetFilters()) > 0 {
		parameters.Set("includeObject", string(metav1.IncludeObject))
	}
	return acceptTable, parameters
}

// document reads a whole JSON document.
func (get Get) document(ctx context.Context, path string, into any) error {
	return get.read(ctx, &url.URL{Path: path}, acceptJSON, func(d *json.Decoder) error { return d.Decode(into) })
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
