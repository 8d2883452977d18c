package apply

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/decide"
)

// This file keeps track of the freeze on site, which is an annotation on the agent's namespace.

// forbiddenWait is the wait between tries to watch the namespace, while the agent lacks the right to.
const forbiddenWait = 5 * time.Minute

// readSiteFreeze asks the cluster for the freeze that is in force.
// An agent that may not read its namespace goes by what it last knew.
func (a *Applier) readSiteFreeze(ctx context.Context) (*towlinev1.SiteFreeze, error) {
	a.mu.Lock()
	sightings := a.freezeSightings
	a.mu.Unlock()
	annotations, err := a.Cluster.NamespaceAnnotations(ctx, a.Namespace)

	a.mu.Lock()
	defer a.mu.Unlock()
	if apierrors.IsForbidden(err) {
		return a.siteFreeze, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the agent's namespace, for a freeze on site: %w", err)
	}
	freeze := decide.ReadSiteFreeze(annotations, time.LoadLocation)
	if sightings == a.freezeSightings { // Otherwise this answer may be the older one.
		a.setSiteFreeze(freeze)
	}
	return decide.InForce(freeze, time.Now()), nil
}

// watchSiteFreeze follows the annotation until ctx ends.
func (a *Applier) watchSiteFreeze(ctx context.Context) {
	delay := decide.MinRetry
	warned := false
	for {
		err := a.Cluster.WatchNamespace(ctx, a.Namespace, a.seeNamespace)
		delay = decide.NextDelay(min(delay, decide.MaxRetry), false)
		if err == nil {
			delay = time.Second
		}
		if apierrors.IsForbidden(err) {
			if !warned {
				a.Log.Warn("cannot watch the agent's namespace, so a freeze on site is noticed late or not at all", "error", err)
			}
			warned = true
			delay = forbiddenWait
			_, _ = a.readSiteFreeze(ctx) // It may have the right to read. An error leaves the freeze as it is.
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

func (a *Applier) seeNamespace(annotations map[string]string) {
	freeze := decide.ReadSiteFreeze(annotations, time.LoadLocation)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.freezeSightings++
	a.setSiteFreeze(freeze)
}

// endSiteFreezes ends each freeze at its time, until ctx ends.
func (a *Applier) endSiteFreezes(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.freezeChanged:
		case <-a.checkFreezeEnd():
		}
	}
}

// checkFreezeEnd ends the freeze if its time has come. It returns when to look again, or nil if there is no end to wait for.
func (a *Applier) checkFreezeEnd() <-chan time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.setSiteFreeze(a.siteFreeze)
	end := a.siteFreeze.GetEndTime()
	if end == nil {
		return nil
	}
	// Timers do not notice when the clock is set, or the machine has slept.
	return time.After(min(time.Until(end.AsTime()), decide.MaxRetry))
}

// setSiteFreeze takes note of a freeze, which may be nil or have ended. The caller has locked mu.
func (a *Applier) setSiteFreeze(freeze *towlinev1.SiteFreeze) {
	freeze = decide.InForce(freeze, time.Now())
	if proto.Equal(freeze, a.siteFreeze) {
		return
	}
	a.siteFreeze = freeze
	a.logSiteFreeze()
	a.ReportSiteFreeze(freeze)
	a.freezeChanged.Raise()
	for name, box := range a.mailboxes {
		if box.offer == nil {
			continue
		}
		if freeze == nil && box.isFrozenOut() {
			a.arriving[name] = time.Now() // It may want what another distribution is about to drop.
		}
		box.worker.retryNow()
	}
	a.wakeAll()
}

func (a *Applier) logSiteFreeze() {
	switch freeze := a.siteFreeze; {
	case freeze == nil:
		a.Log.Info("the freeze on site has ended")
	case freeze.GetProblem() != "":
		a.Log.Warn("frozen on site until the annotation is corrected", "error", freeze.GetProblem())
	default:
		a.Log.Info("frozen on site", "until", freeze.GetEndTime().AsTime().Format(time.RFC3339), "reason", freeze.GetReason())
	}
}
