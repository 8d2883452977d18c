package e2e

import (
	"context"
	"crypto/x509"
	"debug/elf"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/test/bed"
)

const (
	releaseVersion = "v0.9.9+test"
	releaseSuffix  = "_" + releaseVersion + "_linux_" + runtime.GOARCH
)

// release runs what `make dist` and `make push` do, for this machine's platform alone.
func release(args ...string) bed.Result {
	flags := []string{"-version", releaseVersion, "-platforms", "linux/" + runtime.GOARCH}
	cmd := plainBed.Command(context.Background(), "release", append(flags, args...)...)
	cmd.Dir = root
	cmd.Env = append(os.Environ(), "DOCKER_CONFIG="+plainBed.Dir)
	return bed.Run(cmd, "")
}

var sharedDist = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(plainBed.Dir, "dist")
	return dir, release("-out", dir, "dist").Err()
})

func dist(t *testing.T, file string) string {
	t.Helper()
	dir, err := sharedDist()
	check(t, err)
	return filepath.Join(dir, file)
}

func imageTarball(t *testing.T, program string) v1.Image {
	t.Helper()
	image, err := tarball.ImageFromPath(dist(t, program+releaseSuffix+".image.tar"), nil)
	check(t, err)
	return image
}

// unpacked returns a program's image from its tarball, for a cluster to run.
func unpacked(t *testing.T, program string, reaches ...string) bed.Image {
	t.Helper()
	image, dir := imageTarball(t, program), t.TempDir()
	config, err := image.ConfigFile()
	check(t, err)
	untar := exec.CommandContext(t.Context(), "tar", "-x", "--no-same-owner", "-C", dir)
	untar.Stdin = mutate.Extract(image)
	check(t, untar.Run())
	return bed.Image{Files: dir, Entrypoint: config.Config.Entrypoint, Env: config.Config.Env, Reaches: reaches}
}

func command(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	result := bed.Run(cmd, "")
	if err := result.Err(); err != nil {
		t.Fatalf("%s: %v", cmd, err)
	}
	return strings.TrimSpace(result.Stdout)
}

var imageNames = []string{"towline-hub", "towline-agent", "towline-sync"}

// It builds every program a second time. test/node pushes images too, and runs them.
func TestTheImagesThatArePushedAreThoseInTheTarballs(t *testing.T) {
	long(t)
	t.Parallel()
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	prefix := strings.TrimPrefix(server.URL, "http://") + "/team"
	check(t, release("push", prefix).Err())
	for _, program := range imageNames {
		tag, err := name.NewTag(prefix + "/" + program + ":v0.9.9-test")
		check(t, err)
		pulled, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
		check(t, err)
		pulledID, err := pulled.ConfigName()
		check(t, err)
		packedID, err := imageTarball(t, program).ConfigName()
		check(t, err)
		equal(t, "the ID of a second build", pulledID, packedID)
	}
}

func TestEachImageHasAStaticProgramAUserAndPublicCAs(t *testing.T) {
	t.Parallel()
	for _, program := range imageNames {
		config, err := imageTarball(t, program).ConfigFile()
		check(t, err)
		equal(t, "the user", config.Config.User, "65532:65532")

		image := unpacked(t, program)
		binary := filepath.Join(image.Files, image.Entrypoint[0])
		equal(t, "the version", command(t, "", nil, binary, "--version"), filepath.Base(binary)+" version "+releaseVersion)
		linked, err := elf.Open(binary)
		check(t, err)
		equal(t, "whether it is static", linked.Section(".interp") == nil, true)
		check(t, linked.Close())
		roots, err := os.ReadFile(filepath.Join(image.Files, "etc/ssl/certs/ca-certificates.crt"))
		check(t, err)
		equal(t, "whether it has public CAs", x509.NewCertPool().AppendCertsFromPEM(roots), true)
	}
}

