package e2e

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/test/bed"
)

// execProtocol is a way for kubectl to reach a pod.
type execProtocol struct {
	name      string
	webSocket bool
	// oneHop says that kubectl's replica of the hub is not the agent's.
	oneHop bool
}

var execProtocols = []execProtocol{{name: "WebSocket", webSocket: true}, {name: "SPDY"}, {name: "one hop", oneHop: true}}

// kubectlCommand returns a kubectl command in a site's namespace. Its words are separated by spaces, but for those in more.
type kubectlCommand func(words string, more ...string) *exec.Cmd

// overEachProtocol runs a test once for each of execProtocols.
func overEachProtocol(t *testing.T, test func(*testing.T, execProtocol)) {
	t.Parallel()
	for _, protocol := range execProtocols {
		t.Run(protocol.name, func(t *testing.T) {
			t.Parallel()
			test(t, protocol)
		})
	}
}

// start returns a new site, and a kubectl that reaches it in this way.
func (p execProtocol) start(t *testing.T) (*site, kubectlCommand) {
	t.Helper()
	var s *site
	if p.oneHop {
		s = newSiteOneHopAway(t)
	} else {
		s = newSite(t)
	}
	u := s.as(s.hub.Config)
	return s, func(words string, more ...string) *exec.Cmd {
		cmd := u.command(s.in()+words, more...)
		cmd.Env = append(cmd.Env,
			fmt.Sprint("KUBECTL_REMOTE_COMMAND_WEBSOCKETS=", p.webSocket), fmt.Sprint("KUBECTL_PORT_FORWARD_WEBSOCKETS=", p.webSocket))
		return cmd
	}
}

// checkUsed is needed since kubectl falls back from one protocol to the other in silence. A WebSocket starts with a GET.
func (p execProtocol) checkUsed(s *site) {
	s.t.Helper()
	eventually(s.t, "the records of the upgrades", func() (string, bool) {
		methods := sets.New[string]()
		for _, r := range all(s.t, s.api.ListAuditRecords(s.t.Context(), nil)) {
			if r.GetStatus() == http.StatusSwitchingProtocols {
				methods.Insert(r.GetMethod())
			}
		}
		return fmt.Sprint(sets.List(methods)), methods.Len() == 1 && methods.Has(http.MethodGet) == p.webSocket
	})
}

func TestExecAttachCopyAndPortForward(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, protocol execProtocol) {
		s, kubectl := protocol.start(t)
		s.pod()
		result := bed.Run(kubectl("exec -i shell -- sh -c", "cat; echo oops >&2; exit 7"), "hello")
		equal(t, "the output", result.Stdout, "hello")
		equal(t, "the exit code", result.Code, 7)
		contains(t, result.Stderr, "oops")
		begin(t, kubectl("attach -i shell")).echoes("attached")

		there, back := writeTemp(t, "there", "copied"), filepath.Join(t.TempDir(), "back")
		check(t, bed.Run(kubectl("cp "+there+" shell:file"), "").Err())
		check(t, bed.Run(kubectl("cp shell:file "+back), "").Err())
		copied, err := os.ReadFile(back)
		check(t, err)
		equal(t, "the copy", string(copied), "copied")

		_, port, _ := net.SplitHostPort(echoServer(t))
		echoesAt(t, strings.Fields(begin(t, kubectl("port-forward --address 127.0.0.1 shell :"+port)).await("Forwarding from"))[2])

		viewer := kubectl("exec --token " + s.createUser("vic --role viewer").Token + " shell -- true")
		contains(t, bed.Run(viewer, "").Stderr, `User "towline:vic" cannot create resource "pods/exec"`)
		protocol.checkUsed(s)
	})
}

// milestone is a writer that says when it has been given a number of bytes.
type milestone struct {
	left    int
	reached func() error
}

func (m *milestone) Write(p []byte) (int, error) {
	m.left -= len(p)
	if m.left > 0 {
		return len(p), nil
	}
	return len(p), m.reached()
}

