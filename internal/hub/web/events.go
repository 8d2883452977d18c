package web

import (
	"context"
	"slices"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

const (
	// recentEvents is how many are shown beside a cluster or a distribution.
	recentEvents = 15
	// siftedPages bounds the search for one page of a filtered list. The next page searches on.
	siftedPages, siftedPageSize = 50, 100
)

// sift reads pages until keep has passed a page's worth, and returns those with the token to go on from.
func sift[T any](token string, list func(token string) ([]T, string, error), keep func(T) bool) (kept []T, next string, _ error) {
	for range siftedPages {
		items, next, err := list(token)
		if err != nil {
			return nil, "", err
		}
		kept, token = append(kept, slices.DeleteFunc(items, func(item T) bool { return !keep(item) })...), next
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

func (d *Dashboard) eventsPage(ctx context.Context, v visit) (*page, error) {
	search, warnings := strings.ToLower(v.get("q")), v.get("severity") == "warning"
	events, next, err := sift(v.get("page"), func(token string) ([]*towlinev1.Event, string, error) {
		resp, err := d.events.ListEvents(ctx, &towlinev1.ListEventsRequest{Cluster: v.get("cluster"), Distribution: v.get("distribution"), PageSize: siftedPageSize, PageToken: token})
		return resp.GetEvents(), resp.GetNextPageToken(), err
	}, func(e *towlinev1.Event) bool {
		said := strings.Join([]string{e.GetReason(), e.GetMessage(), e.GetCluster(), e.GetDistribution(), e.GetUser()}, " ")
		return (!warnings || e.GetSeverity() == towlinev1.Severity_SEVERITY_WARNING) && strings.Contains(strings.ToLower(said), search)
	})
	at := address{v.URL}
	return &page{Title: "Events", Section: "events", layout: "events", parts: []string{"head", "filters", "list"}, data: eventsView{at, events, at.pager(next)}}, err
}
