package agent

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"k8s.io/client-go/dynamic"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/protocol/trust"
	"github.com/towline-io/towline/internal/transport/dial"
	"github.com/towline-io/towline/internal/version"
)

// Config is the agent's settings. The flags of towline-agent describe them.
type Config struct {
	Hubs                  []string
	Token, Name           string
	Kubeconfig, Namespace string
	ReplicaID, OpsListen  string
	LeaseDuration         time.Duration
	Standby               bool

	ProxyCA  string
	Tunnel   towlinev1.TunnelAccess
	Forwards map[string]string
	Window   protocol.Window
}

func (c Config) check() error {
	switch {
	case len(c.Hubs) == 0:
		return errors.New("--hub is required; give the hub's HOST:PORT, or wss://HOST[:PORT]")
	case c.ReplicaID == "":
		return errors.New("--replica-id is empty; give each replica a name of its own")
	case c.LeaseDuration < 3*time.Second:
		return errors.New("--lease-duration must be at least 3s")
	}
	for _, hub := range c.Hubs {
		if _, err := protocol.ParseAddress(hub); err != nil {
			return fmt.Errorf("--hub: %w", err)
		}
	}
	if err := protocol.CheckForwards(c.Forwards); err != nil {
		return fmt.Errorf("--allow-forward: %w", err)
	}
	if _, err := token.ParseJoin(c.Token); err != nil && c.Token != "" {
		return fmt.Errorf("--token: %w", err)
	}
	return nil
}

func (c Config) dialer() (dial.Dialer, error) {
	proxy, err := dial.ProxyFromEnvironment()
	if err != nil {
		return dial.Dialer{}, err
	}
	if c.ProxyCA == "" {
		return dial.Dialer{Proxy: proxy}, nil
	}
	bundle, err := trust.ReadCertificates(c.ProxyCA)
	if err != nil {
		return dial.Dialer{}, fmt.Errorf("--proxy-ca: %w", err)
	}
	return dial.Dialer{Proxy: proxy, Roots: dial.Roots(bundle)}, nil
}

// clients reach the agent's own cluster.
type clients struct {
	api *rest.Config
	// core and secrets are all that is kept of the typed client. The whole would link the code for every kind in its group.
	core    rest.Interface
	secrets corev1client.SecretInterface
	leases  *coordinationv1client.CoordinationV1Client
	dynamic *dynamic.DynamicClient
}

func newClients(c Config) (*clients, error) {
	config, err := findCluster(c.Kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("cannot find the cluster: %w; outside a pod, give --kubeconfig a kubeconfig file", err)
	}
	config.UserAgent = "towline-agent/" + version.String()
	config.QPS = -1 // Requests under way are bounded, and the API server has its own fairness.
	config.WarningHandler = rest.NoWarnings{}
	// One request about the Lease must not use up the time that there is to renew it.
	leaseConfig := rest.CopyConfig(config)
	leaseConfig.Timeout = c.LeaseDuration / 3

	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	leases, err := coordinationv1client.NewForConfig(leaseConfig)
	if err != nil {
		return nil, err
	}
	dyn, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &clients{api: config, core: core.RESTClient(), secrets: core.Secrets(c.Namespace), leases: leases, dynamic: dyn}, nil
}

// findCluster reads a kubeconfig file, or with "" takes the cluster that the agent's pod is in.
func findCluster(kubeconfig string) (*rest.Config, error) {
	if kubeconfig != "" {
		return clientcmd.BuildConfigFromFlags("", kubeconfig)
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, err
	}
	config.Proxy = http.ProxyURL(nil) // HTTPS_PROXY is the way out of the cluster, and never to its API.
	return config, nil
}
