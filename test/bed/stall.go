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
	config.NextProtos, config.DisableCompression = []string{"http/1.1"}, true
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	ctx, stop = context.WithCancel(ctx)
	for i := 0; i < count && err == nil; i++ {
		var req *http.Request
		if req, err = http.NewRequestWithContext(ctx, http.MethodGet, config.Host+path, nil); err != nil {
			break
		}
		var resp *http.Response
		if resp, err = client.Do(req); err == nil && resp.StatusCode != http.StatusOK { //nolint:bodyclose // stop does.
			err = fmt.Errorf("download %d: %s", i+1, resp.Status)
		}
	}
	if err == nil {
		err = hub.awaitQuiet(ctx)
	}
	if err != nil {
		stop()
	}
	return stop, err
}

// awaitQuiet waits until the process has read next to nothing for ten polls in a row.
func (p *Process) awaitQuiet(ctx context.Context) error {
	var last, quiet int64
	return p.await(ctx, func(context.Context) error {
		counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", p.PID()))
		var read int64
		if err == nil {
			_, err = fmt.Sscanf(string(counters), "rchar: %d", &read)
		}
		if quiet++; read-last > 16<<10 {
			quiet = 0
		}
		if last = read; err == nil && quiet < 10 {
			err = errors.New("it is still reading")
		}
		return err
	})
}
