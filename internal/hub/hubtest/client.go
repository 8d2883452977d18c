package hubtest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/seq"
)

// Client calls the hub as one user. It has every method of the API, and helpers for the common calls.
type Client struct {
	towlinev1.AccessServiceClient
	towlinev1.ClusterServiceClient
	towlinev1.DistributionServiceClient
	towlinev1.EventServiceClient
	towlinev1.HubServiceClient
	towlinev1.QueryServiceClient
	towlinev1.RolloutServiceClient
	towlinev1.SyncServiceClient
	towlinev1.FreezeServiceClient
	towlinev1.NotifierServiceClient
	towlinev1.ImageServiceClient
	// Conn sends Token with every call.
	Conn  *grpc.ClientConn
	Token string

	t   *testing.T
	hub *Hub
}

// As returns a client that sends a token, or none if that is empty.
func (h *Hub) As(token string) *Client {
	h.t.Helper()
	conn := h.DialGRPC(h.TLSConfig(), grpc.WithPerRPCCredentials(bearer(token)))
	client := &Client{
		AccessServiceClient:       towlinev1.NewAccessServiceClient(conn),
		ClusterServiceClient:      towlinev1.NewClusterServiceClient(conn),
		DistributionServiceClient: towlinev1.NewDistributionServiceClient(conn),
		EventServiceClient:        towlinev1.NewEventServiceClient(conn),
		HubServiceClient:          towlinev1.NewHubServiceClient(conn),
		QueryServiceClient:        towlinev1.NewQueryServiceClient(conn),
		RolloutServiceClient:      towlinev1.NewRolloutServiceClient(conn),
		SyncServiceClient:         towlinev1.NewSyncServiceClient(conn),
		FreezeServiceClient:       towlinev1.NewFreezeServiceClient(conn),
		NotifierServiceClient:     towlinev1.NewNotifierServiceClient(conn),
		ImageServiceClient:        towlinev1.NewImageServiceClient(conn),
		Conn:                      conn,
		Token:                     token,
		t:                         h.t,
		hub:                       h,
	}
	h.clients = append(h.clients, client)
	return client
}

// NewUser creates a user, and returns their client.
func (h *Hub) NewUser(user *towlinev1.User) *Client {
	h.t.Helper()
	created, err := h.CreateUser(h.t.Context(), &towlinev1.CreateUserRequest{User: user})
	Check(h.t, err)
	return h.As(created.GetToken())
}

type bearer string

func (bearer) RequireTransportSecurity() bool { return true }

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if b == "" {
		return nil, nil
	}
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

