//go:build linux

package node

import (
	"fmt"
	"strings"
	"testing"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/test/expect"
)

// till returns the objects of a workload that meets the level restricted, and pulls with the secret of its ServiceAccount.
func till(r *privateRegistry, version string) []string {
	const settings = `securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}},
    resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {cpu: 500m, memory: 32Mi}}`
	spec := fmt.Sprintf(`serviceAccountName: till-%[2]s, terminationGracePeriodSeconds: 0,
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}},
  initContainers: [{name: setup, image: "%[1]s/setup:%[2]s", %[3]s}],
  containers: [{name: main, image: "%[1]s/till:%[2]s", readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}, %[3]s}]`,
		r.host, version, settings)
	account := "{apiVersion: v1, kind: ServiceAccount, metadata: {name: till-" + version + "}, imagePullSecrets: [{name: registry}]}"
	return []string{r.pullSecret(), account, workload("Deployment", "till", spec, "strategy: {type: Recreate}")}
}

func TestAPrePulledRevisionStartsWithTheRegistryStopped(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	r := startPrivateRegistry(t, "first")
	pushTill := func(tag string) { r.pushProgram(tag, "1000", "/httpd", "-f", "-p", "8080") }
	pushTill("till:1")
	r.pushProgram("setup:1", "", "/true")
	r.pushProgram("setup:2", "", "/true")
	s.kubectl("", "label namespace "+s.ns+" pod-security.kubernetes.io/enforce=restricted")
	s.kubectl("", "create quota full --hard requests.cpu=10m,requests.memory=32Mi,limits.cpu=500m,limits.memory=32Mi")
	s.ship(till(r, "1")...)
	old := s.onlyPod(s.ns, r.host+"/till:1")
	oldSecret := s.field("secret/registry", ".data")

	// The window is closed in UTC, and open twelve hours to the east. The revision has a new password, and a new ServiceAccount.
	now := time.Now().UTC()
	opens, closes := now.Add(11*time.Hour).Format("15:04"), now.Add(13*time.Hour).Format("15:04")
	r.password.Store(new("second"))
	s.apply(fmt.Sprintf(`{prePull: true, maxFailures: 1, window: {from: %q, to: %q}}`, opens, closes), till(r, "2")...)
	failed := s.awaitReason(protocol.ReasonPullFailed)
	expect.Equal(t, "the state", failed.GetState(), towlinev1.DeliveryState_DELIVERY_STATE_FAILED)
	expect.Contains(t, failed.GetMessage(), "cannot pull "+r.host+"/till:2 on the node node", "not found")

	pushTill("till:2")
	pull := s.awaitReason(protocol.ReasonWindow).GetPull()
	expect.Equal(t, "the progress", fmt.Sprint(pull.GetPulled(), " of ", pull.GetTotal()), "2 of 2")
	s.expectNoPrePull()
	expect.Equal(t, "the workload's pod", s.onlyPod(s.ns, r.host+"/till:1").UID, old.UID)
	expect.Equal(t, "its pull secret", s.field("secret/registry", ".data"), oldSecret)

	r.Close()
	s.kubectl("", "delete pod -n "+s.home+" "+s.onlyPod(s.home, agentImage).Name)
	s.towline("set cluster site --time-zone Etc/GMT-12")
	s.awaitHealthy(2)
	s.onlyPod(s.ns, r.host+"/till:2")
	s.expectNoPrePull()
	started := s.field("events --field-selector reason=Started", ".items[*].involvedObject.name")
	expect.Contains(t, started, "till-")
	expect.Equal(t, "a pre-pull has started a program", strings.Contains(started, "towline-pull-"), false)
}

func (s *site) awaitReason(reason string) *towlinev1.Delivery {
	s.t.Helper()
	return eventually(s.t, "the delivery to have the reason "+reason, func() (*towlinev1.Delivery, bool) {
		d := s.delivery()
		return d, d.GetReason() == reason
	})
}

func (s *site) expectNoPrePull() {
	s.t.Helper()
	expect.Equal(s.t, "what the pre-pull has left", s.kubectl("", "get pods,secrets -o name -l towline.io/pre-pull"), "")
	expect.Equal(s.t, "its record", s.field("secret/towline-pre-pull-app -n "+s.home, ".metadata.name"), "")
}