// followREADME runs the README's commands for one's own clusters in a folder, with the programs in another.
func followREADME(t *testing.T, dir, bin, version string) {
	t.Helper()
	readme, err := os.ReadFile(filepath.Join(root, "README.md"))
	check(t, err)
	_, section, _ := strings.Cut(string(readme), "## With your own clusters")
	section, _, _ = strings.Cut(section, "\n## ")
	member := ownMember(t, 1)
	env := []string{
		"PATH=" + bin + ":" + filepath.Dir(testBed.Tools["kubectl"]) + ":" + os.Getenv("PATH"),
		"KUBECONFIG=" + member.Kubeconfig,
		"KUBECACHEDIR=" + t.TempDir(),
	}
	var said strings.Builder
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		for line := range strings.Lines(strings.ReplaceAll(block[1], "hub.example.com", "127.0.0.1")) {
			switch exported, isExport := strings.CutPrefix(strings.TrimSpace(line), "export "); {
			case strings.HasPrefix(line, "make "): // That is how the programs came to be here.
			case isExport:
				env = append(env, exported)
			case strings.HasPrefix(line, "towline-hub serve"):
				ports := fmt.Sprintf("TOWLINE_GRPC_LISTEN=%s TOWLINE_HTTPS_LISTEN=%s TOWLINE_OPS_LISTEN=127.0.0.1:0",
					bed.FreeAddress(), bed.FreeAddress())
				hub, err := testBed.Spawn(t.TempDir(), "bash", "-c", fmt.Sprintf("cd %q && %s exec %q/%s", dir, ports, bin, line))
				check(t, err)
				supervise(t, "hub", hub)
				logs(t, hub, "serving:")
			default:
				said.WriteString(command(t, dir, env, "bash", "-euo", "pipefail", "-c", line) + "\n")
			}
			if strings.HasPrefix(line, "towline join") { // This cluster runs no container.
				agent, err := member.StartProgram(t.Context(), filepath.Join(bin, "towline-agent"), install.DefaultNamespace)
				check(t, err)
				supervise(t, "agent", agent.Process)
			}
		}
	}
	contains(t, said.String(), "Running", "oslo  Ready", "/login#")
	contains(t, command(t, dir, env, "bash", "-c", "towline get clusters -o wide"), version)
	contains(t, command(t, dir, env, "bash", "-c", "towline version"), "client: "+version, "hub:    "+version)
}

func TestTheArchiveRunsTheREADME(t *testing.T) {
	t.Parallel()
	verified := command(t, dist(t, ""), nil, "sha256sum", "--strict", "-c", "checksums.txt")
	contains(t, verified, ".tar.gz: OK", "towline-agent"+releaseSuffix+".image.tar: OK")
	dir := t.TempDir()
	command(t, dir, nil, "tar", "-xf", dist(t, "towline"+releaseSuffix+".tar.gz"))
	dir = filepath.Join(dir, "towline"+releaseSuffix)
	followREADME(t, dir, dir, releaseVersion)
}

func TestGoInstallFromGitRunsTheREADME(t *testing.T) {
	long(t)
	t.Parallel()
	const module, version = "github.com/towline-io/towline", "v0.9.8"
	repository, dir := t.TempDir(), t.TempDir()
	env := []string{
		"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
	const publish = `tar -c --exclude ./.git --exclude ./.tools --exclude ./bin --exclude ./dist . | tar -x -C "$0"
		cd "$0"
		git init -q
		git add .
		git -c user.name=test -c user.email=test@example.com commit -qm test
		git tag "$1"`
	command(t, root, env, "bash", "-euc", publish, repository, version)

	// A cache of its own keeps this version out of the user's, which serves the other modules.
	cached := strings.Fields(command(t, root, nil, "go", "env", "GOMODCACHE", "GOPROXY"))
	env = append(env,
		"GOBIN="+dir, "GOMODCACHE="+t.TempDir(), "GOPROXY=file://"+cached[0]+"/cache/download,"+cached[1],
		"GOPRIVATE="+module, "GONOPROXY="+module, "GOSUMDB=off", "GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0", "GOWORK=off")
	command(t, dir, env, "go", "install", module+"/cmd/...@"+version)
	for _, program := range []string{"hub", "agent"} {
		check(t, os.Rename(filepath.Join(dir, program), filepath.Join(dir, "towline-"+program)))
	}
	check(t, os.CopyFS(filepath.Join(dir, "examples"), os.DirFS(filepath.Join(root, "examples"))))
	followREADME(t, dir, dir, version)
}

func TestTheSystemdUnitStartsAHub(t *testing.T) {
	t.Parallel()
	unit, err := os.ReadFile(filepath.Join(root, "deploy/systemd/towline-hub.service"))
	check(t, err)
	start := regexp.MustCompile(`(?m)^ExecStart=/usr/local/bin/(.*)`).FindStringSubmatch(string(unit))[1]
	state := regexp.MustCompile(`(?m)^StateDirectory=(.*)`).FindStringSubmatch(string(unit))[1]
	dir := t.TempDir()
	args := strings.Fields(strings.Replace(start, " /var/lib/"+state, " "+dir, 1))
	args[0] = filepath.Join(plainBed.Bin, args[0])
	ports := []string{"TOWLINE_GRPC_LISTEN=127.0.0.1:0", "TOWLINE_HTTPS_LISTEN=127.0.0.1:0", "TOWLINE_OPS_LISTEN=127.0.0.1:0"}
	hub, err := plainBed.Spawn(dir, "env", append(ports, args...)...)
	check(t, err)
	logs(t, hub, "serving")
	_, err = os.Stat(filepath.Join(dir, "admin.yaml"))
	check(t, err)
	equal(t, "the exit code when it is stopped", hub.Stop(), 0)
}
