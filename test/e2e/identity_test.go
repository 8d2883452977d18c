package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/link"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/bed/sim"
)

func TestJoinManifestIsRestricted(t *testing.T) {
	t.Parallel()
	s := &site{fleet: newFleet(t), member: shared(t), home: unique("towline")}
	s.kubectl("", "create", "namespace", s.home)
	s.kubectl("", "label", "namespace", s.home, "pod-security.kubernetes.io/enforce=restricted")
	s.reinstall(s.fleet, "site", "--image", "registry.example.com/agent:v1")
	s.kubectl("", "-n", s.home, "rollout", "status", "deployment/towline-agent", "--timeout", patience.String())

	installed, err := s.member.Client.AppsV1().Deployments(s.home).Get(t.Context(), "towline-agent", metav1.GetOptions{})
	check(t, err)
	container := installed.Spec.Template.Spec.Containers[0]
	equal(t, "the image", container.Image, "registry.example.com/agent:v1")
	equal(t, "a read-only file system", *container.SecurityContext.ReadOnlyRootFilesystem, true)
	equal(t, "a memory limit", container.Resources.Limits.Memory().Cmp(resource.Quantity{}), 1)
	agent := s.startAgent()
	for _, path := range []string{container.LivenessProbe.HTTPGet.Path, container.ReadinessProbe.HTTPGet.Path} {
		eventually(t, "the probe "+path, func() (any, bool) {
			_, err := bed.Get(t.Context(), http.DefaultClient, "http://"+agent.Ops+path)
			return err, err == nil
		})
	}
}

func TestANameInUseIsTakenOnlyByReplace(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	original := f.join(shared(t), "site")
	original.ship("app --wait", configMap("a", "1"))

	f.refuses("", "join site", "has joined already", "--replace")
	other := f.install(shared(t), "site", "--token", f.token(""))
	other.agent = other.startAgent()
	logs(t, other.agent.Process, "belongs to a cluster that has joined already")

	other.reinstall(f, "site", "--replace")
	logs(t, original.agent.Process, "another agent replaced this one")
	// The two share a member, so the new agent finds the old one's object.
	f.awaitDelivery("app", "site", failed, "exists already")
}

func TestATokenWithManyUses(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	token := f.token("--uses 2 --label batch=1 --require-approval")
	f.connect(sim.New("a", f.hub.Address, token))
	f.connect(sim.New("b", f.hub.Address, token))
	contains(t, f.towline("get tokens").Stdout, "2/2")
	contains(t, f.towline("approve cluster -l batch=1").Stderr, "a approved", "b approved")
}

// outliveCertificate waits until the site's newest certificate has expired, and returns when that was.
func (s *site) outliveCertificate() time.Time {
	s.t.Helper()
	expiry := s.cluster(s.name).GetStatus().GetCertificateExpireTime().AsTime()
	eventually(s.t, "the certificate to expire", func() (time.Time, bool) { return expiry, time.Now().After(expiry) })
	return expiry
}

func TestALinkOutlivesItsFirstCertificate(t *testing.T) {
	t.Parallel()
	s := newSite(t, "--certificate-ttl=8s")
	s.ship("app --wait", configMap("a", "1"), configMap("b", "1"))

	first := s.outliveCertificate()
	s.awaitCluster(s.name, "a new certificate", func(c *towlinev1.Cluster) bool {
		return c.GetStatus().GetCertificateExpireTime().AsTime().After(first)
	})
	s.ship("app --wait", configMap("a", "2"), configMap("b", "1"))
	equal(t, "the number of Disconnected events", s.events("Disconnected"), 0)
}

func TestAnAgentRenewsAnExpiredCertificateWithinTheGrace(t *testing.T) {
	t.Parallel()
	s := newSite(t, "--certificate-ttl=8s")
	s.ship("app --wait", configMap("a", "1"), configMap("b", "1"))

	s.goOffline()
	s.outliveCertificate()
	s.comeBack()
	s.ship("app --wait", configMap("a", "3"))
	equal(t, "the ConfigMaps", s.configMaps(), "a=3")
	equal(t, "the number of enrolments", s.events("Enrolled"), 1)

	s.goOffline()
	s.outliveCertificate()
	s.hub.Args = append(s.hub.Args, "--renewal-grace=0s")
	s.restart()
	check(t, s.agent.Start())
	logs(t, s.agent.Process, "too long ago to renew")
}

