package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/towline-io/towline/internal/transport/dial"
	"github.com/towline-io/towline/test/bed"
)

// route is one way from the client to the backend. Each has two processes in between, with TLS
// from the client to the first and mutual TLS between the two.
type route struct {
	name string
	dial func(context.Context) (net.Conn, error)
}

// open returns a connection on which the backend has been asked for something.
func (r route) open(ctx context.Context, ask byte) (net.Conn, error) {
	conn, err := r.dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.name, err)
	}
	_, err = conn.Write([]byte{ask})
	return conn, err
}

// dialTLS gives the peers the same tuned socket as Towline's own client has.
func dialTLS(ctx context.Context, address string, config *tls.Config) (net.Conn, error) {
	conn, err := dial.Dialer{}.TCP(ctx, address)
	if err != nil {
		return nil, err
	}
	secured := tls.Client(conn, config)
	return secured, secured.HandshakeContext(ctx)
}

// spawn starts a program in a folder of its own, and waits for it to listen on address.
func (l *lab) spawn(ctx context.Context, address, path string, args ...string) error {
	dir, err := os.MkdirTemp(l.Dir, "")
	if err != nil {
		return err
	}
	p, err := l.Spawn(dir, path, args...)
	if err != nil {
		return err
	}
	return p.AwaitPort(ctx, address)
}

// startServer starts one of this program's own servers, and returns its address.
func (l *lab) startServer(ctx context.Context, kind string, args ...string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	address := bed.FreeAddress()
	return address, l.spawn(ctx, address, self, append([]string{kind, address}, args...)...)
}

// towlineRoute joins the cluster with a forward to the backend, and any further flags.
func (l *lab) towlineRoute(ctx context.Context, backend string, flags ...string) (route, error) {
	forward := func(ctx context.Context) (net.Conn, error) { return l.api.Forward(ctx, cluster, "backend") }
	err := l.join(ctx, append(flags, "--allow-forward", "backend="+backend)...)
	return route{"Towline", forward}, err
}

func (l *lab) relayRoute(ctx context.Context, backend string, config *tls.Config) (route, error) {
	far, err := l.startServer(ctx, "relay", l.Dir, "tcp", backend)
	if err != nil {
		return route{}, err
	}
	near, err := l.startServer(ctx, "relay", l.Dir, "tls", far)
	if err != nil {
		return route{}, err
	}
	return route{"TLS relay", func(ctx context.Context) (net.Conn, error) { return dialTLS(ctx, near, config) }}, nil
}

// konnectivityRoute runs konnectivity's server in the mode that takes any TCP client, and its agent.
func (l *lab) konnectivityRoute(ctx context.Context, backend string, config *tls.Config) (route, error) {
	const host = "127.0.0.1"
	port := func(address string) string { return strings.TrimPrefix(address, host+":") }
	front, back, health := bed.FreeAddress(), bed.FreeAddress(), bed.FreeAddress()
	cert, key := filepath.Join(l.Dir, "tls.crt"), filepath.Join(l.Dir, "tls.key")
	err := l.spawn(ctx, back, filepath.Join(l.Bin, "konnectivity-server"), "--mode=http-connect",
		"--server-bind-address="+host, "--server-port="+port(front), "--server-cert="+cert, "--server-key="+key, "--server-ca-cert="+cert,
		"--agent-bind-address="+host, "--agent-port="+port(back), "--cluster-cert="+cert, "--cluster-key="+key, "--cluster-ca-cert="+cert,
		"--admin-bind-address="+host, "--admin-port="+port(bed.FreeAddress()),
		"--health-bind-address="+host, "--health-port="+port(bed.FreeAddress()), "--v=0")
	if err != nil {
		return route{}, err
	}
	err = l.spawn(ctx, health, filepath.Join(l.Bin, "konnectivity-agent"),
		"--proxy-server-host="+host, "--proxy-server-port="+port(back), "--agent-cert="+cert, "--agent-key="+key, "--ca-cert="+cert,
		"--admin-bind-address="+host, "--admin-server-port="+port(bed.FreeAddress()),
		"--health-server-host="+host, "--health-server-port="+port(health), "--v=0")
	if err != nil {
		return route{}, err
	}
	r := route{"konnectivity", func(ctx context.Context) (net.Conn, error) {
		conn, err := dialTLS(ctx, front, config)
		if err != nil {
			return nil, err
		}
		connect := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: backend}, Host: backend}
		return dial.Upgrade(ctx, conn, connect, func(resp *http.Response) error {
			if resp.StatusCode != http.StatusOK {
				return errors.New(resp.Status)
			}
			return nil
		})
	}}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return r, bed.Poll(ctx, func() error {
		_, err := bed.Get(ctx, http.DefaultClient, "http://"+health+"/readyz")
		return err
	})
}
