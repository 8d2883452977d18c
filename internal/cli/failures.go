package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

var failureColumns = []column[*towlinev1.Failure]{
	{title: "CLUSTER", value: (*towlinev1.Failure).GetCluster},
	{title: "FAILED", value: func(f *towlinev1.Failure) string { return display.When(f.GetTime()) }},
	{title: "RECOVERED", value: func(f *towlinev1.Failure) string { return display.When(f.GetRecoverTime()) }},
	{title: "REASON", value: (*towlinev1.Failure).GetReason},
	{title: "MESSAGE", value: (*towlinev1.Failure).GetMessage},
}

// failuresWithCauses returns "20 clusters: ImagePullBackOff", or nothing if there are no failures.
func failuresWithCauses(s *towlinev1.FailureSummary) string {
	if s.GetTotal() == 0 {
		return ""
	}
	return display.Failures(s) + ": " + display.Causes(s)
}

// describeFailures returns lines that say where a rollout's revision has failed, and why. There are none if it has not.
func describeFailures(r *towlinev1.Rollout) string {
	if r.GetFailures().GetTotal() == 0 {
		return ""
	}
	var lines strings.Builder
	fmt.Fprintf(&lines, "revision %d has failed on %s; `towline rollout history %s --revision %[1]d` lists them\n",
		r.GetRevision(), display.Failures(r.GetFailures()), r.GetDistribution())
	rows := &table{out: &lines, indent: "  "}
	for _, cause := range r.GetFailures().GetCauses() {
		rows.add(text.Count(cause.GetCount(), "cluster"), cause.GetReason(), cmp.Or(cause.GetMessage(), " "))
	}
	_ = rows.flush() // A Builder cannot fail.
	return lines.String()
}

// awaitAndListFailures is await for a revision that has no waves to follow. If the wait fails, it says where the revision has.
func (a *app) awaitAndListFailures(ctx context.Context, w wait) error {
	err := a.await(ctx, w)
	if err == nil {
		return nil
	}
	r, _ := a.hub.Rollouts.GetRollout(ctx, &towlinev1.GetRolloutRequest{Distribution: w.name}) // The wait's error matters more.
	if r.GetRevision() == w.revision {
		_, _ = io.WriteString(a.stderr, describeFailures(r))
	}
	return err
}

// printFailures lists the clusters on which a revision has failed.
func (a *app) printFailures(ctx context.Context, name string, revision int64, format output) error {
	req := &towlinev1.ListFailuresRequest{Distribution: name, Revision: revision, PageSize: largePage}
	failures, err := seq.Collect(a.hub.ListFailures(ctx, req), 0)
	p := printer[*towlinev1.Failure]{app: a, format: format, columns: failureColumns, name: (*towlinev1.Failure).GetCluster}
	switch {
	case err != nil:
		return explainTooOld(err, "a list of failures")
	case p.structured():
		return a.printMessage(format, &towlinev1.ListFailuresResponse{Failures: failures})
	case len(failures) == 0:
		a.say("No failures of revision %d found.", revision)
		return nil
	}
	return p.rows(failures)
}