func TestLostRepliesKeepTheIdentity(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--certificate-ttl=4s")
	cluster := f.simulate("a")
	// To fail to store an answer is to lose it. The first enrolment and every renewal are lost.
	var answers atomic.Int32
	cluster.Save = func(identity link.Identity) error {
		if identity.Certificate != nil && answers.Add(1) != 2 {
			return errors.New("lost")
		}
		return nil
	}
	agent := f.connect(cluster)
	enrolled := cluster.Identity()
	eventually(t, "a renewal", func() (int32, bool) { return answers.Load(), answers.Load() > 2 })
	agent.Stop()

	cluster.Save = nil
	f.connect(cluster)
	eventually(t, "a stored renewal", func() (string, bool) {
		return "none", !bytes.Equal(cluster.Identity().Certificate, enrolled.Certificate)
	})
	equal(t, "the key", string(cluster.Identity().Key), string(enrolled.Key))
	equal(t, "the number of enrolments", f.events("Enrolled"), 1)
}

func TestReapplyingTheJoinManifest(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	token := f.token("--cluster site")
	s := f.join(shared(t), "site", "--token", token)
	s.goOffline()
	s.reinstall(f, "site", "--token", token)
	s.comeBack()
	equal(t, "the number of enrolments", f.events("Enrolled"), 1)
}

func TestOneReplicaLeads(t *testing.T) {
	t.Parallel()
	s := newFleet(t).install(shared(t), "site")
	s.agent = s.startAgent("--lease-duration=9s")
	s.ship("app --wait", configMap("a", "1"), configMap("b", "1"))
	standby := s.startAgent("--lease-duration=9s")
	logs(t, standby.Process, "standing by")

	s.goOffline()
	s.ship("app", configMap("a", "2"))
	s.towline("wait distribution app")
	equal(t, "the ConfigMaps", s.configMaps(), "a=2")

	check(t, s.agent.Start())
	logs(t, s.agent.Process, "standing by")
	equal(t, "the leader's exit code", standby.Stop(), 0)
	s.ship("app --wait", configMap("a", "3"))
	equal(t, "the number of DuplicateAgent events", s.events(condition.DuplicateAgent), 0)
	equal(t, "the number of enrolments", s.events("Enrolled"), 1)
}

func TestACloneIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	token := s.kubectl("", "-n", s.home, "get", "secret/towline-join", "-o", `go-template={{base64decode .data.token}}`)
	clone := s.install(s.member, s.name, "--token", token)
	secrets := s.member.Client.CoreV1().Secrets
	identity, err := secrets(s.home).Get(t.Context(), "towline-identity", metav1.GetOptions{})
	check(t, err)
	identity.ObjectMeta = metav1.ObjectMeta{Name: identity.Name}
	_, err = secrets(clone.home).Create(t.Context(), identity, metav1.CreateOptions{})
	check(t, err)

	clone.agent = clone.startAgent()
	s.awaitCondition(s.name, condition.DuplicateAgent, condition.True)
	logs(t, clone.agent.Process, "another agent with this key is connected")
	s.ship("app --wait", configMap("a", "1"))
	equal(t, "the number of the clone's writes", len(clone.writes()), 0)

	// A new pod gives it a higher term, which is no better right.
	clone.agent.Stop()
	clone.agent = clone.startAgent()
	logs(t, clone.agent.Process, "another agent with this key is connected")

	admin := s.as(s.hub.Config)
	for range 5 {
		admin.kubectl("", "auth whoami")
	}
	equal(t, "the number of kubectl's requests through the clone", len(clone.writes()), 0)
	equal(t, "the number through the original", strings.Count(fmt.Sprint(s.writes()), "selfsubjectreviews"), 5)

	// Given a name of its own, it stops being a clone.
	clone.reinstall(s.fleet, "copy")
	clone.agent.Stop()
	clone.startAgent()
	s.towline("wait cluster copy --for ready")
	s.awaitCondition(s.name, condition.DuplicateAgent, "")
	equal(t, "the number of Disconnected events", s.events("Disconnected"), 0)
	equal(t, "the number of DuplicateAgent events", s.events(condition.DuplicateAgent), 1)
}
