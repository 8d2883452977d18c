//go:build linux

package node

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/towline-io/towline/test/bed/realnode"
	"github.com/towline-io/towline/test/expect"
)

const registryUser = "shop"

// privateRegistry is one test's own, so that the test can stop it. It asks for a password.
type privateRegistry struct {
	*httptest.Server
	t        *testing.T
	host     string
	password atomic.Pointer[string]
}

func startPrivateRegistry(t *testing.T, password string) *privateRegistry {
	t.Helper()
	r := &privateRegistry{t: t}
	r.password.Store(&password)
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if user, password, _ := req.BasicAuth(); user != registryUser || password != *r.password.Load() {
			w.Header().Set("WWW-Authenticate", `Basic realm="private"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, req)
	}))
	t.Cleanup(r.Close)
	r.host = strings.Replace(r.URL, "http://127.0.0.1", "localhost", 1) // containerd speaks plain HTTP to localhost.
	return r
}

// pullSecret returns the Secret "registry", with the current password.
func (r *privateRegistry) pullSecret() string {
	config := fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": %q}}}`, r.host, registryUser, *r.password.Load())
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: registry}, type: kubernetes.io/dockerconfigjson,
  stringData: {.dockerconfigjson: %q}}`, config)
}

// pushProgram pushes an image that has no shell. Its only file is one of busybox's commands.
func (r *privateRegistry) pushProgram(tag, user string, command ...string) {
	r.t.Helper()
	busybox, err := exec.LookPath("busybox")
	expect.NoError(r.t, err)
	layer, err := realnode.ProgramLayer(busybox, strings.TrimPrefix(command[0], "/"))
	expect.NoError(r.t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: command, User: user, Labels: map[string]string{"tag": tag}},
	})
	expect.NoError(r.t, err)
	image, err = mutate.AppendLayers(image, layer)
	expect.NoError(r.t, err)
	reference, err := name.NewTag(r.host + "/" + tag)
	expect.NoError(r.t, err)
	login := &authn.Basic{Username: registryUser, Password: *r.password.Load()}
	expect.NoError(r.t, remote.Write(reference, image, remote.WithContext(r.t.Context()), remote.WithAuth(login)))
}
