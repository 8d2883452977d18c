package web

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/internal/text/display"
)

const (
	// pageNodes and pageObjects are how many are on a page.
	pageNodes, pageObjects = 100, 500
	// objectsTimeout is how long a page waits for an agent.
	objectsTimeout = 5 * time.Second
)

type clusterView struct {
	address
	*towlinev1.Cluster
	Admin      bool
	Summary    *clusterSummary
	Deliveries []*towlinev1.Delivery
	Images     imageTable
	Freezes    freezeList
	Nodes      []*towlinev1.Node
	Pager      pager
	Events     []*towlinev1.Event
}

func (d *Dashboard) clusterPage(ctx context.Context, req request) (*page, error) {
	name := req.PathValue("cluster")
	cluster, err := d.clusters.GetCluster(ctx, &towlinev1.GetClusterRequest{Name: name})
	if err != nil {
		return nil, err
	}
	deliveries, err := seq.Collect(d.deliveries(ctx, &towlinev1.ListDeliveriesRequest{Cluster: name}), 0)
	if err != nil {
		return nil, err
	}
	nodes, err := d.clusters.ListNodes(ctx, &towlinev1.ListNodesRequest{Cluster: name, PageSize: pageNodes, PageToken: req.get("page")})
	if err != nil {
		return nil, err
	}
	events, err := d.events.ListEvents(ctx, &towlinev1.ListEventsRequest{Cluster: name, PageSize: recentEvents})
	if err != nil {
		return nil, err
	}
	images, err := d.imagesOn(ctx, name)
	if err != nil {
		return nil, err
	}
	freezes, err := d.listFreezes(ctx, req, &towlinev1.ListFreezesRequest{Cluster: name, PageSize: maxFreezesBeside})
	if err != nil {
		return nil, err
	}
	freezes.Zone = display.Zone(cluster)
	slices.SortStableFunc(deliveries, func(a, b *towlinev1.Delivery) int { return cmp.Compare(rankOf(a), rankOf(b)) })
	at := address{req.URL}
	return &page{
		Title: name, Section: "fleet", layout: "cluster",
		parts: []string{"head", "freezes", "conditions", "facts", "deliveries", "images", "nodes", "events"},
		data: clusterView{
			address:    at,
			Cluster:    cluster,
			Admin:      protocol.HasRole(req.user, towlinev1.Role_ROLE_ADMIN),
			Summary:    summaryOf(cluster),
			Deliveries: deliveries,
			Images:     images,
			Freezes:    freezes,
			Nodes:      nodes.GetNodes(),
			Pager:      at.pager(nodes.GetNextPageToken()),
			Events:     events.GetEvents(),
		},
	}, nil
}

// rankOf puts the deliveries that need attention first.
func rankOf(d *towlinev1.Delivery) int {
	if d.GetOverdue() {
		return 0
	}
	if at := slices.Index(unsettledStates, d.GetState()); at >= 0 {
		return at
	}
	return len(unsettledStates)
}

// pager returns the links of a list that can be walked only forwards. Its way back is to the start.
func (a address) pager(nextToken string) (p pager) {
	if a.Get("page") != "" {
		p.Previous = a.With()
	}
	if nextToken != "" {
		p.Next = a.With("page", nextToken)
	}
	return p
}

type objectsView struct {
	*towlinev1.Delivery
	List  []*towlinev1.ObjectStatus
	Pager pager
	// Unheard is why the list has only the problems that the hub has stored.
	Unheard string
}

func (d *Dashboard) objectsPage(ctx context.Context, req request) (*page, error) {
	cluster, distribution := req.PathValue("cluster"), req.PathValue("distribution")
	found, err := seq.Collect(d.deliveries(ctx, &towlinev1.ListDeliveriesRequest{Cluster: cluster, Distribution: distribution}), 1)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, rpcerr.NotFound("the cluster %.64q has no distribution %.64q", cluster, distribution)
	}
	ctx, cancel := context.WithTimeout(ctx, objectsTimeout)
	defer cancel()
	resp, err := d.distributions.ListObjects(ctx, &towlinev1.ListObjectsRequest{
		Cluster: cluster, Distribution: distribution, PageSize: pageObjects, PageToken: req.get("page"),
	})
	view := objectsView{Delivery: found[0], List: resp.GetObjects(), Pager: address{req.URL}.pager(resp.GetNextPageToken())}
	switch {
	case rpcerr.Reason(err) == towlinev1.ErrorReason_ERROR_REASON_CLUSTER_OFFLINE:
		view.List = found[0].GetProblems()
		view.Unheard = "The cluster is offline"
	case status.Code(err) == codes.DeadlineExceeded:
		view.List = found[0].GetProblems()
		view.Unheard = "The agent has not answered"
	case err != nil:
		return nil, err
	}
	return &page{
		Title: distribution + " on " + cluster, Section: "fleet", layout: "objects",
		parts: []string{"head", "list"},
		data:  view,
	}, nil
}
