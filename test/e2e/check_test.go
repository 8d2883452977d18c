package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/dynamic"

	"github.com/towline-io/towline/internal/agent/checkup"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/test/bed"
)

// check runs `towline-agent check` as the site's agent would be run.
func (s *site) check(env []string, flags ...string) bed.Result {
	cmd := plainBed.Command(s.t.Context(), "towline-agent", slices.Concat([]string{"check"}, s.agent.Args, flags)...)
	cmd.Env = slices.Concat(cmd.Env, s.agent.Env, env)
	return bed.Run(cmd, "")
}

func (s *site) checkFails(step, advice string, env []string, flags ...string) {
	s.t.Helper()
	result := s.check(env, flags...)
	refusedWith(s.t, result, step)
	advises := regexp.MustCompile(`FAILED +` + step + ` .*` + regexp.QuoteMeta(advice)).MatchString(result.Stdout)
	leaks := forbidden.MatchString(result.Stdout) || strings.Contains(result.Stdout, "s3cret")
	if !advises || leaks {
		s.t.Fatalf("%s must fail, and say %q:\n%s", step, advice, result.Stdout)
	}
}

func TestCheckNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	f, nginx, _ := behindNginx(t)
	s := f.install(shared(t), "site", "--require-approval")
	s.agent = s.startAgent("--help") // That only shows how it is run.
	s.agent.Args = slices.DeleteFunc(s.agent.Args, func(arg string) bool { return arg == "--help" })
	result := s.check(nil)
	check(t, result.Err())
	contains(t, result.Stdout, "as site, which gets nothing until an admin", "all that it needs")
	equal(t, "the steps that succeeded", strings.Count(result.Stdout, "  ok  "), 7)
	equal(t, "whether the token is unspent", strings.Contains(f.towline("get tokens").Stdout, "0/1"), true)

	proxy := connectProxy(t, "right")
	proxy.Start()
	s.checkFails("name resolution", "check the name in --hub", nil, "--hub=no..name:7443") // No server is asked for such a name.
	wrongPassword := []string{"HTTPS_PROXY=http://agent:s3cret@" + proxy.Listener.Addr().String()}
	s.checkFails("proxy", "check the user and password", wrongPassword, "--hub="+hubTest(f.hub.Address))
	s.checkFails("connection", "firewalls", nil, "--hub="+bed.FreeAddress())
	s.checkFails("TLS", "must start with wss://", nil, "--hub="+nginx)
	s.checkFails("TLS", "--proxy-ca", nil, "--hub=wss://"+nginx)
	s.checkFails("TLS", "another hub", nil, "--hub="+newFleet(t).hub.Address)
	s.checkFails("token", "expired", nil, "--token="+f.token("--ttl 1ms"))
	s.checkFails("token", "is for the cluster site", nil, "--name=other")
	check(t, s.check(nil, "--hub="+bed.FreeAddress(), "--hub="+f.hub.Address).Err())

	s.agent = s.startAgent()
	f.awaitCondition("site", condition.Ready, condition.True)
	check(t, s.check(nil).Err())
	equal(t, "the links that have been opened", metric(t, f.hub.Ops, "towline_links_opened_total"), 1)
	s.agent.Kill()
	f.towline("delete cluster site")
	s.checkFails("token", "was deleted", nil)

	s.kubectl("", "delete", "clusterrolebinding", install.BindingName(s.home))
	eventually(t, "the right to be gone", func() (string, bool) {
		out := s.check(nil).Stdout
		return out, strings.Contains(out, "keep its state")
	})
	s.checkFails("RBAC", "apply the join manifest or the chart again", nil)
}

func TestCheckFindsAWrongClock(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	api, err := dynamic.NewForConfig(shared(t).Config)
	check(t, err)
	for skew, want := range map[time.Duration]string{
		-time.Hour:                `FAILED +clock +it is (1h0m\ds|59m5\ds) behind`,
		20 * 365 * 24 * time.Hour: `FAILED +TLS .* time synchronisation`,
	} {
		var out strings.Builder
		wrongClock := func() time.Time { return time.Now().Add(skew) }
		l := link.New(link.Config{Hubs: []string{f.hub.Address}, Keeper: f.simulate("a"), Now: wrongClock})
		err := checkup.Run(t.Context(), checkup.Config{Link: l, API: api, Out: &out})
		if err == nil || !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("with a skew of %s: %v\n%s", skew, err, &out)
		}
	}
}

func TestCheckKnowsThatAHubWouldTakeBackAnAgentThatItHasForgotten(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	file := f.backUp()
	s := f.join(shared(t), "site")
	s.agent.Kill()
	f.restore(file)
	result := s.check(nil)
	check(t, result.Err())
	contains(t, result.Stdout, "as site, which gets nothing until an admin")
	equal(t, "the clusters", f.towline("get clusters -o name").Stdout, "")
}
