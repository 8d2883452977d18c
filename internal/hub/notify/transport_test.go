package notify

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/test/expect"
)

// problemOf posts over the real network, and returns what went wrong.
func problemOf(t *testing.T, settings Settings, address string) string {
	t.Helper()
	service, err := New(Config{Settings: settings})
	expect.NoError(t, err)
	return service.post(t.Context(), formatWebhook, &storev1.Receiver{Url: address}, store.Notification{Body: []byte("{}")}).problem
}

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func TestNoRedirectIsFollowed(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		expect.Equal(t, "the path", r.URL.Path, "/hook")
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	})
	expect.Contains(t, problemOf(t, Settings{}, server.URL+"/hook"), "307", "follows no redirect")
}

func TestAPasswordInTheAddressIsSentAsBasicAuth(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "ann" || password != "pw" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	expect.Equal(t, "the problem", problemOf(t, Settings{}, strings.Replace(server.URL, "//", "//ann:pw@", 1)), "")
}

func TestErrorsOfTheNetworkAreInTheHubsOwnWords(t *testing.T) {
	raw := func(response string) string {
		return serve(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			conn, _, err := http.NewResponseController(w).Hijack()
			expect.NoError(t, err)
			_, _ = io.WriteString(conn, response)
			_ = conn.Close()
		}).URL
	}
	plain := serve(t, http.NotFound)
	wants := map[string]string{
		raw(""):                           "the connection was closed without an answer",
		raw("what about /hook?\r\n\r\n"):  "the request failed before there was a valid HTTP answer",
		raw("HTTP/1.1 500 /hook\r\n\r\n"): "the receiver answered 500 Internal Server Error",
		"https" + plain.URL[len("http"):]: "the port does not speak TLS",
	}
	closed := serve(t, http.NotFound)
	closed.Close()
	wants[closed.URL] = "connection refused"
	for address, want := range wants {
		expect.Equal(t, "the problem", problemOf(t, Settings{}, address+"/hook"), want)
	}
}

func TestAPrivateCAMustBeGiven(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	expect.Contains(t, problemOf(t, Settings{}, server.URL), "--notifier-ca")

	settings := Settings{CAFile: filepath.Join(t.TempDir(), "ca.crt")}
	expect.NoError(t, os.WriteFile(settings.CAFile, []byte("no certificate"), 0o600))
	if _, err := New(Config{Settings: settings}); err == nil {
		t.Error("a file with no certificate is accepted")
	}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	expect.NoError(t, os.WriteFile(settings.CAFile, certificate, 0o600))
	expect.Equal(t, "the problem", problemOf(t, settings, server.URL), "")
}

// The receiver's name is only ever given to the proxy, which answers by itself.
func TestMessagesGoThroughAProxy(t *testing.T) {
	proxy := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodConnect || r.Host != "receiver.test" {
			w.WriteHeader(http.StatusProxyAuthRequired)
		}
	})
	settings := Settings{Proxy: proxy.URL, NoProxy: ".direct.test"}
	expect.Equal(t, "the problem", problemOf(t, settings, "http://receiver.test/hook"), "")
	expect.Contains(t, problemOf(t, settings, "https://receiver.test/hook"), "the proxy answered 407")

	pick, err := settings.proxy()
	expect.NoError(t, err)
	direct, err := parseURL("https://a.direct.test/hook")
	expect.NoError(t, err)
	if picked, err := pick(direct); picked != nil || err != nil {
		t.Errorf("a host that needs no proxy gets %v, %v", picked, err)
	}
	if _, err := New(Config{Settings: Settings{Proxy: "user:s3cr3t@proxy"}}); err == nil || strings.Contains(err.Error(), "s3cr3t") {
		t.Errorf("a bad proxy gives %v", err)
	}
}
