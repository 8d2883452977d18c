package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/bed/sim"
)

// metricsTimeout is for a machine that is busy. It takes about a second.
const metricsTimeout = time.Minute

// findMetrics runs a hub and an agent, and returns a line for each of their metrics, labels and series.
func findMetrics(ctx context.Context, c checkout) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, metricsTimeout)
	defer cancel()
	hub, err := c.bed.StartHub(ctx)
	if err != nil {
		return nil, err
	}
	ofHub, err := scrapeHub(ctx, hub)
	if err != nil {
		return nil, err
	}
	ofAgent, err := scrapeAgent(ctx, c.bed, hub)
	if err != nil {
		return nil, err
	}
	return append(parseMetrics("towline-hub", ofHub), parseMetrics("towline-agent", ofAgent)...), nil
}

func scrape(ctx context.Context, ops string) (string, error) {
	return bed.Get(ctx, http.DefaultClient, "http://"+ops+"/metrics")
}

// scrapeHub first makes happen what some series are absent without: a request for the tunnel, a link, and its end.
func scrapeHub(ctx context.Context, hub *bed.Hub) (string, error) {
	if err := requestTunnel(ctx, hub); err != nil {
		return "", err
	}
	if err := addNamedThings(ctx, hub); err != nil {
		return "", err
	}
	token := bed.Run(hub.CLI(ctx, "create", "token", "--cluster", "a"), "")
	if err := token.Err(); err != nil {
		return "", fmt.Errorf("towline create token: %w", err)
	}
	agent := sim.New("a", hub.Address, strings.TrimSpace(token.Stdout)).Start(ctx)
	linked, err := awaitSeries(ctx, hub, `certificate="connected_agents"`)
	agent.Stop()
	if err != nil {
		return "", err
	}
	offline, err := awaitSeries(ctx, hub, `certificate="offline_agents"`, "towline_link_calls_total{")
	return linked + offline, err
}

// addNamedThings adds a notifier that has nothing to send, and a distribution that has no cluster. Each has series of its own.
func addNamedThings(ctx context.Context, hub *bed.Hub) error {
	const configMap = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"
	if err := bed.Run(hub.CLI(ctx, "apply", "a", "-f", "-", "--cluster-selector", "no=match"), configMap).Err(); err != nil {
		return fmt.Errorf("towline apply: %w", err)
	}
	api, err := hub.Client()
	if err != nil {
		return err
	}
	defer func() { _ = api.Close() }()
	req := &towlinev1.CreateNotifierRequest{Notifier: &towlinev1.Notifier{Name: "a"}, Url: "http://" + bed.FreeAddress()}
	_, err = api.Notifiers.CreateNotifier(ctx, req)
	return err
}

// requestTunnel asks for a cluster that the hub does not have. The hub counts that like any other request.
func requestTunnel(ctx context.Context, hub *bed.Hub) error {
	api, err := hub.Client()
	if err != nil {
		return err
	}
	defer func() { _ = api.Close() }()
	endpoint, err := api.Endpoint(ctx)
	if err != nil {
		return err
	}
	https, err := rest.HTTPClientFor(&rest.Config{BearerToken: endpoint.Token, TLSClientConfig: rest.TLSClientConfig{CAData: endpoint.CA}})
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, endpoint.Server("nowhere")+"/version", nil)
	if err != nil {
		return err
	}
	resp, err := https.Do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// awaitSeries returns the hub's metrics once they have all of wants.
func awaitSeries(ctx context.Context, hub *bed.Hub, wants ...string) (metrics string, err error) {
	err = bed.Poll(ctx, func() error {
		scraped, err := scrape(ctx, hub.Ops)
		if err != nil {
			return err
		}
		metrics = scraped
		for _, want := range wants {
			if !strings.Contains(metrics, want) {
				return errors.New("a series is missing")
			}
		}
		return nil
	})
	if err != nil {
		return "", fmt.Errorf("one of the hub's series with %s may have gone: %w", strings.Join(wants, " and "), err)
	}
	return metrics, nil
}

// scrapeAgent runs an agent whose cluster's API is down, which needs no Kubernetes. It serves its metrics anyway.
func scrapeAgent(ctx context.Context, b *bed.Bed, hub *bed.Hub) (string, error) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer api.Close()
	kubeconfig := filepath.Join(b.Dir, "kubeconfig")
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"down": {Server: api.URL}},
		Contexts:       map[string]*clientcmdapi.Context{"down": {Cluster: "down"}},
		CurrentContext: "down",
	}, kubeconfig)
	if err != nil {
		return "", err
	}

	program, err := b.Program("towline-agent")
	if err != nil {
		return "", err
	}
	ops := bed.FreeAddress()
	agent, err := b.Spawn(b.Dir, program, "--hub", hub.Address, "--kubeconfig", kubeconfig, "--ops-listen", ops)
	if err != nil {
		return "", err
	}
	defer agent.Kill()
	if err := agent.AwaitPort(ctx, ops); err != nil {
		return "", err
	}
	return scrape(ctx, ops)
}

var (
	typeLine   = regexp.MustCompile(`^# TYPE (\w+) (\w+)`)
	sampleLine = regexp.MustCompile(`^(\w+)\{(.*)\} `)
	labelPair  = regexp.MustCompile(`(\w+)="((?:[^"\\]|\\.)*)"`)
	// ofRuntime matches the metrics that come and go with the version of Go and with the system.
	ofRuntime = regexp.MustCompile(`^(# TYPE )?(go|process)_`)
	// varying matches the labels whose values depend on what has happened.
	varying = regexp.MustCompile(`^(cluster|code|grpc_\w+)$`)
)

// parseMetrics returns each metric with its type, and each series with its labels.
func parseMetrics(program, exposition string) (lines []string) {
	for line := range strings.Lines(exposition) {
		if ofRuntime.MatchString(line) {
			continue
		}
		if match := typeLine.FindStringSubmatch(line); match != nil {
			lines = append(lines, fmt.Sprintf("%s %s (%s)", program, match[1], match[2]))
		}
		if match := sampleLine.FindStringSubmatch(line); match != nil {
			lines = append(lines, fmt.Sprintf("%s %s{%s}", program, match[1], stableLabels(match[2])))
		}
	}
	return lines
}

// stableLabels leaves out the values that vary from run to run.
func stableLabels(labels string) string {
	var stable []string
	for _, pair := range labelPair.FindAllStringSubmatch(labels, -1) {
		name, value := pair[1], pair[2]
		if varying.MatchString(name) {
			stable = append(stable, name)
		} else {
			stable = append(stable, name+"="+value)
		}
	}
	return strings.Join(stable, ",")
}
