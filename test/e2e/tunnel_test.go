package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/transport/socket"
	"github.com/towline-io/towline/internal/tunnel"
	"github.com/towline-io/towline/test/bed"
)

func TestKubectlAndHelmWorkAsThePerson(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	ann := s.newUser("ann@example.com --role editor --group on-call")
	ann.kubectl("", "create namespace "+s.ns)
	ann.kubectl(configMap("a", "1"), "apply -f - -n "+s.ns)
	ann.kubectl(configMap("a", "2"), "apply --server-side --force-conflicts -f - -n "+s.ns)
	equal(t, "the ConfigMaps", s.configMaps(), "a=2")
	contains(t, ann.kubectl("", "explain configmap.data"), "Data contains")

	var write bed.AuditEvent
	eventually(t, "the cluster's audit log to have the write", func() (any, bool) {
		events, err := s.member.Audit(s.home)
		at := slices.IndexFunc(events, func(e bed.AuditEvent) bool { return e.Verb == "create" && e.ObjectRef.Resource == "configmaps" })
		if at >= 0 {
			write = events[at]
		}
		return err, at >= 0
	})
	const impersonated = "{towline:ann@example.com [towline:on-call towline:editors system:authenticated]}"
	equal(t, "who wrote", fmt.Sprint(write.ImpersonatedUser), impersonated)
	eventually(t, "the hub's record of it", func() (any, bool) {
		records := all(t, s.api.ListAuditRecords(t.Context(), &towlinev1.ListAuditRecordsRequest{User: "ann@example.com", Cluster: "site"}))
		return records, slices.ContainsFunc(records, func(r *towlinev1.AuditRecord) bool {
			return r.GetAuditId() == write.AuditID && r.GetStatus() == http.StatusCreated && r.GetSource() == "127.0.0.1"
		})
	})
	contains(t, s.towline("get audit --user ann@example.com").Stdout, "POST /api/v1/namespaces/"+s.ns+"/configmaps", "GET /api")
	equal(t, "the admin's records", s.towline("get audit --user admin").Stdout, "")

	chart := filepath.Dir(writeTemp(t, "Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"))
	check(t, os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	check(t, os.WriteFile(filepath.Join(chart, "templates", "web.yaml"), []byte("---\n"+deployment("web", "web:{{ .Values.tag }}")), 0o600))
	ann.helm("install web " + chart + " --set tag=1 --wait -n " + s.ns)
	ann.helm("upgrade web " + chart + " --set tag=2 --wait -n " + s.ns)
	equal(t, "the image", s.field("deployment/web", "..image"), "web:2")
	contains(t, ann.helm("history web -n "+s.ns), "superseded", "deployed")
	ann.helm("uninstall web --wait -n " + s.ns)
	equal(t, "the Deployment's UID", s.uid("deployment/web"), "")
}

func (u *user) helm(words string) string {
	u.t.Helper()
	cmd := exec.CommandContext(u.t.Context(), "helm", strings.Fields(words)...)
	cmd.Env = slices.Concat(u.command("").Env, []string{"HOME=" + u.t.TempDir()})
	result := bed.Run(cmd, "")
	check(u.t, result.Err())
	return result.Stdout
}

const opaque = "{apiVersion: v1, kind: Secret, metadata: {name: password}, stringData: {value: hunter2}}"

func TestAViewerOnlyReads(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", configMap("a", "1"), opaque)
	s.pod()
	s.connect(s.simulate("other"))
	vic := s.newUser("vic --role viewer --group " + s.ns)
	vic.kubectlFails("config current-context", "not set")
	contains(t, vic.kubectl("", s.in()+"get configmaps,nodes,persistentvolumes,crds -o name"), "configmap/a", "node/shared-node-1")
	for _, words := range []string{
		"get secrets", "get secret password", "delete configmap a", "create configmap b", "exec shell -- true", "port-forward shell :1",
	} {
		vic.kubectlFails(s.in()+words, "forbidden", `User "towline:vic"`)
	}
	vic.kubectlFails(s.in()+"get secrets --as admin --as-group system:masters", `User "towline:vic"`, "--as has no effect")

	secrets := "/api/v1/namespaces/" + s.ns + "/secrets"
	for _, header := range [][]string{
		{"Impersonate-User", "admin"}, {"Impersonate-Group", "system:masters"}, {"Impersonate-Extra-Scopes", "all"},
		{"X-Remote-Group", "system:masters"},
		{"Towline-Role", "ROLE_ADMIN"}, {"Towline-Group", "admins"}, {"Towline-User", "admin"},
	} {
		vic.get("/clusters/site"+secrets, header...).isStatus(t, http.StatusForbidden, `User "towline:vic"`)
	}
	for _, path := range []string{
		"site/../other/version", "site/%2e%2e/other/version", "site%2f..%2fother/version", "site/api%2Fv1",
		"/other/version", `site/..%5cother`, "site/./version",
	} {
		vic.get("/clusters/"+path).isStatus(t, http.StatusBadRequest, "write it plainly")
	}
	vic.get("/api/v1/pods").isStatus(t, http.StatusBadRequest, "names no cluster")
	vic.get("/clusters/site/version", "Authorization", "Bearer "+s.member.Config.BearerToken).isStatus(t, http.StatusUnauthorized, "malformed")

	// The cluster's RBAC has the last word.
	s.kubectl("", "create", "rolebinding", "helpdesk", "--clusterrole=edit", "--group=towline:"+s.ns)
	eventually(t, "the group's rights", func() (answer, bool) { a := vic.get("/clusters/site" + secrets); return a, a.code == http.StatusOK })
}

func TestTheAgentsCeiling(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	readOnly, off := f.join(shared(t), "read-only", "--tunnel", "read-only"), f.join(shared(t), "off", "--tunnel", "off")
	readOnly.ship("app --wait", configMap("a", "1"), opaque)
	readOnly.pod()
	admin := f.as(f.hub.Config)
	equal(t, "a read", admin.kubectl("", readOnly.in()+"get configmaps -o name"), "configmap/a")
	for words, want := range map[string]string{"get secrets": "Secrets", "delete configmap a": "writes", "exec shell -- true": "read-only"} {
		admin.kubectlFails(readOnly.in()+words, "--tunnel=read-only", want)
	}
	admin.kubectlFails(readOnly.in()+"get rolebindings", `User "towline:admin" cannot list`)
	admin.get("/clusters/read-only/api/v1/nodes/shared-node-1/proxy/pods").isStatus(t, http.StatusForbidden, "proxying")
	admin.kubectlFails(off.in()+"get pods", "--tunnel=off")
	contains(t, f.towline("describe cluster read-only").Stdout, "Tunnel:")

	readOnly.agent.Kill()
	replicaID := readOnly.agent.Args[slices.Index(readOnly.agent.Args, "--replica-id")+1]
	readOnly.agent = readOnly.startAgent("--allow-forward", "echo="+echoServer(t), "--replica-id", replicaID)
	logs(t, readOnly.agent.Process, "linked")
	_, err := f.api.Forward(t.Context(), "read-only", "echo")
	equal(t, "the code of a forward", status.Code(err), codes.PermissionDenied)
	f.refuses("", "join c --tunnel off --allow-forward db=db:1", "allows no forwards")
}

func TestAClusterThatCannotBeReachedSaysWhy(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	s := f.join(shared(t), "site", "--require-approval")
	admin, editor := f.as(f.hub.Config), f.newUser("eve --role editor")
	const pods = "/clusters/site/api/v1/pods"
	admin.get(pods).isStatus(t, http.StatusForbidden, "awaits approval")
	f.towline("approve cluster site")
	f.towline("set cluster site --mode suspended")
	equal(t, "the code while suspended", editor.get(pods).code, http.StatusOK)
	f.towline("set cluster site --mode maintenance")
	editor.get(pods).isStatus(t, http.StatusServiceUnavailable, "maintenance")
	equal(t, "an admin's code in maintenance", admin.get(pods).code, http.StatusOK)
	f.towline("set cluster site --mode active")

	s.goOffline()
	editor.get(pods).isStatus(t, http.StatusServiceUnavailable, "offline")
	editor.kubectlFails("get pods", "site is offline")
	editor.get("/clusters/nowhere/api").isStatus(t, http.StatusNotFound, "no cluster")
	s.comeBack()
	equal(t, "the code", editor.get(pods).code, http.StatusOK)
	s.restart()
	eventually(t, "the tunnel to be back", func() (answer, bool) {
		a := editor.get(pods)
		if a.code != http.StatusOK {
			a.isStatus(t, http.StatusServiceUnavailable, "site")
		}
		return a, a.code == http.StatusOK
	})
}

func TestForward(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	s := f.join(shared(t), "site", "--allow-forward", "echo="+echoServer(t), "--allow-forward", "down="+bed.FreeAddress())
	eve, vic := f.newUser("eve --role editor"), f.newUser("vic --role viewer")
	forward := begin(t, eve.hub.CLI(t.Context(), "forward", "site", "echo"))
	address := forward.await("127.0.0.1:")
	echoesAt(t, address)
	s.goOffline()
	eve.refuses("", "forward site echo", "offline")
	s.comeBack()
	echoesAt(t, address)
	contains(t, f.towline("get audit --user eve").Stdout, "forward echo")

	eve.refuses("", "forward site db", "it has down, echo")
	eve.refuses("", "forward site echo 70000", "not a port")
	vic.refuses("", "forward site echo", "editor")
	for _, c := range []struct {
		as      *user
		service string
		want    codes.Code
	}{
		{vic, "echo", codes.PermissionDenied},
		{eve, "db", codes.NotFound},
		{eve, "down", codes.Unavailable},
		{eve, address, codes.InvalidArgument},
		{eve, "", codes.InvalidArgument},
	} {
		_, err := c.as.api.Forward(t.Context(), "site", c.service)
		equal(t, fmt.Sprintf("the code of %v", err), status.Code(err), c.want)
	}

	conn, err := eve.api.Forward(t.Context(), "site", "echo")
	check(t, err)
	f.towline("delete user eve")
	_, err = io.ReadAll(conn)
	equal(t, fmt.Sprintf("whether %v is a reset", err), errors.Is(err, syscall.ECONNRESET), true)
}

func TestARevokedUploadLeavesTheAgentEvenIfItIsStalled(t *testing.T) {
	t.Parallel()
	deaf, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { check(t, deaf.Close()) })
	s := newFleet(t).join(shared(t), "site", "--allow-forward", "deaf="+deaf.Addr().String())
	eve := s.newUser("eve --role editor")
	before := metric(t, s.agent.Ops, "process_open_fds")
	for range 5 {
		conn, err := eve.api.Forward(t.Context(), "site", "deaf")
		check(t, err)
		writeUntilStalled(t, conn)
		t.Cleanup(func() { socket.Reset(conn) })
	}
	s.towline("delete user eve")
	eventually(t, "the agent to close its connections", func() (int, bool) {
		open := metric(t, s.agent.Ops, "process_open_fds")
		return open, open <= before
	})

	conn, err := s.api.Forward(t.Context(), "site", "deaf")
	check(t, err)
	s.hub.Kill()
	_, err = io.ReadAll(conn)
	equal(t, fmt.Sprintf("whether %v, when the hub dies, is a reset", err), errors.Is(err, syscall.ECONNRESET), true)
}

