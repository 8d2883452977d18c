package dial

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/towline-io/towline/internal/transport/socket"
)

// maxHeader bounds the header of an answer to [Upgrade].
const maxHeader = 64 << 10

// Proxy says which addresses go through a CONNECT proxy. The zero value is none.
type Proxy struct {
	url     *url.URL
	noProxy string
}

// ProxyFromEnvironment reads HTTPS_PROXY and NO_PROXY, in either case. As in other Go programs,
// loopback addresses never go through a proxy.
func ProxyFromEnvironment() (Proxy, error) {
	value := func(name string) string { return cmp.Or(os.Getenv(name), os.Getenv(strings.ToLower(name))) }
	proxy, err := ParseProxy(value("HTTPS_PROXY"), value("NO_PROXY"))
	if err != nil {
		return Proxy{}, fmt.Errorf("$HTTPS_PROXY: %w", err)
	}
	return proxy, nil
}

// ParseProxy reads a proxy's URL, which may be empty. Its error does not quote a password.
func ParseProxy(raw, noProxy string) (Proxy, error) {
	raw = strings.TrimSpace(raw)
	if raw == "" {
		return Proxy{}, nil
	}
	if !strings.Contains(raw, "://") {
		raw = "http://" + raw
	}
	u, err := url.Parse(raw)
	if err != nil || !isProxyURL(u) {
		return Proxy{}, errors.New("the proxy's URL is not valid; write http[s]://[USER:PASSWORD@]HOST[:PORT], " +
			"with any special characters in the password percent-encoded")
	}
	return Proxy{u, noProxy}, nil
}

func isProxyURL(u *url.URL) bool {
	// A password with a bare '/', '?' or '#' leaves its rest in one of these, and its start in the host.
	rest := strings.Trim(u.Path, "/") + u.RawQuery + u.Fragment
	return (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "" && rest == ""
}

// Settings returns the proxy's URL, with any password, and the addresses that go round it.
func (p Proxy) Settings() string {
	if p.url == nil {
		return ""
	}
	return p.url.String() + " " + p.noProxy
}

func (p Proxy) forAddress(hostPort string) *url.URL {
	if p.url == nil {
		return nil
	}
	rules := httpproxy.Config{HTTPSProxy: p.url.Host, NoProxy: p.noProxy}
	if applies, _ := rules.ProxyFunc()(&url.URL{Scheme: "https", Host: hostPort}); applies == nil {
		return nil
	}
	return p.url
}

// For returns the HOST:PORT of the proxy that an address is dialled through, or "" for none.
func (p Proxy) For(hostPort string) string {
	if proxy := p.forAddress(hostPort); proxy != nil {
		return addressOf(proxy)
	}
	return ""
}

func addressOf(proxy *url.URL) string {
	return net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), map[string]string{"http": "80", "https": "443"}[proxy.Scheme]))
}

// connect asks a proxy for a connection. The proxy resolves the name, which the caller may be unable to.
func (d Dialer) connect(ctx context.Context, proxy *url.URL, hostPort string) (net.Conn, error) {
	at := addressOf(proxy)
	conn, err := direct(ctx, at)
	if err == nil && proxy.Scheme == "https" {
		conn, err = d.handshake(ctx, conn, at)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach the proxy %s: %w", at, err)
	}
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: hostPort}, Host: hostPort, Header: http.Header{}}
	if user := proxy.User; user != nil {
		password, _ := user.Password()
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	conn, err = Upgrade(ctx, conn, req, func(resp *http.Response) error {
		switch code := resp.StatusCode; {
		case code/100 == 2:
			return nil
		case code == http.StatusProxyAuthRequired:
			return errors.New("407 Proxy Authentication Required; check the user and password in HTTPS_PROXY")
		default: // The proxy's own words are left out, since they may quote the request.
			return fmt.Errorf("%d %s; if it allows only port 443, use a wss:// address", code, http.StatusText(code))
		}
	})
	if err != nil {
		return nil, fmt.Errorf("the proxy %s made no connection to %s: %w", at, hostPort, err)
	}
	return conn, nil
}

// Upgrade sends a request after which conn stops being HTTP, and returns conn from that point on if
// check accepts the answer. Otherwise it closes conn.
func Upgrade(ctx context.Context, conn net.Conn, req *http.Request, check func(*http.Response) error) (net.Conn, error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	reader := bufio.NewReader(io.LimitReader(conn, maxHeader))
	err := exchange(conn, reader, req, check)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return socket.Rewind(conn, reader), nil
}

func exchange(to io.Writer, from *bufio.Reader, req *http.Request, check func(*http.Response) error) error {
	if err := req.Write(to); err != nil {
		return err
	}
	resp, err := http.ReadResponse(from, req) //nolint:bodyclose // The body is the connection.
	if err != nil {
		return err
	}
	return check(resp)
}