func TestAHundredMegabytesThroughExec(t *testing.T) {
	overEachProtocol(t, func(t *testing.T, protocol execProtocol) {
		if protocol.oneHop {
			long(t)
		}
		s, kubectl := protocol.start(t)
		dir := s.pod()
		sent, received, stderr := sha256.New(), sha256.New(), &bytes.Buffer{}
		arrived := &milestone{left: 100e6, reached: func() error { return os.WriteFile(filepath.Join(dir, "arrived"), nil, 0o600) }}
		// The pod takes it all before it sends any, so the EOF must arrive.
		// It exits only once all has arrived, since kubectl's pings can make Kubernetes lose the last bytes of a
		// command that has exited. TestKubernetesItselfLosesTheLastBytesOfAnExecThatPings shows that without Towline,
		// and TestTheLastBytesOfAnExecArrive is the exact test of a command that exits at once.
		cmd := kubectl("exec -i shell -- sh -c", "cat > file; cat file; rm file; until [ -e arrived ]; do sleep 0.05; done; exit 3")
		cmd.Stdin = io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), 100e6), sent)
		cmd.Stdout = io.MultiWriter(received, arrived)
		cmd.Stderr = stderr
		_ = cmd.Run()
		equal(t, "the exit code after "+stderr.String(), cmd.ProcessState.ExitCode(), 3)
		equal(t, "the hash", fmt.Sprintf("%x", received.Sum(nil)), fmt.Sprintf("%x", sent.Sum(nil)))

		revoked := begin(t, kubectl("exec --token "+s.createUser("eve --role editor").Token+" -i shell -- cat"))
		revoked.echoes("open")
		s.towline("delete user eve")
		equal(t, "the exit code of an exec whose user was deleted", revoked.end(), 1)
		cut := begin(t, kubectl("exec shell -- yes"))
		cut.await("y")
		s.goOffline()
		equal(t, "the exit code of an exec whose tunnel was cut", cut.end(), 1)
		s.comeBack()
		stopped := begin(t, kubectl("exec -i shell -- cat"))
		stopped.echoes("open")
		s.hub.Stop()
		equal(t, "the exit code of an exec whose hub stopped", stopped.end(), 1)
		s.resume()
		protocol.checkUsed(s)
	})
}

// follow starts `get -w` and `logs -f` on the site's pod, and returns the function that checks that
// one more line reaches each.
func (s *site) follow(u *user) (watch, log *session, step func(line string)) {
	s.t.Helper()
	file, err := os.Create(filepath.Join(s.pod(), "log"))
	check(s.t, err)
	s.t.Cleanup(func() { check(s.t, file.Close()) })
	watch = begin(s.t, u.command(s.in()+"get configmaps -w -o name"))
	log = begin(s.t, u.command(s.in()+"logs -f shell"))
	return watch, log, func(line string) {
		s.t.Helper()
		s.kubectl("", "create", "configmap", line)
		watch.await(line)
		_, err := fmt.Fprintln(file, line)
		check(s.t, err)
		log.await(line)
	}
}

func TestOpenStreamsEndWithTheRightToThem(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--heartbeat=1h")
	s := f.join(shared(t), "site", "--label", "env=prod")
	endless := s.endlessLog()
	s.kubectl("", "create", "configmap", "a")
	bystander := begin(t, f.as(f.hub.Config).command(s.in()+"exec -i shell -- cat"))
	for i, command := range []string{
		"delete user USER", "delete token TOKEN", "set user USER --role viewer", "set user USER --cluster-selector env=lab",
		"set cluster site --mode maintenance", "label cluster site env=lab", "delete cluster site",
	} {
		bystander.echoes("still here")
		f.towline("set cluster site --mode active")
		f.towline("label cluster site env=prod")
		u := f.newUser(fmt.Sprintf("user-%d --role editor --cluster-selector env=prod", i))
		watch := begin(t, u.command(s.in()+"get configmaps -w -o name"))
		shell := begin(t, u.command(s.in()+"exec -i shell -- cat"))
		watch.await("configmap/a")
		shell.echoes("open")
		stop, err := bed.StallReaders(t.Context(), u.restConfig("site"), endless, 1, f.hub.Process)
		check(t, err)
		f.towline(strings.NewReplacer("USER", u.endpoint.User, "TOKEN", u.endpoint.Token).Replace(command))
		watch.end()
		equal(t, "the exit code of an exec after "+command, shell.end(), 1)
		eventually(t, "the stalled download to end after "+command, func() (int, bool) {
			open := metric(t, f.hub.Ops, "towline_tunnel_open_requests")
			return open, open <= 1
		})
		stop()
	}
	equal(t, "the exit code of the admin's exec", bystander.end(), 1)
}

