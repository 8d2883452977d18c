package bed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/towline-io/towline/test/tools"
)

// nginxConfig is what docs/networks.md gives, as one process with its files in one folder.
const nginxConfig = `daemon off;
master_process off;
pid nginx.pid;
user root; # With no worker processes it changes nothing, but the default must exist.
events {}
http {
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  map $http_upgrade $connection_upgrade { default upgrade; '' ''; }
  server {
    listen %s ssl;
    ssl_certificate tls.crt;
    ssl_certificate_key tls.key;
    client_max_body_size 0;
    location / {
      proxy_pass https://%s;
      proxy_http_version 1.1;
      proxy_set_header Upgrade $http_upgrade;
      proxy_set_header Connection $connection_upgrade;
      proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
      proxy_read_timeout %ds;
    }
  }
}
`

// WriteCertificate writes a chain for loopback and some host names to dir/tls.crt, under a new CA that
// ends it, and its key to dir/tls.key. It returns the path of the first.
func WriteCertificate(dir string, names ...string) (string, error) {
	cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, names)
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "tls.crt"), writeFiles(dir, map[string][]byte{"tls.crt": cert, "tls.key": key})
}

// StartNginx starts a real nginx in front of a hub's HTTPS port. It ends TLS with the certificate that
// WriteCertificate has put in dir, and closes connections that are idle.
func (b *Bed) StartNginx(ctx context.Context, dir, address, upstream string, idle time.Duration) (*Process, error) {
	return b.startNginx(ctx, dir, address, fmt.Sprintf(nginxConfig, address, upstream, int(idle.Seconds())))
}

// streamConfig is nginx as a load balancer that passes TCP on, after a header of the PROXY protocol.
// It dials from an address of its own, so the hub can tell it from its clients.
const streamConfig = `daemon off;
master_process off;
pid nginx.pid;
user root;
events {}
stream {
  server {
    listen %s;
    proxy_pass %s;
    proxy_bind ` + BalancerAddress + `;
    proxy_protocol on;
  }
}
`

// BalancerAddress is where the connections of StartNginxStream come from.
const BalancerAddress = "127.0.0.2"

// ErrNoStreamModule says that this machine's nginx cannot pass TCP on.
var ErrNoStreamModule = errors.New("nginx has no stream module; on Debian, install libnginx-mod-stream")

// StartNginxStream starts a real nginx that speaks the PROXY protocol to one of a hub's ports.
func (b *Bed) StartNginxStream(ctx context.Context, dir, address, upstream string) (*Process, error) {
	load, err := loadStreamModule(ctx)
	if err != nil {
		return nil, err
	}
	return b.startNginx(ctx, dir, address, load+fmt.Sprintf(streamConfig, address, upstream))
}

// loadStreamModule returns the directive that loads the module, which is empty if it is built in.
func loadStreamModule(ctx context.Context) (string, error) {
	program, err := tools.Path(ctx, "nginx")
	if err != nil {
		return "", err
	}
	if slices.Contains(strings.Fields(Run(exec.CommandContext(ctx, program, "-V"), "").Stderr), "--with-stream") {
		return "", nil
	}
	module := filepath.Join(filepath.Dir(program), "../lib/nginx/modules/ngx_stream_module.so")
	if _, err := os.Stat(module); err != nil {
		return "", ErrNoStreamModule
	}
	return fmt.Sprintf("load_module %q;\n", module), nil
}

func (b *Bed) startNginx(ctx context.Context, dir, address, text string) (*Process, error) {
	path, err := tools.Path(ctx, "nginx")
	if err != nil {
		return nil, err
	}
	config := filepath.Join(dir, "nginx.conf")
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		return nil, err
	}
	p, err := b.Spawn(dir, path, "-p", dir, "-c", config, "-e", "stderr")
	if err != nil {
		return nil, err
	}
	return p, p.AwaitPort(ctx, address)
}
