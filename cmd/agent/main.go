// Command towline-agent connects one Kubernetes cluster to a Towline hub.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent"
	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

func main() {
	// The agent waits far more than it computes. With one thread of Go, a tunnel's bytes move between
	// goroutines without waking another core, and a node with 64 of them costs no more memory.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	s := &settings{Config: agent.Config{Window: protocol.DefaultWindow}}
	root := &cobra.Command{
		Use:   "towline-agent --hub HOST:PORT",
		Short: "Connect a Kubernetes cluster to a Towline hub",
		Long: `Connect a Kubernetes cluster to a Towline hub.

"towline join" prints the manifest that runs this program in a cluster.
Every flag is also an environment variable: --replica-id is TOWLINE_REPLICA_ID.
The hub is dialled through the CONNECT proxy in HTTPS_PROXY, unless NO_PROXY names it.`,
		Example: "  towline-agent --hub hub.example.com:7443 --kubeconfig cluster.yaml --token-file token",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log, err := s.prepare()
			if err != nil {
				return err
			}
			return agent.Run(cmd.Context(), s.Config, log)
		},
	}
	root.AddCommand(&cobra.Command{
		Use:   "check",
		Short: "Find out why the agent cannot work",
		Long: `Try name resolution, the proxy, the connection, TLS, the token, the clock and RBAC in order, and say
what to do about one that fails. It takes the agent's own flags, changes nothing, and spends no token.`,
		Example: "  kubectl -n towline-system exec deploy/towline-agent -- towline-agent check",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := s.prepare(); err != nil {
				return err
			}
			return agent.Check(cmd.Context(), s.Config, cmd.OutOrStdout())
		},
	})
	s.register(root.PersistentFlags())
	daemon.Main(root)
}

// settings are the flags.
type settings struct {
	agent.Config
	access, tokenFile string
	logs              daemon.LogFlags
}

func (s *settings) register(flags *pflag.FlagSet) {
	podName, _ := os.Hostname()
	flags.StringSliceVar(&s.Hubs, "hub", nil,
		"the hub's HOST:PORT, or wss://HOST[:PORT] where something in between ends TLS; several are tried in order")
	flags.StringVar(&s.ProxyCA, "proxy-ca", "",
		"a PEM file with the CA of a proxy or a load balancer that ends TLS, to trust beside the system's")
	flags.StringVar(&s.access, "tunnel", "full",
		"the most that the hub's users may do through the tunnel: full, read-only or off")
	flags.StringToStringVar(&s.Forwards, "allow-forward", nil,
		"a TCP service that users may forward to, as `NAME=HOST:PORT`; can be repeated")
	flags.Var(&s.Window, "tunnel-window",
		"how much of one upload may be on its way or unread; more is faster on a long link, and takes more memory")
	flags.StringVar(&s.Token, "token", "", "the join token (default: the one in the Secret "+install.JoinSecret+")")
	flags.StringVar(&s.tokenFile, "token-file", "", "a file that contains the join token")
	flags.StringVar(&s.Name, "name", "", "the cluster's name when it enrols (default: the token's, or else the first node's)")
	flags.StringVar(&s.Kubeconfig, "kubeconfig", "", "how to reach the cluster from outside a pod")
	flags.StringVar(&s.Namespace, "namespace", install.DefaultNamespace,
		"where the agent keeps its Lease, its key and its state")
	flags.StringVar(&s.ReplicaID, "replica-id", podName, "this replica's name in the Lease")
	flags.DurationVar(&s.LeaseDuration, "lease-duration", 30*time.Second,
		"how long a standby waits for a leader that has gone silent")
	flags.BoolVar(&s.Standby, "standby", false, "never lead, and only become ready; an upgrade tries a new image this way")
	flags.StringVar(&s.OpsListen, "ops-listen", "",
		"the address for /healthz, /readyz, /metrics and pprof, in plain HTTP (default: none)")
	s.logs.Register(flags)
}

// prepare checks the flags, completes the Config, and returns the log.
func (s *settings) prepare() (hclog.Logger, error) {
	log, err := s.logs.Logger("agent")
	if err != nil {
		return nil, err
	}
	if err := s.complete(); err != nil {
		return nil, err
	}
	return log, nil
}

// complete puts into the Config what the other flags say.
func (s *settings) complete() error {
	s.Tunnel = protocol.TunnelAccesses[s.access]
	if s.Tunnel == towlinev1.TunnelAccess_TUNNEL_ACCESS_UNSPECIFIED {
		return fmt.Errorf("--tunnel %q is not known; use full, read-only or off", s.access)
	}
	if s.tokenFile == "" {
		return nil
	}
	if s.Token != "" {
		return errors.New("give --token or --token-file, not both")
	}
	token, err := text.ReadLine(s.tokenFile)
	if err != nil {
		return fmt.Errorf("--token-file: %w", err)
	}
	s.Token = token
	return nil
}
