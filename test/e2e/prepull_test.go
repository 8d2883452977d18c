package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

const prePull = "rollout: {prePull: true}"

// privateWeb returns a Deployment with a pull secret of its own.
func privateWeb(image string) []string {
	const secret = `{apiVersion: v1, kind: Secret, metadata: {name: login}, type: kubernetes.io/dockerconfigjson,
  stringData: {.dockerconfigjson: '{"auths": {}}'}}`
	return []string{secret, strings.Replace(deployment("web", image), "containers:", "imagePullSecrets: [{name: login}], containers:", 1)}
}

// pulling returns a field of each pre-pull's pod in a namespace, and then of each of its Secrets.
func (s *site) pulling(namespace, path string) string {
	s.t.Helper()
	return s.field("pods,secrets -l towline.io/pre-pull -n "+namespace, ".items[*]"+path)
}

// awaitPulling waits until a pre-pull has pods for an image, or with "" until all of it has gone.
func (s *site) awaitPulling(namespace, image string) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("a pre-pull of %q", image), func() (string, bool) {
		if image == "" {
			left := s.pulling(namespace, ".metadata.name") + s.field("secret/towline-pre-pull-app -n "+s.home, ".metadata.name")
			return left, left == ""
		}
		images := s.pulling(namespace, ".spec.containers[0].image")
		return images, images != "" && strings.TrimSpace(strings.ReplaceAll(images, image, "")) == ""
	})
}

func TestATeamPrePullsWithItsOwnRights(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	shop := s.team("")
	shop.succeeds("", "apply", "--wait", "-f", s.file("app", prePull, privateWeb("web:1")...))
	contains(t, strings.Join(s.writes(), "\n"), "create pods "+s.ns+"/towline-pull-", "create secrets "+s.ns+"/towline-pull-")
	s.awaitPulling(s.ns, "")
	s.checkRequestsAreConfined("app")
}

