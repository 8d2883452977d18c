package cli

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

var freezeColumns = []column[*towlinev1.Freeze]{
	{title: "NAME", value: (*towlinev1.Freeze).GetName},
	{title: "STATE", value: func(f *towlinev1.Freeze) string { return text.Title(f.GetState()) }},
	{title: "TARGETS", value: display.FreezeClusters},
	{title: "CLUSTERS", value: func(f *towlinev1.Freeze) string { return number(f.GetClusterCount()) }},
	{title: "DISTRIBUTIONS", value: display.FreezeDistributions},
	{title: "START", value: func(f *towlinev1.Freeze) string { return display.When(f.GetStartTime()) }},
	{title: "END", value: func(f *towlinev1.Freeze) string { return cmp.Or(display.When(f.GetEndTime()), "never") }},
	{title: "AUTHOR", value: (*towlinev1.Freeze).GetAuthor},
	{title: "REASON", value: (*towlinev1.Freeze).GetReason},
}

func (a *app) listFreezes(ctx context.Context, q listFilter) iter.Seq2[*towlinev1.Freeze, error] {
	req := &towlinev1.ListFreezesRequest{Cluster: q.cluster, Distribution: q.distribution, PageSize: largePage}
	return explainTooOldList(a.hub.ListFreezes(ctx, req), "freezes")
}

// freezesIfAny lists freezes beside something else. A hub that is too old for them has none.
func (a *app) freezesIfAny(ctx context.Context, req *towlinev1.ListFreezesRequest) iter.Seq2[*towlinev1.Freeze, error] {
	return func(yield func(*towlinev1.Freeze, error) bool) {
		for freeze, err := range a.hub.ListFreezes(ctx, req) {
			if status.Code(err) == codes.Unimplemented || !yield(freeze, err) {
				return
			}
		}
	}
}

func (a *app) getFreeze(ctx context.Context, name string) (*towlinev1.Freeze, error) {
	freeze, err := a.hub.Freezes.GetFreeze(ctx, &towlinev1.GetFreezeRequest{Name: name})
	return freeze, explainTooOld(err, "freezes")
}

func (a *app) completeFreeze() cobra.CompletionFunc {
	return completeName(a, func(ctx context.Context) iter.Seq2[*towlinev1.Freeze, error] { return a.listFreezes(ctx, listFilter{}) })
}

func (a *app) freezeKind() kind[*towlinev1.Freeze] {
	return kind[*towlinev1.Freeze]{
		names: []string{"freezes", "freeze"}, short: "List the freezes and pins that are in force, or still to come",
		example: "  towline get freezes\n  towline get freezes --cluster shop-1\n  towline get freeze black-friday -o yaml",
		columns: freezeColumns, name: (*towlinev1.Freeze).GetName,
		flags: []string{"cluster", "distribution"}, complete: a.completeFreeze(),
		list: a.listFreezes, get: a.getFreeze,
		wrap: func(items []*towlinev1.Freeze) proto.Message { return &towlinev1.ListFreezesResponse{Freezes: items} },
	}
}

func (a *app) describeFreezeCommand() *cobra.Command {
	cmd := a.describeKind("freeze", a.describeFreeze)
	cmd.Short = "Show a freeze's reason, author and times, and what waits for it"
	cmd.Example = "  towline describe freeze black-friday"
	cmd.ValidArgsFunction = a.completeFreeze()
	return cmd
}

func (a *app) describeFreeze(ctx context.Context, p *description, name string) error {
	f, err := a.getFreeze(ctx, name)
	if err != nil {
		return err
	}
	waiting, err := a.waitingFor(ctx, f)
	if err != nil {
		return err
	}
	p.fields(
		"Name", f.GetName(),
		"State", text.Title(f.GetState()),
		"Reason", f.GetReason(),
		"Author", f.GetAuthor(),
		"Targets", cmp.Or(strings.Join(f.GetTargets().GetClusterNames(), ", "), display.FreezeClusters(f)),
		"Clusters", number(f.GetClusterCount()),
		"Distributions", cmp.Or(strings.Join(f.GetDistributions(), ", "), "all"),
		"Team namespaces", strings.Join(f.GetNamespaces(), ", "),
		"Pinned revision", nonZero(f.GetRevision()),
		"From", localTime(f.GetStartTime()),
		"Until", cmp.Or(localTime(f.GetEndTime()), "it is deleted"),
		"Created", display.When(f.GetCreateTime()),
	)
	section(p, "Waiting for it", deliveryColumns, waiting)
	p.document = jsonObject{"freeze": message{Message: f}, "deliveries": messages(waiting)}
	return p.err
}

// waitingFor returns the deliveries that wait for a freeze.
func (a *app) waitingFor(ctx context.Context, f *towlinev1.Freeze) (waiting []*towlinev1.Delivery, _ error) {
	req := &towlinev1.ListDeliveriesRequest{ClusterSelector: f.GetTargets().GetClusterSelector(), PageSize: largePage}
	if names := f.GetTargets().GetClusterNames(); len(names) == 1 {
		req.Cluster = names[0]
	}
	if names := f.GetDistributions(); len(names) == 1 {
		req.Distribution = names[0]
	}
	for d, err := range a.hub.ListDeliveries(ctx, req) {
		if status.Code(err) == codes.NotFound { // A freeze may name what does not exist.
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		if slices.Contains(d.GetFreezes(), f.GetName()) {
			waiting = append(waiting, d)
		}
	}
	return waiting, nil
}

func (a *app) deleteFreezeCommand() *cobra.Command {
	var dryRun bool
	const example = "  towline delete freeze black-friday\n  towline delete freeze black-friday --dry-run"
	cmd := a.deletion("freeze", "End a freeze or a pin, and let what waits for it go out", example, nil,
		func(ctx context.Context, name string) error { return a.deleteFreeze(ctx, name, dryRun) })
	cmd.ValidArgsFunction = a.completeFreeze()
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say how much it would let go, and change nothing")
	return cmd
}

func (a *app) deleteFreeze(ctx context.Context, name string, dryRun bool) error {
	req := &towlinev1.DeleteFreezeRequest{Name: name, ValidateOnly: dryRun || a.asks()}
	resp, err := a.hub.Freezes.DeleteFreeze(ctx, req)
	if err != nil {
		return explainTooOld(err, "freezes")
	}
	if dryRun {
		a.say("freeze %s (dry run) would be deleted; %s", name, display.Thawed(resp.GetThawedCount()))
		return nil
	}
	if req.GetValidateOnly() {
		if err := a.confirm(ctx, fmt.Sprintf("End the freeze %s? Then %s.", name, display.Thawed(resp.GetThawedCount()))); err != nil {
			return err
		}
		if resp, err = a.hub.Freezes.DeleteFreeze(ctx, &towlinev1.DeleteFreezeRequest{Name: name}); err != nil {
			return err
		}
	}
	a.say("freeze %s deleted; %s", name, display.Thawed(resp.GetThawedCount()))
	return nil
}
