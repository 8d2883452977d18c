// Command towline-agent connects one Kubernetes cluster to a Towline hub.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent"
	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

func main() {
	// The agent waits far more than it computes. With one thread of Go, a tunnel's bytes pass between
	// goroutines without waking another core, and a node with 64 of them costs no more memory.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	var (
		config    = agent.Config{Window: protocol.DefaultWindow}
		access    string
		tokenFile string
		logs      daemon.LogFlags
	)
	root := &cobra.Command{
		Use:   "towline-agent --hub HOST:PORT",
		Short: "Connect a Kubernetes cluster to a Towline hub",
		Long: `Connect a Kubernetes cluster to a Towline hub.

"towline join" prints the manifest that runs this program in a cluster.
Every flag is also an environment variable: --replica-id is TOWLINE_REPLICA_ID.
The hub is dialled through the CONNECT proxy in HTTPS_PROXY, unless NO_PROXY names it.`,
		Example: "  towline-agent --hub hub.example.com:7443 --kubeconfig member.yaml --token-file token",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log, err := logs.Logger("agent")
			if err != nil {
				return err
			}
			if config.Tunnel = protocol.TunnelAccesses[access]; config.Tunnel == towlinev1.TunnelAccess_TUNNEL_ACCESS_UNSPECIFIED {
				return fmt.Errorf("--tunnel %q is not known; use full, read-only or off", access)
			}
			if tokenFile != "" {
				if config.Token != "" {
					return errors.New("give --token or --token-file, not both")
				}
				if config.Token, err = text.ReadLine(tokenFile); err != nil {
					return fmt.Errorf("--token-file: %w", err)
				}
			}
			return agent.Run(cmd.Context(), config, log)
		},
	}
	podName, _ := os.Hostname()
	flags := root.Flags()
	flags.StringSliceVar(&config.Hubs, "hub", nil, "the hub's HOST:PORT, or wss://HOST[:PORT] where something in between ends TLS; several are tried in turn")
	flags.StringVar(&config.ProxyCA, "proxy-ca", "", "a PEM file with the CA of a proxy or a load balancer that ends TLS, to trust beside the system's")
	flags.StringVar(&access, "tunnel", "full", "the most that the hub's users may do through the tunnel: full, read-only or off")
	flags.StringToStringVar(&config.Forwards, "allow-forward", nil, "a TCP service that users may forward to, as `NAME=HOST:PORT`; can be repeated")
	flags.Var(&config.Window, "tunnel-window", "how much of one upload may be on its way or unread; more is faster on a long link, and takes more memory")
	flags.StringVar(&config.Token, "token", "", "the join token (default: the one in the Secret "+install.JoinSecret+")")
	flags.StringVar(&tokenFile, "token-file", "", "a file that holds the join token")
	flags.StringVar(&config.Name, "name", "", "the cluster's name when it enrols (default: the token's, or else the first node's)")
	flags.StringVar(&config.Kubeconfig, "kubeconfig", "", "how to reach the cluster from outside a pod")
	flags.StringVar(&config.Namespace, "namespace", install.DefaultNamespace, "where the agent keeps its Lease, its key and its state")
	flags.StringVar(&config.ReplicaID, "replica-id", podName, "this replica's name in the Lease")
	flags.DurationVar(&config.LeaseDuration, "lease-duration", 30*time.Second, "how long a standby waits for a leader that has gone silent")
	flags.StringVar(&config.OpsListen, "ops-listen", "", "the address for /healthz, /readyz, /metrics and pprof, in plain HTTP (default: none)")
	logs.Register(flags)
	daemon.Main(root)
}
