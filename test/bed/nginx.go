package bed

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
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
	path, err := tools.Path(ctx, "nginx")
	if err != nil {
		return nil, err
	}
	config := filepath.Join(dir, "nginx.conf")
	if err := os.WriteFile(config, fmt.Appendf(nil, nginxConfig, address, upstream, int(idle.Seconds())), 0o600); err != nil {
		return nil, err
	}
	p, err := b.Spawn(dir, path, "-p", dir, "-c", config, "-e", "stderr")
	if err != nil {
		return nil, err
	}
	return p, p.AwaitPort(ctx, address)
}
