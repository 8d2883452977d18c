package e2e

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"iter"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/tools"
)

// TestAPIPage runs every command of docs/api.md, with the real grpcurl.
func TestAPIPage(t *testing.T) {
	t.Parallel()
	s := newFleet(t).join(shared(t), "shop-1", "--label", "env=prod")
	grpcurl, err := tools.Path(t.Context(), "grpcurl")
	check(t, err)
	page, err := os.ReadFile(filepath.Join(root, "docs", "api.md"))
	check(t, err)
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	shell := func(script string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", blocks[0][1]+script)
		path := filepath.Dir(grpcurl) + ":" + os.Getenv("PATH")
		cmd.Env = append(os.Environ(), "PATH="+path, "HUB="+s.hub.Address, "DATA_DIR="+s.hub.DataDir)
		return cmd
	}

	var output strings.Builder
	for _, block := range blocks[1:] {
		if !strings.Contains(block[1], "Watch") {
			result := bed.Run(shell(block[1]), "")
			check(t, result.Err())
			output.WriteString(result.Stdout)
			continue
		}
		watch := shell("exec " + block[1])
		out, err := watch.StdoutPipe()
		check(t, err)
		check(t, watch.Start())
		for lines := bufio.NewScanner(out); lines.Scan() && !strings.Contains(lines.Text(), "watched"); {
			output.WriteString(lines.Text())
			if strings.Contains(lines.Text(), "WATCH_EVENT_TYPE_SYNCED") {
				s.towline("label cluster shop-1 watched=yes")
			}
		}
		check(t, watch.Process.Kill())
		equal(t, "how the watch ended", fmt.Sprint(watch.Wait()), "signal: killed")
	}
	contains(t, output.String(), "towline.v1.ClusterService", "grpc.health.v1.Health", "// ListClusters returns a page", `"SERVING"`,
		`"kubernetesVersion"`, "WATCH_EVENT_TYPE_PUT", "WATCH_EVENT_TYPE_SYNCED", `"newRevision": true`, `"distribution": "hello"`)
	s.towline("wait distribution hello")
	s.ns = "hello"
	equal(t, "the greeting", s.field("configmap/hello", ".data.greeting"), "hello")
	s.towline("delete distribution hello --wait") // Its names are the same in every run.
}

func TestAWatchOutlivesTheHub(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.towline("create cluster a --label env=prod")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	next, stop := iter.Pull2(f.api.WatchClusters(ctx, &towlinev1.WatchClustersRequest{LabelSelector: "env=prod"}))
	defer stop()
	expect := func(wants ...string) {
		t.Helper()
		for _, want := range wants {
			update, err, _ := next()
			check(t, err)
			equal(t, "the update", strings.TrimPrefix(update.Type.String(), "WATCH_EVENT_TYPE_")+" "+update.Resource.GetName(), want)
		}
	}
	expect("PUT a", "SYNCED ")
	f.towline("create cluster b --label env=prod")
	expect("PUT b")
	f.towline("label cluster b env=test")
	expect("DELETED b")

	equal(t, "the hub's exit code", f.hub.Stop(), 0)
	f.resume()
	f.towline("delete cluster a")
	f.towline("create cluster c --label env=prod")
	expect("PUT c", "DELETED a", "SYNCED ")
}

func TestHubFilesPortsAndLog(t *testing.T) {
	t.Parallel()
	needsSQLite(t)
	f := newFleet(t, "--log-format=json")
	for _, name := range []string{"hub.key", "hub.db", "admin.yaml"} {
		info, err := os.Stat(filepath.Join(f.hub.DataDir, name))
		check(t, err)
		equal(t, "the mode of "+name, info.Mode().Perm(), 0o600)
	}
	ca, err := os.ReadFile(filepath.Join(f.hub.DataDir, "ca.crt"))
	check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	https := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13}}}
	served, err := bed.Get(t.Context(), https, "https://"+f.hub.HTTPS+"/ca.crt")
	check(t, err)
	equal(t, "the CA that is served", served, string(ca))

	// The flag comes from the environment, and the hub is serving meanwhile.
	recovery := testBed.Command(t.Context(), "towline-hub", "admin-token", "--user", "rescue")
	recovery.Env = append(recovery.Env, "TOWLINE_DATA_DIR="+f.hub.DataDir)
	result := bed.Run(recovery, "")
	check(t, result.Err())
	data, err := client.Config{Hub: f.hub.Address, CA: string(ca), Token: strings.TrimSpace(result.Stdout)}.Marshal()
	check(t, err)
	config := filepath.Join(t.TempDir(), "config.yaml")
	check(t, os.WriteFile(config, data, 0o600))
	contains(t, f.succeeds("", "version", "--config", config).Stdout, "as rescue (admin)")

	equal(t, "the hub's exit code", f.hub.Stop(), 0)
	for line := range strings.Lines(f.hub.Log()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("this line of the log is not JSON: %s", line)
		}
	}
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.towline("create cluster oslo")
	f.towline("create cluster bergen")
	equal(t, "the completions", f.towline("__complete describe cluster o").Stdout, "oslo\n:4\n")
	check(t, bed.Run(exec.CommandContext(t.Context(), "bash", "-n"), f.towline("completion bash").Stdout).Err())
}