func writeUntilStalled(t *testing.T, conn net.Conn) {
	t.Helper()
	block := make([]byte, 64<<10)
	for {
		check(t, conn.SetWriteDeadline(time.Now().Add(time.Second)))
		if _, err := conn.Write(block); err != nil {
			return
		}
	}
}

func TestTheServiceAccountsTokenRotates(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	admin := s.as(s.hub.Config)
	const path = "/clusters/site/api/v1/namespaces/default"
	equal(t, "the code", admin.get(path).code, http.StatusOK)
	old, err := os.ReadFile(s.agent.TokenFile)
	check(t, err)
	// A new ServiceAccount of the same name voids the old token, sooner than a rotation would.
	s.kubectl("", "-n", s.home, "delete", "serviceaccount", install.AgentName)
	s.kubectl("", "-n", s.home, "create", "serviceaccount", install.AgentName)
	check(t, os.WriteFile(s.agent.TokenFile, []byte(s.kubectl("", "-n", s.home, "create", "token", install.AgentName)), 0o600))
	eventually(t, "the old token to be void", func() (string, bool) {
		result := bed.Run(s.member.Kubectl(t.Context(), "--token", string(old), "get", "namespace", "default"), "")
		return result.Stderr, strings.Contains(result.Stderr, "logged in")
	})
	eventually(t, "the tunnel to work", func() (answer, bool) {
		a := admin.get(path)
		if a.code != http.StatusOK {
			a.isStatus(t, http.StatusServiceUnavailable, "agent's own credential")
		}
		return a, a.code == http.StatusOK
	})
	s.ship("app", configMap("a", "1"))
	s.towline("wait distribution app")
	equal(t, "the ConfigMaps", s.configMaps(), "a=1")
}

