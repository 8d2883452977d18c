package facts

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/tools/clientcmd"
)

const requestTimeout = 10 * time.Second

// server is what only the API server can say, and no watch tells of.
type server struct {
	version, clusterID, endpoint string
	openShiftVersion, consoleURL string
}

// readServer reads the version, and the rest if the version is not that of known.
func (o *Observer) readServer(ctx context.Context, known server) (server, error) {
	var info version.Info
	if err := o.get(ctx, "/version", &info); err != nil {
		return known, err
	}
	// OpenShift's own version can change while that of Kubernetes stays.
	if info.GitVersion == known.version && known.openShiftVersion == "" {
		return known, nil
	}
	var (
		kubeSystem corev1.Namespace
		published  corev1.ConfigMap
		openShift  struct {
			Status struct {
				Desired    struct{ Version string }
				ConsoleURL string
			}
		}
	)
	if err := o.get(ctx, "/api/v1/namespaces/kube-system", &kubeSystem); err != nil {
		return known, err
	}
	for path, into := range map[string]any{
		"/api/v1/namespaces/kube-public/configmaps/cluster-info": &published,
		"/apis/config.openshift.io/v1/clusterversions/version":   &openShift,
		"/apis/config.openshift.io/v1/consoles/cluster":          &openShift,
	} {
		if err := o.get(ctx, path, into); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return known, err
		}
	}

	s := server{
		version: info.GitVersion, clusterID: string(kubeSystem.UID), endpoint: o.host,
		openShiftVersion: openShift.Status.Desired.Version, consoleURL: openShift.Status.ConsoleURL,
	}
	// kubeadm publishes the address that people use; the agent's own is that of a Service.
	if config, err := clientcmd.Load([]byte(published.Data["kubeconfig"])); err == nil {
		for _, cluster := range config.Clusters {
			s.endpoint = cluster.Server
		}
	}
	return s, nil
}

func (o *Observer) get(ctx context.Context, path string, into any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	data, err := o.core.Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(ctx)
	if err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}