func TestOneTokenEndsAndAnotherGoesOn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.pod()
	eve := s.newUser("eve --role editor")
	lasting := begin(t, eve.command(s.in()+"exec -i shell -- cat"))
	lasting.echoes("open")
	watch, err := eve.api.Clusters.WatchClusters(t.Context(), &towlinev1.WatchClustersRequest{Name: "later"})
	check(t, err)
	_, err = watch.Recv()
	check(t, err)

	brief := s.token("--user eve --ttl 15s")
	expiring := begin(t, eve.command(s.in()+"--token "+brief+" exec -i shell -- cat"))
	expiring.echoes("open")
	equal(t, "the exit code when the token expires", expiring.end(), 1)
	eve.kubectlFails("get pods --token "+brief, "expired")
	equal(t, "the number of tokens", len(strings.Fields(s.towline("get user-tokens --user eve -o name").Stdout)), 2)
	s.towline("delete token " + strings.Split(brief, "_")[1])
	s.refuses("", "delete token "+brief, "there is no token")

	lasting.echoes("still open")
	s.towline("create cluster later")
	_, err = watch.Recv()
	check(t, err)
	s.towline("set user eve --group on-call")
	err = endOfStream(watch.Recv)
	equal(t, "why the watch ended", rpcerr.Reason(err), towlinev1.ErrorReason_ERROR_REASON_WATCH_EXPIRED)
}

func TestOpenCallsFailWhenTheLinkGoesSilent(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	relay := f.relay()
	s := f.join(shared(t), "site", "--hub", relay.Address)
	u := f.as(f.hub.Config)
	watch, log, step := s.follow(u)
	step("one")
	step("two")
	shell := begin(t, u.command(s.in()+"exec -i shell -- cat"))
	shell.echoes("open")
	relay.Refuse(true)
	defer relay.Stall(true, true)()
	u.get("/clusters/site/version").isStatus(t, http.StatusServiceUnavailable, "site")
	watch.end() // kubectl ends any watch with 0.
	equal(t, "the exit code of logs -f", log.end(), 1)
	equal(t, "the exit code of exec", shell.end(), 1)
}

func TestStalledReadersBlockNobodyElse(t *testing.T) {
	t.Parallel()
	const readers = 20
	s := newSite(t, fmt.Sprint("--max-tunnels-per-user=", readers))
	greedy := s.newUser("greedy --role viewer")
	stop, err := bed.StallReaders(t.Context(), greedy.restConfig("site"), s.endlessLog(), readers, s.hub.Process)
	check(t, err)
	defer stop()
	greedy.get("/clusters/site/version").isStatus(t, http.StatusTooManyRequests, "--max-tunnels-per-user")
	contains(t, s.as(s.hub.Config).kubectl("", s.in()+"get pods"), "shell")
	s.ship("app --wait", configMap("a", "1"), bulkySecret())
	seen := s.cluster("site").GetStatus().GetLastSeenTime().AsTime()
	s.awaitCluster("site", "sent a heartbeat", func(c *towlinev1.Cluster) bool { return c.GetStatus().GetLastSeenTime().AsTime().After(seen) })
	equal(t, "the number of Disconnected events", s.events("Disconnected"), 0)
	equal(t, "the number of open requests", metric(t, s.hub.Ops, "towline_tunnel_open_requests"), readers)
}

