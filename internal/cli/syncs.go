package cli

import (
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

// maxSyncMessage keeps a row of `get syncs` readable. `describe sync` has the whole error.
const maxSyncMessage = 200

var syncColumns = []column[*towlinev1.Sync]{
	{title: "NAME", value: (*towlinev1.Sync).GetName},
	{title: "STATUS", value: func(s *towlinev1.Sync) string { return text.Title(s.GetState()) }},
	{title: "REVISION", value: func(s *towlinev1.Sync) string { return display.ShortRevision(s.GetAppliedRevision()) }},
	{title: "APPLIED", value: func(s *towlinev1.Sync) string { return display.Age(s.GetApplyTime()) }},
	{title: "SEEN", value: func(s *towlinev1.Sync) string { return display.Age(s.GetReportTime()) }},
	{title: "DIFFERS", value: formatSyncDifferences},
	{title: "INTERVAL", wide: true, value: syncInterval},
	{title: "OWNER", wide: true, value: (*towlinev1.Sync).GetOwner},
	{title: "SOURCE", wide: true, value: func(s *towlinev1.Sync) string { return display.SyncSource(s.GetSource()) }},
	{title: "ERROR", value: func(s *towlinev1.Sync) string { return text.Clip(s.GetError(), maxSyncMessage) }},
}

var syncDifferenceColumns = []column[*towlinev1.SyncDifference]{
	{title: "NAME", value: display.Differing},
	{title: "REASON", value: func(d *towlinev1.SyncDifference) string {
		return display.Joined(text.Words(d.GetDifference().GetReason()))
	}},
	{title: "MESSAGE", value: func(d *towlinev1.SyncDifference) string { return d.GetDifference().GetMessage() }},
}

// formatSyncDifferences returns "shop (undone), till (held)".
func formatSyncDifferences(s *towlinev1.Sync) string {
	var items []string
	for _, d := range s.GetDifferences() {
		items = append(items, fmt.Sprintf("%s (%s)", display.Differing(d), text.Words(d.GetDifference().GetReason())))
	}
	return text.List(items)
}

func syncInterval(s *towlinev1.Sync) string {
	if s.GetInterval() == nil {
		return "once"
	}
	return s.GetInterval().AsDuration().String()
}

func (a *app) listSyncs(ctx context.Context) iter.Seq2[*towlinev1.Sync, error] {
	return explainTooOldList(a.hub.ListSyncs(ctx, nil), "syncs")
}

func (a *app) getSync(ctx context.Context, name string) (*towlinev1.Sync, error) {
	sync, err := a.hub.Syncs.GetSync(ctx, &towlinev1.GetSyncRequest{Name: name})
	return sync, explainTooOld(err, "syncs")
}

func (a *app) syncKind() kind[*towlinev1.Sync] {
	return kind[*towlinev1.Sync]{
		names: []string{"syncs", "sync"}, short: "List syncs, each with its commit, its error, and what differs from its repository",
		example: "  towline get syncs\n  towline get sync fleet -o yaml",
		columns: syncColumns, name: (*towlinev1.Sync).GetName, complete: completeName(a, a.listSyncs),
		list: func(ctx context.Context, _ listFilter) iter.Seq2[*towlinev1.Sync, error] { return a.listSyncs(ctx) },
		wrap: func(items []*towlinev1.Sync) proto.Message { return &towlinev1.ListSyncsResponse{Syncs: items} },
		get:  a.getSync,
	}
}

func (a *app) describeSyncCommand() *cobra.Command {
	cmd := a.describeKind("sync", a.describeSync)
	cmd.Short = "Show a sync's source, commit and error, and why distributions differ from its repository"
	cmd.Example = "  towline describe sync fleet"
	cmd.ValidArgsFunction = completeName(a, a.listSyncs)
	return cmd
}

func (a *app) describeSync(ctx context.Context, p *description, name string) error {
	sync, err := a.getSync(ctx, name)
	if err != nil {
		return err
	}
	syncFields(p, sync)
	section(p, "Not as the repository says", syncDifferenceColumns, sync.GetDifferences())
	p.document = jsonObject{"sync": message{Message: sync}}
	return p.err
}

func syncFields(p *description, s *towlinev1.Sync) {
	stale := s.GetState() == towlinev1.SyncState_SYNC_STATE_STALE
	p.fields(
		"Name", s.GetName(),
		"Status", text.Title(s.GetState())+wordIf(stale, " (it has fallen silent, and the rest is as last known)"),
		"Error", s.GetError(),
		"Began to fail", display.When(s.GetErrorTime()),
		"URL", s.GetSource().GetUrl(),
		"Ref", s.GetSource().GetRef(),
		"Path", s.GetSource().GetPath(),
		"Interval", syncInterval(s),
		"Revision", s.GetAppliedRevision(),
		"Applied", display.When(s.GetApplyTime()),
		"Not applied", wordIf(s.GetRevision() != s.GetAppliedRevision(), s.GetRevision()),
		"Distributions", strings.Join(s.GetDistributions(), ", "),
		"Last seen", display.When(s.GetReportTime()),
		"Stale if silent", wordIf(!stale, display.When(s.GetStaleTime())),
		"Owner", s.GetOwner(),
		"Created", display.When(s.GetCreateTime()),
	)
}

func (a *app) deleteSyncCommand() *cobra.Command {
	cmd := a.deletion("sync", "Forget a sync that has stopped, and free its distributions for another", "  towline delete sync fleet",
		func(name string) string {
			return fmt.Sprintf("Forget the sync %s? Its distributions stay, and another sync may claim them.", name)
		},
		func(ctx context.Context, name string) error {
			resp, err := a.hub.Syncs.DeleteSync(ctx, &towlinev1.DeleteSyncRequest{Name: name})
			if err != nil {
				return explainTooOld(err, "syncs")
			}
			a.say("sync %s deleted; if it still runs, it comes back with its next report", name)
			if freed := resp.GetFreedDistributions(); len(freed) > 0 {
				a.say("no longer claimed, and still running: %s", text.List(freed))
			}
			return nil
		})
	cmd.ValidArgsFunction = completeName(a, a.listSyncs)
	return cmd
}
