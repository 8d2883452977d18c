package bed

import (
	"context"
	"net/http"
	"os/exec"
	"path/filepath"

	"github.com/towline-io/towline/pkg/client"
)

// Hub is a running towline-hub.
type Hub struct {
	*Process
	bed *Bed
	// DataDir is its data folder, and Config the first admin's configuration file.
	DataDir, Config     string
	Address, HTTPS, Ops string
}

// StartHub starts a hub with a new data folder, and any further flags.
func (b *Bed) StartHub(ctx context.Context, flags ...string) (*Hub, error) {
	dir, err := b.folder("hub")
	if err != nil {
		return nil, err
	}
	h := &Hub{bed: b, DataDir: filepath.Join(dir, "data"), Address: FreeAddress(), HTTPS: FreeAddress(), Ops: FreeAddress()}
	h.Config = filepath.Join(h.DataDir, "admin.yaml")
	args := append([]string{"serve", "--data-dir", h.DataDir, "--grpc-listen", h.Address, "--https-listen", h.HTTPS, "--ops-listen", h.Ops}, flags...)
	if h.Process, err = b.Spawn(dir, filepath.Join(b.Bin, "towline-hub"), args...); err != nil {
		return nil, err
	}
	return h, h.await(ctx, h.ready)
}

func (h *Hub) ready(ctx context.Context) error {
	_, err := Get(ctx, http.DefaultClient, "http://"+h.Ops+"/readyz")
	return err
}

// Resume starts a hub that was stopped or killed, and waits until it serves.
func (h *Hub) Resume(ctx context.Context) error {
	if err := h.Start(); err != nil {
		return err
	}
	return h.await(ctx, h.ready)
}

// CLI returns a towline command, as the first admin.
func (h *Hub) CLI(ctx context.Context, args ...string) *exec.Cmd {
	cmd := h.bed.Command(ctx, "towline", args...)
	cmd.Env = append(cmd.Env, client.ConfigEnv+"="+h.Config)
	return cmd
}

// Client returns an SDK client, as the first admin.
func (h *Hub) Client() (*client.Client, error) {
	config, err := client.LoadConfig(h.Config)
	if err != nil {
		return nil, err
	}
	return client.New(config)
}