func TestCancelledRequestsLeaveNothingBehind(t *testing.T) {
	long(t)
	t.Parallel()
	s := newFleetIn(t, plainBed, "--heartbeat=15s").join(ownMemberIn(t, plainBed, 0), "site")
	u := s.as(s.hub.Config)
	equal(t, "the code", u.get("/clusters/site/version").code, http.StatusOK)
	watches := regexp.MustCompile(`(?m)^apiserver_longrunning_requests\{.*resource="limitranges",scope="namespace".*\} (\d+)$`)
	usage := func() []int {
		return []int{goroutines(t, s.hub.Ops), descriptors(t, s.hub.PID()), goroutines(t, s.agent.Ops), descriptors(t, s.agent.PID())}
	}
	before := usage()

	u.cancelWatches(5000)
	eventually(t, "the cluster's watches to end", func() (string, bool) {
		open := watches.FindStringSubmatch(s.kubectl("", "get", "--raw", "/metrics"))
		return fmt.Sprint(open), open != nil && open[1] == "0"
	})
	// Pools keep some connections for a minute and a half.
	eventually(t, fmt.Sprint("the goroutines and descriptors of hub and agent to go back to ", before), func() ([]int, bool) {
		now := usage()
		return now, slices.EqualFunc(now, before, func(now, before int) bool { return now <= before+8 })
	})
}

// descriptors counts a process's open files, but for those of the database's pool, which is bounded and never shrinks.
func descriptors(t *testing.T, pid int) (count int) {
	t.Helper()
	links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	if err != nil || len(links) == 0 {
		t.Fatal("cannot list the open files", err)
	}
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil && !strings.Contains(target, "/hub.db") {
			count++
		}
	}
	return count
}

func TestCancelledRequestsDoNotRace(t *testing.T) {
	t.Parallel()
	s := newSite(t, "--heartbeat=15s")
	s.as(s.hub.Config).cancelWatches(300)
	s.awaitNoOpenRequests()
}

func (f *fleet) awaitNoOpenRequests() {
	f.t.Helper()
	eventually(f.t, "the requests through the tunnel to end", func() (int, bool) {
		open := metric(f.t, f.hub.Ops, "towline_tunnel_open_requests")
		return open, open == 0
	})
}

// endOfStream receives until there is an error, and returns that.
func endOfStream[T any](receive func() (T, error)) error {
	for {
		if _, err := receive(); err != nil {
			return err
		}
	}
}

// cancelWatches starts watches on the cluster "site", and cancels each at a random stage.
func (u *user) cancelWatches(count int) {
	t := u.t
	var (
		group   errgroup.Group
		started atomic.Int32
		random  = rand.New(rand.NewPCG(1, 2))
	)
	group.SetLimit(16)
	for range count {
		// Some are cancelled as they are sent, some on their way, and some once the watch is open.
		stage, delay := random.IntN(4), time.Duration(random.Int64N(int64(20*time.Millisecond)))
		group.Go(func() error {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			trace := &httptrace.ClientTrace{}
			if stage == 0 {
				trace.WroteHeaders = cancel
			} else if stage < 3 {
				defer time.AfterFunc(delay, cancel).Stop()
			}
			// Without a version, the API server may wait seconds for its cache before it answers.
			const path = "/api/v1/namespaces/default/limitranges?watch=true&resourceVersion=0"
			req, err := http.NewRequestWithContext(httptrace.WithClientTrace(ctx, trace), http.MethodGet, u.endpoint.Server("site")+path, nil)
			if err != nil {
				return err
			}
			resp, err := u.https.Do(req)
			if errors.Is(err, context.Canceled) {
				return nil
			} else if err != nil {
				return err
			}
			if resp.StatusCode == http.StatusOK {
				started.Add(1)
			}
			return resp.Body.Close()
		})
	}
	check(t, group.Wait())
	if n := int(started.Load()); n < count/6 || n == count {
		t.Fatalf("%d of the watches started", n)
	}
}
