package sim

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"
	"k8s.io/client-go/rest"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/agent/proxy"
)

// API stands in for a cluster's API server. It writes the body of a 200, and ends with ctx. That is JSON, or at /page, HTML.
type API func(ctx context.Context, path string, body io.Writer)

// RoundTrip implements http.RoundTripper.
func (api API) RoundTrip(req *http.Request) (*http.Response, error) {
	contentType := "application/json"
	if strings.HasSuffix(req.URL.Path, "/page") {
		contentType = "text/html"
	}
	body, writer := io.Pipe()
	go func() {
		api(req.Context(), req.URL.Path, writer)
		_ = writer.CloseWithError(req.Context().Err())
	}()
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {contentType}}, Body: body, ContentLength: -1, Request: req,
	}, nil
}

// gateway runs the agent's real proxy in front of the API.
func (api API) gateway(ctx context.Context, running *sync.WaitGroup) link.Gateway {
	p, _ := proxy.New(proxy.Config{ // This configuration has nothing to fail over.
		Access: towlinev1.TunnelAccess_TUNNEL_ACCESS_FULL,
		API:    &rest.Config{Host: "http://cluster.invalid", Transport: api},
		Log:    hclog.NewNullLogger(),
	})
	running.Go(func() { p.Run(ctx) })
	return p
}

// Hung is an API that never answers.
func Hung(ctx context.Context, _ string, _ io.Writer) { <-ctx.Done() }

// Pods returns an API with a number of pods in every namespace. Each has a kilobyte that does not compress.
func Pods(count int) API {
	return func(_ context.Context, path string, body io.Writer) {
		if !strings.HasSuffix(path, "/pods") {
			_, _ = io.WriteString(body, `{"resources": [{"name": "pods", "kind": "Pod", "namespaced": true, "verbs": ["list"]}]}`)
			return
		}
		const pod = `%s{"metadata": {"name": "web-%d", "namespace": "default", "annotations": {"noise": %q}},
				"spec": {"containers": [{"name": "main", "image": "nginx:1.25"}]}}`
		_, _ = io.WriteString(body, `{"items": [`) // If it fails, so does the next write.
		noise := make([]byte, 1<<10)
		separator := ""
		for i := range count {
			_, _ = rand.Read(noise)
			if _, err := fmt.Fprintf(body, pod, separator, i, base64.StdEncoding.EncodeToString(noise)); err != nil {
				return
			}
			separator = ","
		}
		_, _ = io.WriteString(body, `]}`)
	}
}
