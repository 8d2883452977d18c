package api

import (
	"cmp"
	"context"
	"slices"
	"time"

	grpcauth "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/auth"
	"github.com/towline-io/towline/internal/hub/proxy"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/protocol/query"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

const (
	defaultQueryTimeout, maxQueryTimeout = 15 * time.Second, 10 * time.Minute
	// Each cluster that is being asked takes a part and at most a window of the hub's memory.
	defaultQueryConcurrency, maxQueryConcurrency = 64, 256
	maxQueryNames                                = 10_000
)

type queryService struct {
	towlinev1.UnimplementedQueryServiceServer
	Config
}

func (s *queryService) Query(req *towlinev1.QueryRequest, stream towlinev1.QueryService_QueryServer) error {
	q, err := questionOf(stream.Context(), req)
	if err != nil {
		return err
	}
	clusters, err := s.targets(stream.Context(), req)
	if err != nil {
		return err
	}
	// Only this handler's return interrupts a send, and so lets the clusters go when the caller is cut off.
	parts, done := make(chan *towlinev1.QueryResponse), make(chan error, 1)
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	go func() {
		for part := range parts {
			if err := stream.Send(part); err != nil {
				done <- err
				return
			}
		}
		done <- nil
	}()
	go func() {
		defer close(parts)
		s.askAll(ctx, clusters, q, cmp.Or(int(req.GetConcurrency()), defaultQueryConcurrency), parts)
	}()
	select {
	case err := <-done:
		if ctx.Err() == nil {
			return err
		}
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (s *queryService) askAll(
	ctx context.Context, clusters []string, q proxy.Question, concurrency int, parts chan<- *towlinev1.QueryResponse,
) {
	send := func(ctx context.Context, part *towlinev1.QueryResponse) error {
		select {
		case parts <- part:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	var asking errgroup.Group
	asking.SetLimit(min(concurrency, s.Tunnels.Limits.PerUser, s.Tunnels.Limits.PerHub))
	for i := 0; i < len(clusters) && ctx.Err() == nil; i++ {
		name := clusters[i]
		asking.Go(func() error {
			end := s.Tunnels.Ask(ctx, name, q, func(ctx context.Context, rows *towlinev1.QueryRows) error {
				return send(ctx, &towlinev1.QueryResponse{Cluster: name, Part: &towlinev1.QueryResponse_Rows{Rows: rows}})
			})
			return send(ctx, &towlinev1.QueryResponse{Cluster: name, Part: &towlinev1.QueryResponse_End{End: end}})
		})
	}
	_ = asking.Wait() // It fails only with ctx.
}

func questionOf(ctx context.Context, req *towlinev1.QueryRequest) (q proxy.Question, err error) {
	q = proxy.Question{Timeout: cmp.Or(req.GetTimeout().AsDuration(), defaultQueryTimeout), Source: auth.Source(ctx)}
	switch {
	case q.Timeout < 0 || q.Timeout > maxQueryTimeout:
		return q, rpcerr.Invalid("timeout", "the timeout must be more than zero, and at most 10 minutes")
	case req.GetConcurrency() < 0 || req.GetConcurrency() > maxQueryConcurrency:
		return q, rpcerr.Invalid("concurrency", "the concurrency must be between 1 and %d", maxQueryConcurrency)
	}
	if q.Query, err = query.Compile(req.GetQuery()); err != nil {
		return q, err
	}
	q.Bearer, err = grpcauth.AuthFromMD(ctx, "bearer")
	return q, err
}

// targets returns the names of the clusters to ask, in order.
func (s *queryService) targets(ctx context.Context, req *towlinev1.QueryRequest) (names []string, _ error) {
	switch named := req.GetClusterNames(); {
	case len(named) > 0 && req.GetClusterSelector() != "":
		return nil, rpcerr.Invalid("cluster_names", "give clusters' names or a selector, not both")
	case len(named) > maxQueryNames:
		return nil, rpcerr.Invalid("cluster_names", "%d names are over the limit of %d; use a selector", len(named), maxQueryNames)
	case len(named) > 0:
		names = slices.Compact(slices.Sorted(slices.Values(named)))
		for _, name := range names {
			if _, err := visibleCluster(ctx, s.Store, name); err != nil {
				return nil, request.LookupError(err, "cluster", name)
			}
		}
		return names, nil
	}
	selector, err := selectorOf("cluster_selector", req.GetClusterSelector())
	if err != nil {
		return nil, err
	}
	within := scope(ctx)
	for cluster, err := range s.Store.ClusterSummaries(ctx) {
		if err != nil {
			return nil, err
		}
		if within.Has(cluster.Labels) && selector.Matches(labels.Set(cluster.Labels)) {
			names = append(names, cluster.Name)
		}
	}
	return names, nil
}
