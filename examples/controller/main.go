// Command controller is a small multi-cluster controller. In every cluster that matches a selector, it
// gives each namespace with the label cluster-info=true a ConfigMap that names the cluster.
//
//	TOWLINE_CONFIG=admin.yaml go run ./examples/controller -selector env=prod
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/towline-io/towline/pkg/client"
)

func main() {
	selector := flag.String("selector", "", "the clusters to look after, as in env=prod")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *selector)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, selector string) error {
	config, err := client.LoadConfig("")
	if err != nil {
		return err
	}
	hub, err := client.New(config)
	if err != nil {
		return err
	}
	defer func() { _ = hub.Close() }()
	return hub.RunPerCluster(ctx, selector, lookAfter, client.WithStateHook(func(t client.Transition) {
		if t.Err != nil {
			fmt.Printf("%s %s: %q\n", t.Cluster, t.To, t.Err)
		} else {
			fmt.Println(t.Cluster, t.To)
		}
	}))
}

// lookAfter is the controller of one cluster. It leaves retries to RunPerCluster: a new run sees every namespace again.
func lookAfter(ctx context.Context, member client.Member) error {
	core, err := typedcorev1.NewForConfig(member.Config)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	labelled := cache.NewFilteredListWatchFromClient(core.RESTClient(), "namespaces", "", func(options *metav1.ListOptions) {
		options.LabelSelector = "cluster-info=true"
	})
	namespaces := cache.NewSharedInformer(labelled, &corev1.Namespace{}, 0)
	_, err = namespaces.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(object any) {
		namespace := object.(*corev1.Namespace)
		if namespace.DeletionTimestamp != nil {
			return
		}
		info := applycorev1.ConfigMap("cluster-info", namespace.Name).WithData(map[string]string{"name": member.Cluster.GetName()})
		options := metav1.ApplyOptions{FieldManager: "cluster-info", Force: true}
		if _, err := core.ConfigMaps(namespace.Name).Apply(ctx, info, options); err != nil {
			fail(err)
		}
	}})
	if err != nil {
		return err
	}
	// An informer tries for ever. One that has never worked should show as failed.
	err = namespaces.SetWatchErrorHandlerWithContext(func(_ context.Context, _ *cache.Reflector, err error) {
		if namespaces.LastSyncResourceVersion() == "" {
			fail(err)
		}
	})
	if err != nil {
		return err
	}
	namespaces.RunWithContext(ctx)
	return context.Cause(ctx)
}
