package rollouts_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol"
)

// name is that of the one distribution of a fleet.
const name = "d"

const (
	progressing    = towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING
	paused         = towlinev1.RolloutState_ROLLOUT_STATE_PAUSED
	failed         = towlinev1.RolloutState_ROLLOUT_STATE_FAILED
	rollingBack    = towlinev1.RolloutState_ROLLOUT_STATE_ROLLING_BACK
	rolledBack     = towlinev1.RolloutState_ROLLOUT_STATE_ROLLED_BACK
	rollbackFailed = towlinev1.RolloutState_ROLLOUT_STATE_ROLLBACK_FAILED
	complete       = towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE
	superseded     = towlinev1.RolloutState_ROLLOUT_STATE_SUPERSEDED
)

// reports is what an agent can say of its assignment, by the word for it in a script.
var reports = map[string]struct {
	state  towlinev1.DeliveryState
	reason string
}{
	"healthy":     {hubtest.Healthy, ""},
	"progressing": {hubtest.Progressing, "ImagePullBackOff"},
	"applying":    {hubtest.Applying, ""},
	"reverted":    {hubtest.Failed, protocol.ReasonReverted},
	"failed":      {hubtest.Failed, "Invalid"},
	"window":      {hubtest.Waiting, protocol.ReasonWindow},
	"siteFreeze":  {hubtest.Waiting, protocol.ReasonSiteFreeze},
}

// fleet is one distribution on clusters whose agents say only what the test tells them to.
type fleet struct {
	*hubtest.Hub
	t        *testing.T
	clusters []*cluster
	// contents has that of each revision, from 1.
	contents []string
	// selector goes before that of each apply's targets, and scope is each apply's.
	selector string
	scope    *string
}

type cluster struct {
	*hubtest.Agent
	env                string
	suspended, lostAPI bool
}

// present reports whether the cluster can take part in a rollout.
func (c *cluster) present() bool { return c.Connected() && !c.suspended && !c.lostAPI }

func (c *cluster) report(word string) { c.Report(name, reports[word].state, reports[word].reason) }

// reachAPI connects the agent if need be, and has it say whether its cluster's API answers.
func (c *cluster) reachAPI(reached bool) {
	if c.lostAPI == reached {
		c.lostAPI = !reached
		facts := &agentv1.Facts{}
		if c.lostAPI {
			facts.ApiError = "no route"
		}
		c.SetFacts(facts)
	}
	if !c.Connected() {
		c.Connect()
	}
}

func (f *fleet) join(clusterName, env string) {
	agent := f.Enroll(clusterName, "env="+env)
	agent.SetManual(true)
	agent.Connect()
	f.clusters = append(f.clusters, &cluster{Agent: agent, env: env})
}

func (f *fleet) cluster(clusterName string) *cluster {
	at := slices.IndexFunc(f.clusters, func(c *cluster) bool { return c.Name == clusterName })
	if at < 0 {
		f.t.Fatalf("there is no cluster %q", clusterName)
	}
	return f.clusters[at]
}

func (f *fleet) setSuspended(c *cluster, suspended bool) {
	if c.suspended == suspended {
		return
	}
	c.suspended = suspended
	mode := towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE
	if suspended {
		mode = towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED
	}
	f.Change(c.Name, &towlinev1.ClusterChange{Mode: mode})
}

func (f *fleet) makePresent(c *cluster) {
	c.reachAPI(true)
	f.setSuspended(c, false)
}

// apply makes a new revision, even of the same content and settings. Without settings it goes out at once.
func (f *fleet) apply(content string, settings *towlinev1.RolloutSpec, ignoreWindow bool, pastFreezes ...string) {
	f.contents = append(f.contents, content)
	req := hubtest.Distribution(name, content)
	req.Spec.Targets = &towlinev1.Targets{ClusterSelector: fmt.Sprint(f.selector, "!no-such-label-", len(f.contents))}
	req.Scope = f.scope
	req.Spec.Rollout = settings
	req.IgnoreWindow = ignoreWindow
	req.PastFreezes = pastFreezes
	hubtest.Equal(f.t, f.Apply(req).GetDistribution().GetRevision(), int64(len(f.contents)))
}

// freeze freezes some clusters, or with a revision pins them. The freeze is named after them.
func (f *fleet) freeze(clusters []string, revision int) {
	_, err := f.CreateFreeze(f.t.Context(), &towlinev1.CreateFreezeRequest{Freeze: &towlinev1.Freeze{
		Name:          strings.Join(clusters, "-"),
		Targets:       &towlinev1.Targets{ClusterNames: clusters},
		Distributions: []string{name},
		Revision:      int64(revision),
		Reason:        "a test",
	}})
	hubtest.Check(f.t, err)
	f.Settle()
}

func (f *fleet) thaw(clusters []string) {
	_, err := f.DeleteFreeze(f.t.Context(), &towlinev1.DeleteFreezeRequest{Name: strings.Join(clusters, "-")})
	hubtest.Check(f.t, err)
	f.Settle()
}

// steer pauses, resumes or promotes the rollout, and reports whether the hub agreed to.
func (f *fleet) steer(verb string, force bool) bool {
	var err error
	switch ctx := f.t.Context(); verb {
	case "pause":
		_, err = f.PauseRollout(ctx, &towlinev1.PauseRolloutRequest{Distribution: name})
	case "resume":
		_, err = f.ResumeRollout(ctx, &towlinev1.ResumeRolloutRequest{Distribution: name})
	default:
		_, err = f.PromoteRollout(ctx, &towlinev1.PromoteRolloutRequest{Distribution: name, Force: force})
	}
	if status.Code(err) == codes.FailedPrecondition {
		return false
	}
	hubtest.Check(f.t, err)
	f.Settle()
	return true
}

// deliveries returns the distribution's deliveries by cluster.
func (f *fleet) deliveries() map[string]*towlinev1.Delivery {
	byCluster := map[string]*towlinev1.Delivery{}
	for _, delivery := range f.Deliveries(name, "") {
		byCluster[delivery.GetCluster()] = delivery
	}
	return byCluster
}

// withheld reports whether a cluster has been given nothing, and waits for its wave.
func withheld(delivery *towlinev1.Delivery) bool {
	return delivery.GetState() == hubtest.Waiting && delivery.GetReason() == protocol.ReasonWave
}
