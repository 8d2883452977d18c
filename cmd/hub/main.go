// Command towline-hub is the hub that agents dial and users call.
package main

import (
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/towline-io/towline/internal/daemon"
	"github.com/towline-io/towline/internal/hub"
	"github.com/towline-io/towline/internal/hub/datadir"
	"github.com/towline-io/towline/internal/hub/server"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/version"
)

const day = 24 * time.Hour

func main() {
	root := &cobra.Command{
		Use:   "towline-hub",
		Short: "The hub of a Towline fleet",
		Long:  "The hub of a Towline fleet.\n\nEvery flag is also an environment variable: --data-dir is TOWLINE_DATA_DIR.",
	}
	root.AddCommand(serveCommand(), adminTokenCommand(), adminConfigCommand(), backupCommand(), restoreCommand(), rotateKeyCommand())
	daemon.Main(root)
}

func folderFlags(flags *pflag.FlagSet, location *datadir.Location) {
	flags.StringVar(&location.DataDir, "data-dir", "",
		"the folder for the database, the CA certificate and the first admin's configuration")
	flags.StringVar(&location.KeyFile, "key-file", "",
		"the key that encrypts secrets in the database (default: hub.key in the data folder)")
	flags.StringVar(&location.Database, "database", "",
		"the URL of a PostgreSQL database, postgres://USER:PASSWORD@HOST/NAME, "+
			"which replicas can share (default: SQLite in the data folder)")
	flags.StringVar(&location.DatabaseFile, "database-file", "",
		"a file with that URL, which keeps its password off the command line")
	flags.StringVar(&location.DatabaseTLS.CA, "database-ca", "",
		"a PEM file with the CA of PostgreSQL's certificate (default: the URL's sslrootcert, or else the system's CAs)")
	flags.StringVar(&location.DatabaseTLS.Mode, "database-sslmode", "",
		"disable, allow, prefer, require, verify-ca or verify-full (default: verify-full with --database-ca, or else the URL's sslmode)")
}

func serveCommand() *cobra.Command {
	var (
		config = hub.Config{Settings: server.Settings{Window: protocol.DefaultWindow}}
		logs   daemon.LogFlags
	)
	cmd := &cobra.Command{
		Use:   "serve --data-dir DIR",
		Short: "Serve agents and users",
		Long: `Serve agents and users.

The first start makes the database, the key file, ca.crt, and admin.yaml, which is
the towline command's configuration for the first admin.

With --database, any number of replicas can serve at once. Each has a data folder of its own, and
all have the same key file.`,
		Example: "  towline-hub serve --data-dir /var/lib/towline --advertise hub.example.com\n" +
			"  towline-hub serve --data-dir /var/lib/towline --advertise hub.example.com --database-file db.url --key-file hub.key",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log, err := logs.Logger("hub")
			if err != nil {
				return err
			}
			return hub.Run(cmd.Context(), config, log)
		},
	}
	flags := cmd.Flags()
	folderFlags(flags, &config.Location)
	flags.StringVar(&config.GRPCListen, "grpc-listen", ":7443", "the address for agents and the API")
	flags.StringVar(&config.HTTPSListen, "https-listen", ":7444", "the address for the dashboard, kubectl, forwards and wss://")
	flags.StringVar(&config.TLSCert, "tls-cert", "",
		"a PEM chain for the HTTPS port, which is read again when it changes (default: one from the hub's own CA)")
	flags.StringVar(&config.TLSKey, "tls-key", "", "the PEM key of --tls-cert")
	flags.StringVar(&config.HTTPSCA, "https-ca", "",
		`the CA file that kubeconfigs trust, or "system" (default: the hub's own; with --tls-cert, the root in that file, or else the system's)`)
	flags.StringSliceVar(&config.TrustedProxies, "trusted-proxy", nil,
		"the IP address or range of a proxy in front of the HTTPS port, whose X-Forwarded-For is believed; can be repeated")
	flags.StringSliceVar(&config.ProxyProtocolFrom, "proxy-protocol-from", nil,
		"the IP address or range of a load balancer whose PROXY protocol header is believed, on the gRPC and HTTPS ports; can be repeated")
	flags.IntVar(&config.AnonymousRate, "anonymous-rate", 100,
		"how many requests a second one address may make without a valid login")
	flags.IntVar(&config.Tunnels.PerHub, "max-tunnels", 4096, "how many requests and forwards may be open through the tunnel")
	flags.IntVar(&config.Tunnels.PerCluster, "max-tunnels-per-cluster", 512,
		"how many of them may be for one cluster; one user gets half")
	flags.IntVar(&config.Tunnels.PerUser, "max-tunnels-per-user", 2048, "how many of them may be one user's")
	flags.Var(&config.Window, "tunnel-window",
		"how much of one download may be on its way or unread; more is faster on a long link, and takes more memory")
	flags.StringVar(&config.OpsListen, "ops-listen", "127.0.0.1:7445",
		"the address for /healthz, /readyz, /metrics and pprof, in plain HTTP")
	flags.StringVar(&config.Advertise, "advertise", "",
		"the host name or IP address by which agents and users reach the hub (default: this machine's name)")
	flags.StringVar(&config.GRPCAdvertise, "grpc-advertise", "", "the HOST:PORT by which they reach the gRPC port, if it differs")
	flags.StringVar(&config.HTTPSAdvertise, "https-advertise", "", "the HOST:PORT by which they reach the HTTPS port, if it differs")
	flags.StringVar(&config.PeerAdvertise, "peer-advertise", "",
		"the HOST:PORT by which other replicas reach this one's gRPC port (default: this machine's first IP address)")
	flags.DurationVar(&config.Lease, "lease", 15*time.Second,
		"how long a replica can be out of touch with PostgreSQL before it closes its links, and the others remove it")
	flags.DurationVar(&config.HandOver, "hand-over", 15*time.Second,
		"the longest that a stopping replica takes to send its agents to the others")
	flags.IntVar(&config.MaxClusterSeries, "max-cluster-series", 10_000,
		"how many clusters have a series of their own in /metrics; those that are offline come first")
	flags.StringVar(&config.AgentImage, "agent-image", "towline-agent:"+version.Tag(version.String()),
		"the image that join manifests name; the default is that of a release's tarball, which is in no registry")
	flags.StringSliceVar(&config.AgentHubs, "agent-hub", nil,
		"the HOST:PORT or wss://HOST[:PORT] that join manifests name; can be repeated (default: the advertised gRPC address)")
	flags.DurationVar(&config.Heartbeat, "heartbeat", protocol.DefaultHeartbeat,
		"how often hub and agents show that they are alive; three misses end a link")
	flags.DurationVar(&config.CertificateTTL, "certificate-ttl", 30*day,
		"the life of an agent's certificate, which it renews halfway")
	flags.DurationVar(&config.RenewalGrace, "renewal-grace", 365*day,
		"how long after its expiry a certificate can still be renewed")
	flags.Int64Var(&config.KeepRevisions, "keep-revisions", 20, "how many revisions of each distribution are kept")
	auditFlags(flags, &config)
	notifierFlags(flags, &config.Notify)
	signInFlags(flags, &config.SignIn)
	logs.Register(flags)
	return cmd
}
