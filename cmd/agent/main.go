// Command towline-agent connects one Kubernetes cluster to a Towline hub.
package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/towline-io/towline/internal/agent"
	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/install"
)

func main() {
	var (
		config    agent.Config
		tokenFile string
		logs      daemon.LogFlags
	)
	root := &cobra.Command{
		Use:   "towline-agent --hub HOST:PORT",
		Short: "Connect a Kubernetes cluster to a Towline hub",
		Long: `Connect a Kubernetes cluster to a Towline hub.

"towline join" prints the manifest that runs this program in a cluster.
Every flag is also an environment variable: --replica-id is TOWLINE_REPLICA_ID.`,
		Example: "  towline-agent --hub hub.example.com:7443 --kubeconfig member.yaml --token-file token",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log, err := logs.Logger("agent")
			if err != nil {
				return err
			}
			if tokenFile != "" {
				if config.Token != "" {
					return errors.New("give --token or --token-file, not both")
				}
				data, err := os.ReadFile(tokenFile)
				if err != nil {
					return fmt.Errorf("--token-file: %w", err)
				}
				config.Token = string(data)
			}
			return agent.Run(cmd.Context(), config, log)
		},
	}
	podName, _ := os.Hostname()
	flags := root.Flags()
	flags.StringSliceVar(&config.Hubs, "hub", nil, "the hub's HOST:PORT; several are tried in turn")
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
