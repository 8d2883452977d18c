package auth

import (
	"fmt"
	"net/http"
	"net/netip"
	"testing"
	"testing/synctest"
)

func TestOnlyTrustedProxiesSayWhereARequestComesFrom(t *testing.T) {
	throttle := NewThrottle(1, []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")})
	for _, c := range []struct{ remote, forwarded, want string }{
		{"192.0.2.1:1", "198.51.100.1", "192.0.2.1"},
		{"10.0.0.1:1", "", "10.0.0.1"},
		{"10.0.0.1:1", "203.0.113.9, 198.51.100.1, 10.0.0.2", "198.51.100.1"},
		{"[::ffff:10.0.0.1]:1", "[2001:db8::1]:5", "2001:db8::1"},
		{"10.0.0.1:1", "203.0.113.9, nonsense", "10.0.0.1"},
	} {
		req := &http.Request{RemoteAddr: c.remote, Header: http.Header{"X-Forwarded-For": {c.forwarded}}}
		if got := throttle.Source(req); got.String() != c.want {
			t.Errorf("from %s for %q: %s, want %s", c.remote, c.forwarded, got, c.want)
		}
	}
}

func TestOneIPv6NetworkHasOneLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		throttle, allowed := NewThrottle(5, nil), 0
		for i := range 100 {
			if throttle.Allow(netip.MustParseAddr(fmt.Sprint("2001:db8::", i))) {
				allowed++
			}
		}
		if allowed != 10 {
			t.Errorf("%d requests were allowed at once", allowed)
		}
	})
}
