// Command demo runs a hub, three clusters that have joined it, and a spare cluster that has not. All are on loopback,
// and run until the demo is interrupted. `make demo` runs it, and docs/tutorial.md is written for it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/test/bed"
)

type cluster struct {
	name, labels string
	nodes        int
}

// fleet is the clusters that the demo joins to its hub.
var fleet = []cluster{
	{"oslo", "env=prod,size=large", 3},
	{"bergen", "env=prod,size=small", 1},
	{"lab", "env=staging,size=small", 2},
}

// spare is left for the user to join.
var spare = cluster{name: "tromso", nodes: 1}

const (
	applyShop = "apply shop -f examples/shop -n shop --cluster-selector env=prod --wait"
	// podStartDelay is long enough for a user to see a delivery progress.
	podStartDelay = 2 * time.Second
	// joinCheckInterval is how often the demo looks for an agent in the spare cluster.
	joinCheckInterval = time.Second
)

func main() {
	bin := flag.String("bin", "bin", "the folder with Towline's programs")
	flag.Parse()
	klog.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, *bin)
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, bin string) error {
	bin, err := filepath.Abs(bin)
	if err != nil {
		return err
	}
	b, err := bed.New(ctx, bin)
	if err != nil {
		return err
	}
	err = serve(ctx, b)
	if err := errors.Join(err, b.Close()); err != nil {
		return err
	}
	fmt.Println("\nThe demo has stopped, and its files are gone.")
	return nil
}

// serve sets the fleet up, and returns once ctx has ended.
func serve(ctx context.Context, b *bed.Bed) error {
	fmt.Println("Starting a hub and four Kubernetes control planes, of which one is a spare. Their nodes are simulated.")
	hub, err := b.StartHub(ctx)
	if err != nil {
		return err
	}
	started, err := startClusters(ctx, b)
	if err != nil {
		return err
	}
	for _, c := range fleet {
		if err := join(ctx, hub, started[c.name], c.labels); err != nil {
			return err
		}
	}
	for _, command := range []string{applyShop, "get clusters", "get deliveries"} {
		fmt.Println("\n$ towline", command)
		if err := towline(ctx, hub, command); err != nil {
			return err
		}
	}
	env, err := writeShellSetup(ctx, b, hub, started[spare.name])
	if err != nil {
		return err
	}
	link := bed.Run(hub.CLI(ctx, "dashboard", "--ttl", "12h"), "")
	if err := link.Err(); err != nil {
		return err
	}
	fmt.Printf(invitation, strings.TrimSpace(link.Stdout), env)

	if err := startAgentOnceInstalled(ctx, started[spare.name]); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// startClusters starts the control planes of the fleet and of the spare, and returns them by name.
func startClusters(ctx context.Context, b *bed.Bed) (map[string]*bed.Member, error) {
	clusters := append(slices.Clone(fleet), spare)
	started := make([]*bed.Member, len(clusters))
	group, ctx := errgroup.WithContext(ctx)
	for i, c := range clusters {
		group.Go(func() (err error) {
			started[i], err = b.StartMember(ctx, bed.MemberOptions{Name: c.name, Nodes: c.nodes, StartDelay: podStartDelay})
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	byName := map[string]*bed.Member{}
	for _, c := range started {
		byName[c.Name] = c
	}
	return byName, nil
}

// join installs and starts a cluster's agent, and waits until the cluster is ready.
func join(ctx context.Context, hub *bed.Hub, c *bed.Member, labels string) error {
	fmt.Printf("\n$ towline join %s --label %s | kubectl apply -f -\n", c.Name, labels)
	if err := c.Install(ctx, hub, c.Name, "--label", labels); err != nil {
		return err
	}
	if _, err := c.StartAgent(ctx, install.DefaultNamespace); err != nil {
		return err
	}
	return towline(ctx, hub, "wait cluster "+c.Name+" --for ready")
}

// startAgentOnceInstalled waits for the user to apply a join manifest, and then runs its agent, since simulated nodes
// run no container. It also returns, with no error, when ctx ends.
func startAgentOnceInstalled(ctx context.Context, c *bed.Member) error {
	for {
		_, err := c.StartAgent(ctx, install.DefaultNamespace)
		if err != nil && !apierrors.IsNotFound(err) && ctx.Err() == nil {
			return fmt.Errorf("starting the agent of %s: %w", c.Name, err)
		}
		if err == nil {
			return nil
		}
		select {
		case <-time.After(joinCheckInterval):
		case <-ctx.Done():
			return nil
		}
	}
}

func towline(ctx context.Context, hub *bed.Hub, command string) error {
	cmd := hub.CLI(ctx, strings.Fields(command)...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	return cmd.Run()
}

// writeShellSetup writes the script that sets a shell up for the demo, and the files that it names. It returns the script's path.
func writeShellSetup(ctx context.Context, b *bed.Bed, hub *bed.Hub, unjoined *bed.Member) (string, error) {
	printed := bed.Run(hub.CLI(ctx, "kubeconfig"), "")
	if err := printed.Err(); err != nil {
		return "", err
	}
	kubeconfig := filepath.Join(b.Dir, "fleet.yaml")
	if err := os.WriteFile(kubeconfig, []byte(printed.Stdout), 0o600); err != nil {
		return "", err
	}
	lines := []string{
		"export PATH=" + quote(b.Bin+":"+filepath.Dir(b.Tools["kubectl"])) + `:"$PATH"`,
		"export TOWLINE_CONFIG=" + quote(hub.Config),
		"export KUBECONFIG=" + quote(kubeconfig),
		"export KUBECACHEDIR=" + quote(filepath.Join(b.Dir, "cache")),
		"HUB=" + quote(hub.Address),
		"DATA_DIR=" + quote(hub.DataDir),
		"DEMO_DIR=" + quote(b.Dir),
		"SPARE_KUBECONFIG=" + quote(unjoined.Kubeconfig),
	}
	path := filepath.Join(b.Dir, "env")
	return path, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600)
}

// quote returns s as one word of a shell.
func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// invitation takes the dashboard's link, and the path of the shell's setup.
const invitation = `
The fleet is up. This link opens its dashboard, once. The hub has a CA of its own, so your browser will warn.

  %s

Follow docs/tutorial.md from here. Or, in another terminal, in this folder, try:

  . %s
  towline describe cluster oslo
  kubectl --context oslo -n shop get pods    # through the hub
  towline get audit
  towline label cluster lab env=prod
  towline wait distribution shop --for healthy
  towline apply -f examples/bad-release.yaml --wait    # stops in the first wave, and goes back
  towline get events
  towline delete distribution shop --wait

Ctrl-C stops everything.
`