func TestAPrePullLeavesNothingBehind(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	apply := func(image string) {
		s.towline("apply -f " + s.file("app", prePull, append(privateWeb(image), canary)...))
	}

	// A namespace that is not there is not made for it. The pull of "manual" never ends.
	apply("manual:1")
	s.awaitPulling(s.home, "manual:1")
	equal(t, "the reason", s.awaitDelivery("app", s.name, waiting, "pulling manual:1").GetReason(), protocol.ReasonPulling)
	equal(t, "the namespace", s.uid("namespace/"+s.ns), "")
	apply("web:1")
	s.awaitDelivery("app", s.name, healthy, "")
	s.awaitPulling(s.home, "")

	// It goes on through a crash, and drift is repaired meanwhile.
	apply("manual:2")
	s.awaitPulling(s.ns, "manual:2")
	s.settle()
	pods := s.pulling(s.ns, ".metadata.uid")
	s.goOffline()
	s.comeBack()
	s.settle()
	s.awaitDelivery("app", s.name, waiting, "pulling manual:2")
	equal(t, "the pods after a crash", s.pulling(s.ns, ".metadata.uid"), pods)

	s.towline("set cluster site --mode suspended")
	s.awaitPulling(s.ns, "")
	s.towline("set cluster site --mode active")
	s.awaitPulling(s.ns, "manual:2")
	s.kubectl("", "annotate", "namespace", s.home, "towline.io/freeze-until="+time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	s.awaitPulling(s.ns, "")
	s.kubectl("", "annotate", "namespace", s.home, "towline.io/freeze-until-")
	s.awaitPulling(s.ns, "manual:2")

	// A revision with another password goes on with the same pods. One with no Secret leaves no copy.
	withPassword := func(password string) {
		objects := append(privateWeb("manual:2"), canary)
		objects[0] = strings.Replace(objects[0], `{"auths": {}}`, `{"auths": {"r": {"password": "`+password+`"}}}`, 1)
		s.towline("apply -f " + s.file("app", prePull, objects...))
		s.awaitDelivery("app", s.name, waiting, "pulling manual:2")
		s.settle()
	}
	withPassword("first")
	pods = s.pulling(s.ns, ".metadata.uid")
	withPassword("second")
	equal(t, "the pods and the copy after a new revision", s.pulling(s.ns, ".metadata.uid"), pods)
	s.towline("apply -f " + s.file("app", prePull, deployment("web", "manual:2"), canary))
	eventually(t, "the copy to go", func() (string, bool) {
		kinds := s.pulling(s.ns, ".kind")
		return kinds, strings.Contains(kinds, "Pod") && !strings.Contains(kinds, "Secret")
	})

	apply("broken:3")
	equal(t, "the reason", s.awaitDelivery("app", s.name, failed, "cannot pull broken:3 on the node").GetReason(), protocol.ReasonPullFailed)
	equal(t, "the workload's image", s.field("deployment/web", ".spec.template.spec.containers[0].image"), "web:1")

	// The distribution is deleted while the agent is down.
	apply("manual:4")
	s.awaitPulling(s.ns, "manual:4")
	s.goOffline()
	s.towline("delete distribution app")
	s.comeBack()
	s.towline("wait distribution app --for deleted")
	s.awaitPulling(s.ns, "")
}

func TestAPrePullThatIsDoneAsksTheClusterNothing(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	s.shipFile("app", "", canary)
	// The first size of pod is too small for this namespace.
	s.kubectl("{apiVersion: v1, kind: LimitRange, metadata: {name: a}, spec: {limits: [{type: Container, min: {memory: 16Mi}}]}}",
		"create", "-f", "-")
	now := time.Now().UTC()
	opens, closes := now.Add(11*time.Hour).Format("15:04"), now.Add(13*time.Hour).Format("15:04")
	night := fmt.Sprintf("rollout: {prePull: true, window: {from: %q, to: %q}}", opens, closes)
	s.towline("apply -f " + s.file("app", night, canary, deployment("web", "web:latest")))
	pull := s.awaitDelivery("app", s.name, waiting, "UTC; with imagePullPolicy Always").GetPull()
	equal(t, "all is pulled", pull.GetTotal() > 0 && pull.GetPulled() == pull.GetTotal(), true)
	s.awaitPulling(s.ns, "")

	requests := func() (count int) {
		events, err := s.member.Audit(s.home)
		check(t, err)
		for _, e := range events {
			if e.ObjectRef.Resource == "pods" || e.ObjectRef.Resource == "serviceaccounts" {
				count++
			}
		}
		return count
	}
	before := requests()
	s.settle()
	equal(t, "the requests while it waits", requests(), before)

	s.towline("set cluster site --time-zone Etc/GMT-12")
	s.awaitDelivery("app", s.name, healthy, "")
	s.awaitPulling(s.ns, "")
}

func TestAFailedPrePullRecoversAfterItHasStoppedItsRollout(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	s.shipFile("app", prePull, deployment("web", "web:1"))
	// With another node to wait for, the cluster could lose its turn until the rollout is resumed.
	onOneNode := strings.Replace(deployment("web", "manual:2"), "containers:", "nodeName: shared-node-1, containers:", 1)
	s.towline("apply -f " + s.file("app", prePull, onOneNode))
	// pullUntil gives each pod of the pre-pull a state, until something is so.
	pullUntil := func(state, what string, done func() bool) {
		patch := []byte(`{"status": {"containerStatuses": [{"name": "pull", "state": ` + state + `}]}}`)
		pods := s.member.Client.CoreV1().Pods(s.ns)
		eventually(t, what, func() (string, bool) {
			var err error
			for name := range strings.FieldsSeq(s.pulling(s.ns, ".metadata.name")) {
				_, err = pods.Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{}, "status") // It may have gone.
			}
			return fmt.Sprint(err), done()
		})
	}
	pullUntil(`{"waiting": {"reason": "ErrImagePull", "message": "not found"}}`, "the rollout to fail", func() bool {
		rollout, err := s.api.Rollouts.GetRollout(t.Context(), &towlinev1.GetRolloutRequest{Distribution: "app"})
		check(t, err)
		return rollout.GetState() == towlinev1.RolloutState_ROLLOUT_STATE_FAILED
	})
	pullUntil(`{"terminated": {"reason": "StartError", "exitCode": 128}}`, "the workload to get its image", func() bool {
		return s.field("deployment/web", ".spec.template.spec.containers[0].image") == "manual:2"
	})
}
