package web

import (
	"context"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

const (
	// recentEvents is how many are shown beside a cluster or a distribution.
	recentEvents = 15
	// maxFilteredPages bounds the search for one page of a filtered list. The next page searches on.
	maxFilteredPages, filteredPageSize = 50, 100
)

// listPage reads the page of a list that a token names, and returns the token of the next.
type listPage[T any] func(token string) (items []T, next string, err error)

// filterPages reads pages until keep has accepted a page's worth, and returns those with the token to go on from.
func filterPages[T any](token string, list listPage[T], keep func(T) bool) (kept []T, next string, _ error) {
	for range maxFilteredPages {
		items, next, err := list(token)
		if err != nil {
			return nil, "", err
		}
		for _, item := range items {
			if keep(item) {
				kept = append(kept, item)
			}
		}
		token = next
		if token == "" || len(kept) >= pageRows {
			break
		}
	}
	return kept, token, nil
}

type eventsView struct {
	address
	Events []*towlinev1.Event
	Pager  pager
}

func (d *Dashboard) eventsPage(ctx context.Context, req request) (*page, error) {
	list := func(token string) ([]*towlinev1.Event, string, error) {
		resp, err := d.events.ListEvents(ctx, &towlinev1.ListEventsRequest{
			Cluster: req.get("cluster"), Distribution: req.get("distribution"), PageSize: filteredPageSize, PageToken: token,
		})
		return resp.GetEvents(), resp.GetNextPageToken(), err
	}
	search := strings.ToLower(req.get("q"))
	onlyWarnings := req.get("severity") == "warning"
	matches := func(e *towlinev1.Event) bool {
		if onlyWarnings && e.GetSeverity() != towlinev1.Severity_SEVERITY_WARNING {
			return false
		}
		said := strings.Join([]string{e.GetReason(), e.GetMessage(), e.GetCluster(), e.GetDistribution(), e.GetUser()}, " ")
		return strings.Contains(strings.ToLower(said), search)
	}
	events, next, err := filterPages(req.get("page"), list, matches)
	if err != nil {
		return nil, err
	}
	at := address{req.URL}
	return &page{
		Title: "Events", Section: "events", layout: "events",
		parts: []string{"head", "filters", "list"},
		data:  eventsView{address: at, Events: events, Pager: at.pager(next)},
	}, nil
}