// Distribution returns a request that puts one ConfigMap on every cluster. [Agent.Content] reads its content back.
func Distribution(name, content string) *towlinev1.ApplyDistributionRequest {
	const configMap = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q}, "data": {"content": %q}}`
	return &towlinev1.ApplyDistributionRequest{
		Name:      name,
		Spec:      &towlinev1.DistributionSpec{Targets: &towlinev1.Targets{AllClusters: true}},
		Manifests: Manifests(fmt.Sprintf(configMap, name, content)),
	}
}

// Manifests returns one file of YAML or JSON.
func Manifests(text string) *towlinev1.Manifests {
	file := &towlinev1.ManifestFile{Name: "objects.yaml", Content: &towlinev1.ManifestFile_Text{Text: text}}
	return &towlinev1.Manifests{Files: []*towlinev1.ManifestFile{file}}
}

// Labels returns the labels that are written as KEY=VALUE.
func Labels(pairs ...string) map[string]string {
	labels := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		labels[key] = value
	}
	return labels
}

// Apply applies a distribution.
func (c *Client) Apply(req *towlinev1.ApplyDistributionRequest) *towlinev1.ApplyDistributionResponse {
	c.t.Helper()
	resp, err := c.ApplyDistribution(c.t.Context(), req)
	Check(c.t, err)
	c.hub.Settle()
	return resp
}

// Delete deletes a distribution.
func (c *Client) Delete(distribution string) {
	c.t.Helper()
	_, err := c.DeleteDistribution(c.t.Context(), &towlinev1.DeleteDistributionRequest{Name: distribution})
	Check(c.t, err)
	c.hub.Settle()
}

// Change changes a cluster, even if that takes distributions off it.
func (c *Client) Change(cluster string, change *towlinev1.ClusterChange) {
	c.t.Helper()
	_, err := c.UpdateCluster(c.t.Context(), &towlinev1.UpdateClusterRequest{Name: cluster, Change: change, MaxRemovals: 1})
	Check(c.t, err)
	c.hub.Settle()
}

// Label sets labels of a cluster, each written as KEY=VALUE.
func (c *Client) Label(cluster string, labels ...string) {
	c.t.Helper()
	c.Change(cluster, &towlinev1.ClusterChange{SetLabels: Labels(labels...)})
}

// JoinToken creates a join token, and returns its secret.
func (c *Client) JoinToken(token *towlinev1.JoinToken) string {
	c.t.Helper()
	created, err := c.CreateJoinToken(c.t.Context(), &towlinev1.CreateJoinTokenRequest{JoinToken: token})
	Check(c.t, err)
	return created.GetToken()
}

// Cluster returns a cluster, or nil if there is none of that name.
func (c *Client) Cluster(name string) *towlinev1.Cluster {
	c.t.Helper()
	cluster, err := c.GetCluster(c.t.Context(), &towlinev1.GetClusterRequest{Name: name})
	c.checkUnlessNotFound(err)
	return cluster
}

// Condition returns a cluster's condition of a type, or nil.
func (c *Client) Condition(cluster, conditionType string) *towlinev1.Condition {
	c.t.Helper()
	for _, condition := range c.Cluster(cluster).GetStatus().GetConditions() {
		if condition.GetType() == conditionType {
			return condition
		}
	}
	return nil
}

// Distribution returns a distribution, or nil if there is none of that name.
func (c *Client) Distribution(name string) *towlinev1.Distribution {
	c.t.Helper()
	distribution, err := c.GetDistribution(c.t.Context(), &towlinev1.GetDistributionRequest{Name: name})
	c.checkUnlessNotFound(err)
	return distribution
}

// Rollout returns a distribution's rollout, or nil if there is no such distribution.
func (c *Client) Rollout(distribution string) *towlinev1.Rollout {
	c.t.Helper()
	rollout, err := c.GetRollout(c.t.Context(), &towlinev1.GetRolloutRequest{Distribution: distribution})
	c.checkUnlessNotFound(err)
	return rollout
}

func (c *Client) checkUnlessNotFound(err error) {
	c.t.Helper()
	if status.Code(err) != codes.NotFound {
		Check(c.t, err)
	}
}

// Deliveries returns the deliveries of a distribution on a cluster. An empty name matches all.
func (c *Client) Deliveries(distribution, cluster string) []*towlinev1.Delivery {
	c.t.Helper()
	req := &towlinev1.ListDeliveriesRequest{Distribution: distribution, Cluster: cluster}
	pages := seq.Pages(c.t.Context(), c.ListDeliveries, req, (*towlinev1.ListDeliveriesResponse).GetDeliveries)
	deliveries, err := seq.Collect(pages, 0)
	c.checkUnlessNotFound(err)
	return deliveries
}

// Delivery returns one delivery, or nil.
func (c *Client) Delivery(distribution, cluster string) *towlinev1.Delivery {
	c.t.Helper()
	deliveries := c.Deliveries(distribution, cluster)
	if len(deliveries) == 0 {
		return nil
	}
	return deliveries[0]
}

// Events returns the events with a reason, oldest first. An empty reason matches all.
func (c *Client) Events(reason string) []*towlinev1.Event {
	c.t.Helper()
	req := &towlinev1.ListEventsRequest{PageSize: 1000}
	events, err := seq.Collect(seq.Pages(c.t.Context(), c.ListEvents, req, (*towlinev1.ListEventsResponse).GetEvents), 0)
	Check(c.t, err)
	slices.Reverse(events)
	return slices.DeleteFunc(events, func(event *towlinev1.Event) bool { return reason != "" && event.GetReason() != reason })
}