func TestAnAgentCannotAnswerAnothersDial(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	asked, other := f.simulate("asked"), f.simulate("other")
	f.connect(other)
	f.connect(asked).Stop()
	f.awaitCondition("asked", condition.Connected, condition.False)
	owner := agentv1.NewAgentServiceClient(f.dial(asked))
	link, err := owner.Connect(t.Context())
	check(t, err)
	hello := &agentv1.Hello{Tunnel: towlinev1.TunnelAccess_TUNNEL_ACCESS_FULL}
	check(t, link.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Hello{Hello: hello}}))
	frame, err := link.Recv()
	check(t, err)
	failed := make(chan error, 1)
	go func() { _, err := f.api.Forward(t.Context(), "asked", "db"); failed <- err }()
	for frame.GetDial() == nil {
		frame, err = link.Recv()
		check(t, err)
	}
	const refusal = agentv1.DialRefusal_DIAL_REFUSAL_FORBIDDEN
	stranger := agentv1.NewAgentServiceClient(f.dial(other))
	err = tunnel.Call{Dial: frame.GetDial(), Client: stranger}.Refuse(t.Context(), refusal, "from the other")
	equal(t, "the code for the other agent", status.Code(err), codes.NotFound)
	check(t, tunnel.Call{Dial: frame.GetDial(), Client: owner}.Refuse(t.Context(), refusal, "from its own\x1b[2J"))
	contains(t, (<-failed).Error(), `from its own\x1b[2J`)
}
