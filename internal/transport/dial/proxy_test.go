package dial

import (
	"strings"
	"testing"
)

func TestABadProxyURLIsNotQuoted(t *testing.T) {
	for _, raw := range []string{
		"http://me:hunter2/x@proxy", "me:1#hunter2@proxy", "socks5://me:hunter2@proxy", "http://me:hunter2%@proxy", "http://me:hunter2@",
	} {
		if _, err := ParseProxy(raw, ""); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", raw, err)
		}
	}
}

func TestNoProxy(t *testing.T) {
	proxy, err := ParseProxy("proxy:3128", ".corp.test, 10.0.0.0/8")
	if err != nil {
		t.Fatal(err)
	}
	for address, want := range map[string]bool{
		"hub.test:443": true, "hub.corp.test:443": false, "10.1.2.3:7443": false, "localhost:7443": false,
	} {
		if got := proxy.forAddress(address) != nil; got != want {
			t.Errorf("%s goes through the proxy: %t", address, got)
		}
	}
}
