package hubtest

import (
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
)

// HTTPClient returns a client for "https://" + [HTTPSAddress] and "http://" + [OpsAddress]. It reaches nothing else.
func (h *Hub) HTTPClient() *http.Client {
	return &http.Client{Transport: &http.Transport{
		DialContext:       func(ctx context.Context, _, address string) (net.Conn, error) { return h.Dial(ctx, address) },
		TLSClientConfig:   h.TLSConfig(),
		DisableKeepAlives: true,
	}}
}

// Get returns the status and the body of a path on the HTTPS port, asked for with the client's token.
func (c *Client) Get(path string) (code int, body string) {
	c.t.Helper()
	return c.hub.get("https://"+HTTPSAddress+path, c.Token)
}

// Metrics returns the text of /metrics.
func (h *Hub) Metrics() string {
	h.t.Helper()
	code, body := h.get("http://"+OpsAddress+"/metrics", "")
	Equal(h.t, code, http.StatusOK)
	return body
}

// Metric returns the sum of the series that start with a prefix, such as `name` or `name{label="value"`.
func (h *Hub) Metric(prefix string) float64 {
	h.t.Helper()
	var sum float64
	for line := range strings.Lines(h.Metrics()) {
		if !strings.HasPrefix(line, prefix) {
			continue
		}
		fields := strings.Fields(line)
		value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
		Check(h.t, err)
		sum += value
	}
	return sum
}

func (h *Hub) get(url, token string) (code int, body string) {
	h.t.Helper()
	req, err := http.NewRequestWithContext(h.t.Context(), http.MethodGet, url, nil)
	Check(h.t, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := h.HTTPClient().Do(req)
	Check(h.t, err)
	defer func() { _ = resp.Body.Close() }()
	data, err := io.ReadAll(resp.Body)
	Check(h.t, err)
	return resp.StatusCode, string(data)
}
