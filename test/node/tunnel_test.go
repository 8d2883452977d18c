//go:build linux

package node

import (
	"bufio"
	"crypto/rand"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/towline-io/towline/test/bed"
)

// firstLine starts a command that runs until its test ends, and returns the first line of its output.
func firstLine(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	cmd.Stderr = t.Output()
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	line, err := bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	return strings.TrimSpace(line)
}

func TestKubectlReachesAPodThroughTheTunnel(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship(web("web:1"))
	kubeconfig := writeTemp(t, "kubeconfig", s.towline("kubeconfig"))

	for protocol, webSockets := range map[string]string{"WebSocket": "true", "SPDY": "false"} {
		t.Run(protocol, func(t *testing.T) {
			s := *s
			s.t = t
			kubectl := func(words string, more ...string) *exec.Cmd {
				args := slices.Concat([]string{"--context", "site", "-n", s.ns}, strings.Fields(words), more)
				cmd := testBed.Kubectl(s.patient(), kubeconfig, args...)
				cmd.Env = append(cmd.Env, "KUBECTL_REMOTE_COMMAND_WEBSOCKETS="+webSockets, "KUBECTL_PORT_FORWARD_WEBSOCKETS="+webSockets)
				return cmd
			}
			equal(t, "the log", s.succeeds(kubectl("logs deployment/web"), ""), "serving")
			equal(t, "the log that is followed", firstLine(t, kubectl("logs --follow deployment/web")), "serving")

			page := rand.Text()
			s.succeeds(kubectl("exec -i deployment/web -- sh -c", "head -n 1 >/tmp/index.html"), page+"\n")
			failed := bed.Run(kubectl("exec deployment/web -- sh -c", "echo out; echo err >&2; exit 7"), "")
			equal(t, "the exit code", failed.Code, 7)
			equal(t, "the output", failed.Stdout, "out\n")
			contains(t, failed.Stderr, "err\n")

			address := bed.FreeAddress()
			_, port, _ := strings.Cut(address, ":")
			contains(t, firstLine(t, kubectl("port-forward --address 127.0.0.1 deployment/web "+port+":8080")), address)
			served, err := bed.Get(s.patient(), http.DefaultClient, "http://"+address)
			check(t, err)
			equal(t, "the page that exec has written", served, page+"\n")
		})
	}
}
