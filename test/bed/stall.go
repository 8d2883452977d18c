package bed

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"

	"k8s.io/client-go/rest"
)

// StallReaders starts downloads of a path, each on a connection of its own, and reads none of them.
// It returns once they are stalled, which it takes from the hub's having stopped reading.
func StallReaders(ctx context.Context, config *rest.Config, path string, count int, hub *Process) (stop func(), err error) {
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"}
	config.DisableCompression = true
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	ctx, stop = context.WithCancel(ctx)
	for i := range count {
		if err := startDownload(ctx, client, config.Host+path); err != nil {
			stop()
			return stop, fmt.Errorf("download %d: %w", i+1, err)
		}
	}
	if err := hub.awaitQuiet(ctx); err != nil {
		stop()
		return stop, err
	}
	return stop, nil
}

// startDownload gets the header of an answer, and leaves its body unread until ctx ends.
func startDownload(ctx context.Context, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req) //nolint:bodyclose // The end of ctx closes it.
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status)
	}
	return nil
}

// awaitQuiet waits until the process has read next to nothing for ten polls in a row.
func (p *Process) awaitQuiet(ctx context.Context) error {
	var last, quiet int64
	return p.await(ctx, func(context.Context) error {
		counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", p.PID()))
		if err != nil {
			return err
		}
		var read int64
		if _, err := fmt.Sscanf(string(counters), "rchar: %d", &read); err != nil {
			return err
		}
		quiet++
		if read-last > 16<<10 {
			quiet = 0
		}
		last = read
		if quiet < 10 {
			return errors.New("it is still reading")
		}
		return nil
	})
}
