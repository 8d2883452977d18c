package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/pkg/client"
)

// connect uses the configuration that $TOWLINE_CONFIG names.
func connect() *client.Client {
	config, err := client.LoadConfig("")
	if err != nil {
		log.Fatal(err)
	}
	hub, err := client.New(config)
	if err != nil {
		log.Fatal(err)
	}
	return hub
}

var namespaces = schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}

func ExampleClient_ListClusters() {
	hub := connect()
	defer func() { _ = hub.Close() }()
	for cluster, err := range hub.ListClusters(context.Background(), &towlinev1.ListClustersRequest{LabelSelector: "env=prod"}) {
		if err != nil {
			panic(err)
		}
		fmt.Println(cluster.GetName())
	}
	// Output:
	// bergen
	// oslo
}

func ExampleClient_WatchClusters() {
	hub := connect()
	defer func() { _ = hub.Close() }()
	for update, err := range hub.WatchClusters(context.Background(), &towlinev1.WatchClustersRequest{Name: "oslo"}) {
		if err != nil {
			panic(err)
		}
		if update.Type == towlinev1.WatchEventType_WATCH_EVENT_TYPE_SYNCED {
			break // Stay, to hear of changes.
		}
		fmt.Println(update.Type, update.Resource.GetName())
	}
	// Output: WATCH_EVENT_TYPE_PUT oslo
}

func ExampleClient_RESTConfig() {
	hub, ctx := connect(), context.Background()
	defer func() { _ = hub.Close() }()
	for _, name := range []string{"oslo", "bergen", "narvik"} {
		switch config, err := hub.RESTConfig(ctx, name); {
		case errors.Is(err, client.ErrClusterOffline):
			fmt.Println(name, "must wait")
		case errors.Is(err, client.ErrClusterUnknown):
			fmt.Println(name, "is not ours")
		case err != nil:
			panic(err)
		default:
			namespace, err := dynamic.NewForConfigOrDie(config).Resource(namespaces).Get(ctx, "default", metav1.GetOptions{})
			if err != nil {
				panic(err)
			}
			fmt.Println(name, "has", namespace.GetName())
		}
	}
	// Output:
	// oslo has default
	// bergen must wait
	// narvik is not ours
}

func ExampleClient_RunPerCluster() {
	hub := connect()
	defer func() { _ = hub.Close() }()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err := hub.RunPerCluster(ctx, "env=prod", func(ctx context.Context, member client.Member) error {
		fmt.Println("looking after", member.Cluster.GetName())
		stop() // A controller would start its informers with member.Config.
		<-ctx.Done()
		return nil
	})
	fmt.Println(err)
	// Output:
	// looking after oslo
	// <nil>
}

func ExampleCache() {
	hub := connect()
	defer func() { _ = hub.Close() }()
	cache := hub.NewCache()
	defer cache.Close()
	namespace, err := cache.Get(context.Background(), "oslo", namespaces, "", "kube-system")
	if err != nil {
		panic(err)
	}
	fmt.Println(namespace.GetLabels())
	// Output: map[kubernetes.io/metadata.name:kube-system]
}

func ExampleClient_Query() {
	hub := connect()
	defer func() { _ = hub.Close() }()
	req := &towlinev1.QueryRequest{Concurrency: 1, Query: &towlinev1.ResourceQuery{Resource: "ns", FieldSelector: "metadata.name=default"}}
	for part, err := range hub.Query(context.Background(), req) {
		if err != nil {
			panic(err)
		}
		for _, row := range part.GetRows().GetRows() {
			fmt.Println(part.GetCluster(), row.GetName())
		}
		if end := part.GetEnd(); end != nil {
			fmt.Println(part.GetCluster(), end.GetOutcome())
		}
	}
	// Output:
	// bergen QUERY_OUTCOME_OFFLINE
	// oslo default
	// oslo QUERY_OUTCOME_ANSWERED
}

func ExampleClient_ListFreezes() {
	hub, ctx := connect(), context.Background()
	defer func() { _ = hub.Close() }()
	_, err := hub.Freezes.CreateFreeze(ctx, &towlinev1.CreateFreezeRequest{Freeze: &towlinev1.Freeze{
		Name:    "stocktake",
		Targets: &towlinev1.Targets{ClusterNames: []string{"bergen"}},
		Reason:  "The staff are counting stock",
		EndTime: timestamppb.New(time.Now().Add(4 * time.Hour)),
	}})
	if err != nil {
		panic(err)
	}
	for freeze, err := range hub.ListFreezes(ctx, &towlinev1.ListFreezesRequest{Cluster: "bergen"}) {
		if err != nil {
			panic(err)
		}
		fmt.Printf("%s: %s\n", freeze.GetName(), freeze.GetReason())
	}
	if _, err := hub.Freezes.DeleteFreeze(ctx, &towlinev1.DeleteFreezeRequest{Name: "stocktake"}); err != nil {
		panic(err)
	}
	// Output: stocktake: The staff are counting stock
}
