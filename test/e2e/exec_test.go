package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	clientspdy "k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// A command may exit while megabytes of its output are still on their way to a slow reader. Kubernetes then closes
// its sockets at once. If a ping from the client reaches one of them, the kernel resets the connection and drops
// what it has not sent. kubectl pings every five seconds.
//
// The next two tests run the same command with the same reader. The first shows that Towline loses nothing of its
// own. The second is the control: it has no Towline, and shows that the pings alone make the difference.

func TestTheLastBytesOfAnExecArrive(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *site{
		"one replica": func(t *testing.T) *site { return newSite(t) },
		"one hop":     newSiteOneHopAway,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t)
			s.pod()
			hub := s.as(s.hub.Config).restConfig(s.name)
			equal(t, "the outcome", execSlowly(t, hub, s.ns, noPings), wholeExec)
		})
	}
}

// It runs none of Towline, so only a new version of Kubernetes can change its outcome.
func TestKubernetesItselfLosesTheLastBytesOfAnExecThatPings(t *testing.T) {
	long(t)
	t.Parallel()
	member := shared(t)
	namespace := unique("app")
	_, err := member.StartPod(t.Context(), namespace, "shell")
	check(t, err)

	equal(t, "the outcome without pings", execSlowly(t, member.Config, namespace, noPings), wholeExec)

	// On a busy machine the command may be as slow as its reader, and then nothing is on its way when it exits.
	// If this ever times out, Kubernetes has been mended, and TestAHundredMegabytesThroughExec can stop waiting.
	lossy := eventually(t, "an exec that pings to lose its last bytes", func() (execOutcome, bool) {
		outcome := execSlowly(t, member.Config, namespace, 50*time.Millisecond)
		return outcome, outcome.bytes > 0 && outcome.bytes < wholeExec.bytes
	})
	t.Logf("%d of %d bytes arrived, and the error was %s", lossy.bytes, wholeExec.bytes, lossy.err)
}

const noPings time.Duration = 0

// execOutcome is how much output an exec gave, and its error as text.
type execOutcome struct {
	bytes int
	err   string
}

// wholeExec has more output than the sockets on the way can buffer.
var wholeExec = execOutcome{bytes: 32 << 20, err: "command terminated with exit code 3"}

// execSlowly runs a command in the pod "shell" that exits as soon as it has written its output. It speaks SPDY
// with the code that kubectl uses, but with its own period between pings.
func execSlowly(t *testing.T, server *rest.Config, namespace string, pingPeriod time.Duration) execOutcome {
	t.Helper()
	tlsConfig, err := rest.TLSConfigFor(server)
	check(t, err)
	upgrader, err := spdy.NewRoundTripperWithConfig(spdy.RoundTripperConfig{TLS: tlsConfig, PingPeriod: pingPeriod})
	check(t, err)
	transport, err := rest.HTTPWrappersForConfig(server, upgrader)
	check(t, err)

	target, err := url.Parse(server.Host + "/api/v1/namespaces/" + namespace + "/pods/shell/exec")
	check(t, err)
	script := fmt.Sprintf("head -c %d /dev/zero; exit 3", wholeExec.bytes)
	target.RawQuery = url.Values{"command": {"sh", "-c", script}, "stdout": {"true"}}.Encode()
	executor, err := remotecommand.NewSPDYExecutorForTransports(
		transport, clientspdy.NewUpgraderForStreaming(upgrader), http.MethodPost, target)
	check(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	reader := &slowReader{ctx: ctx, limiter: rate.NewLimiter(8<<20, 64<<10)}
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: reader})
	check(t, ctx.Err())
	return execOutcome{bytes: reader.bytes, err: fmt.Sprint(err)}
}

// slowReader takes a command's output at a limited number of bytes a second, and counts it.
type slowReader struct {
	ctx     context.Context
	limiter *rate.Limiter
	bytes   int
}

func (r *slowReader) Write(p []byte) (int, error) {
	if err := r.limiter.WaitN(r.ctx, len(p)); err != nil {
		return 0, err
	}
	r.bytes += len(p)
	return len(p), nil
}
