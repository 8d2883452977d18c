package bed

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// runLoadBalancer stands in for a cloud, until ctx ends. It gives each Service of the type LoadBalancer an address, behind
// which nothing listens. As a cloud does, it leaves alone one that has a loadBalancerClass.
func (m *Member) runLoadBalancer(ctx context.Context) {
	const address = `{"status": {"loadBalancer": {"ingress": [{"ip": "127.0.0.1"}]}}}`
	serve := func(object any) {
		service, ok := object.(*corev1.Service)
		if !ok || !needsAddress(service) {
			return
		}
		services := m.Client.CoreV1().Services(service.Namespace)
		_ = Poll(ctx, func() error { // It fails only once ctx has ended.
			_, err := services.Patch(ctx, service.Name, types.MergePatchType, []byte(address), metav1.PatchOptions{}, "status")
			if apierrors.IsNotFound(err) || apierrors.IsInvalid(err) { // It has gone, or has another type by now.
				return nil
			}
			return err
		})
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(m.Client.CoreV1().RESTClient(), "services", "", fields.Everything()),
		ObjectType:    &corev1.Service{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: serve, UpdateFunc: func(_, service any) { serve(service) }},
	})
	informer.RunWithContext(ctx)
}

func needsAddress(service *corev1.Service) bool {
	isOurs := service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil
	return isOurs && len(service.Status.LoadBalancer.Ingress) == 0
}
