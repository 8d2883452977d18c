// Command demo runs a hub and three members on loopback until it is interrupted. `make demo` runs it.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/test/bed"
)

var fleet = []struct {
	name, labels string
	nodes        int
}{
	{"oslo", "env=prod,size=large", 3},
	{"bergen", "env=prod,size=small", 1},
	{"lab", "env=staging,size=small", 2},
}

const applyShop = "apply shop -f examples/shop -n shop --cluster-selector env=prod --wait"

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

func run(ctx context.Context, bin string) (err error) {
	if bin, err = filepath.Abs(bin); err != nil {
		return err
	}
	b, err := bed.New(ctx, bin)
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, b.Close()); err == nil {
			fmt.Println("\nThe demo has stopped, and its files are gone.")
		}
	}()

	fmt.Println("Starting a hub and three Kubernetes control planes. Their nodes are simulated.")
	hub, err := b.StartHub(ctx)
	if err != nil {
		return err
	}
	members, err := startMembers(ctx, b)
	if err != nil {
		return err
	}
	for i, member := range members {
		fmt.Printf("\n$ towline join %s --label %s | kubectl apply -f -\n", member.Name, fleet[i].labels)
		if err := member.Install(ctx, hub, member.Name, "--label", fleet[i].labels); err != nil {
			return err
		}
		if _, err := member.StartAgent(ctx, install.DefaultNamespace); err != nil {
			return err
		}
		if err := towline(ctx, hub, "wait cluster "+member.Name+" --for ready"); err != nil {
			return err
		}
	}
	kubeconfig := bed.Run(hub.CLI(ctx, "kubeconfig"), "")
	if err := errors.Join(kubeconfig.Err(), os.WriteFile(filepath.Join(b.Dir, "fleet.yaml"), []byte(kubeconfig.Stdout), 0o600)); err != nil {
		return err
	}
	for _, command := range []string{applyShop, "get clusters", "get deliveries"} {
		fmt.Println("\n$ towline", command)
		if err := towline(ctx, hub, command); err != nil {
			return err
		}
	}
	link := bed.Run(hub.CLI(ctx, "dashboard", "--ttl", "12h"), "")
	if err := cmp.Or(link.Err(), invite(b, hub, strings.TrimSpace(link.Stdout))); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func startMembers(ctx context.Context, b *bed.Bed) ([]*bed.Member, error) {
	members := make([]*bed.Member, len(fleet))
	group, ctx := errgroup.WithContext(ctx)
	for i, cluster := range fleet {
		group.Go(func() (err error) {
			members[i], err = b.StartMember(ctx, bed.MemberOptions{Name: cluster.name, Nodes: cluster.nodes, StartDelay: 2 * time.Second})
			return err
		})
	}
	return members, group.Wait()
}

func towline(ctx context.Context, hub *bed.Hub, command string) error {
	cmd := hub.CLI(ctx, strings.Fields(command)...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

// invite writes the file that sets a shell up for the demo, and says what to try there.
func invite(b *bed.Bed, hub *bed.Hub, dashboard string) error {
	quote := func(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
	env := filepath.Join(b.Dir, "env")
	script := fmt.Sprintf("export PATH=%s:\"$PATH\" TOWLINE_CONFIG=%s KUBECONFIG=%s KUBECACHEDIR=%s\nHUB=%s DATA_DIR=%s\n",
		quote(b.Bin+":"+filepath.Dir(b.Tools["kubectl"])), quote(hub.Config), quote(filepath.Join(b.Dir, "fleet.yaml")), quote(filepath.Join(b.Dir, "cache")),
		hub.Address, quote(hub.DataDir))
	if err := os.WriteFile(env, []byte(script), 0o600); err != nil {
		return err
	}
	fmt.Printf(`
The fleet is up. This link opens its dashboard, once. The hub has a CA of its own, so your browser will warn.

  %s

In another terminal, in this folder, try:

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
`, dashboard, env)
	return nil
}
