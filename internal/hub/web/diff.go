package web

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/rpcerr"
	"github.com/towline-io/towline/internal/seq"
	"github.com/towline-io/towline/internal/text"
)

// These keep a page light. The command shows all.
const (
	maxDiffLines = 5000
	maxDiffBytes = 1 << 20
	maxLineBytes = 2 << 10
)

// diffRoom is what is used of a page.
type diffRoom struct{ lines, bytes int }

func (r *diffRoom) full() bool { return r.lines >= maxDiffLines || r.bytes >= maxDiffBytes }

type diffView struct {
	Name     string
	From, To int64
	Numbers  []int64
	Summary  *towlinev1.DiffSummary
	Settings []diffLine
	Groups   []*diffGroup
	// Cut says that some lines are left out.
	Cut  bool
	used *diffRoom
}

type diffGroup struct {
	*towlinev1.DiffGroup
	Objects []objectDiff
}

type objectDiff struct {
	*towlinev1.ObjectDiff
	Lines []diffLine
}

// diffLine is a line of a hunk, with its sign and its class.
type diffLine struct{ Class, Text string }

var lineClasses = map[byte]string{'+': "added", '-': "removed", '@': "hunk"}

func (view *diffView) lines(hunks string) (lines []diffLine) {
	for line := range strings.Lines(hunks) {
		if view.used.full() {
			view.Cut = true
			break
		}
		shown := text.Clip(strings.TrimSuffix(line, "\n"), maxLineBytes)
		view.Cut, view.used.lines, view.used.bytes = view.Cut || len(line) > maxLineBytes+1, view.used.lines+1, view.used.bytes+len(shown)
		lines = append(lines, diffLine{lineClasses[line[0]], shown})
	}
	return lines
}

func (d *Dashboard) readDiff(ctx context.Context, req *towlinev1.DiffRevisionsRequest, used *diffRoom) (*diffView, error) {
	view := &diffView{Name: req.GetDistribution(), From: req.GetFromRevision(), To: req.GetToRevision(), used: used}
	for part, err := range seq.Messages(ctx, func(ctx context.Context) (towlinev1.DistributionService_DiffRevisionsClient, error) {
		return d.distributions.DiffRevisions(ctx, req)
	}) {
		if err != nil || view.Cut && used.full() {
			return view, err
		}
		switch part := part.GetPart().(type) {
		case *towlinev1.DiffDistributionResponse_Summary:
			view.Summary, view.Settings = part.Summary, view.lines(part.Summary.GetSettings())
		case *towlinev1.DiffDistributionResponse_Group:
			view.Groups = append(view.Groups, &diffGroup{DiffGroup: part.Group})
		case *towlinev1.DiffDistributionResponse_Object:
			group := view.Groups[len(view.Groups)-1]
			group.Objects = append(group.Objects, objectDiff{part.Object, view.lines(part.Object.GetHunks())})
		}
	}
	return view, nil
}

// revisionNumbers returns those that the hub keeps of a distribution, newest first. There is at least one.
func (d *Dashboard) revisionNumbers(ctx context.Context, name string) (numbers []int64, _ error) {
	resp, err := d.distributions.ListRevisions(ctx, &towlinev1.ListRevisionsRequest{Distribution: name, PageSize: wholePage})
	for _, revision := range resp.GetRevisions() {
		numbers = append(numbers, revision.GetNumber())
	}
	if len(numbers) == 0 {
		return nil, cmp.Or(err, rpcerr.NotFound("the hub keeps no revision of %.64q", name))
	}
	return numbers, nil
}

func (d *Dashboard) diffPage(ctx context.Context, v visit) (*page, error) {
	name := v.PathValue("distribution")
	from, fromErr := v.number("from")
	to, toErr := v.number("to")
	numbers, listErr := d.revisionNumbers(ctx, name)
	if err := cmp.Or(fromErr, toErr, listErr); err != nil {
		return nil, err
	}
	to = cmp.Or(to, numbers[0])
	view, err := d.readDiff(ctx, &towlinev1.DiffRevisionsRequest{Distribution: name, FromRevision: cmp.Or(from, to-1), ToRevision: to}, &diffRoom{})
	view.Numbers = numbers
	return &page{Title: "Changes to " + name, Section: "distributions", layout: "diff", parts: []string{"head", "body"}, data: view}, err
}

type undoView struct {
	Name     string
	From, To int64
	// Diffs has one for each revision that clusters are on, as in a rollout that has stopped halfway.
	Diffs []*diffView
	// Unknown is the clusters that are on a revision which the hub no longer keeps.
	Unknown []string
}

// revisionsInUse returns those that a distribution's clusters are on, newest first, and at least one.
func (d *Dashboard) revisionsInUse(ctx context.Context, name string) (_ []int64, unknown []string, _ error) {
	kept, err := d.revisionNumbers(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	used := sets.New[int64]()
	for delivery, err := range d.deliveries(ctx, &towlinev1.ListDeliveriesRequest{Distribution: name}) {
		switch at := cmp.Or(protocol.RevisionAt(delivery), kept[0]); {
		case err != nil:
			return nil, nil, err
		case delivery.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_REMOVING:
		case slices.Contains(kept, at):
			used.Insert(at)
		default:
			unknown = append(unknown, delivery.GetCluster())
		}
	}
	if len(used) == 0 {
		return kept[:1], unknown, nil
	}
	return slices.DeleteFunc(kept, func(number int64) bool { return !used.Has(number) }), unknown, nil
}

// undoPage shows what an undo would change, and asks. It is not live, so what is confirmed is what was shown.
func (d *Dashboard) undoPage(ctx context.Context, v visit) (*page, error) {
	name := v.PathValue("distribution")
	to, err := v.number("to")
	if err != nil {
		return nil, err
	}
	undone, err := d.rollouts.UndoRollout(ctx, &towlinev1.UndoRolloutRequest{Distribution: name, ToRevision: to, ValidateOnly: true})
	if err != nil {
		return nil, err
	}
	view, used := &undoView{Name: name, From: undone.GetRevision() - 1, To: undone.GetRestoredRevision()}, &diffRoom{}
	inUse, unknown, err := d.revisionsInUse(ctx, name)
	view.Unknown = unknown
	for _, from := range inUse {
		diff, diffErr := d.readDiff(ctx, &towlinev1.DiffRevisionsRequest{Distribution: name, FromRevision: from, ToRevision: view.To, AsUndo: true}, used)
		view.Diffs, err = append(view.Diffs, diff), cmp.Or(err, diffErr)
	}
	return &page{Title: "Undo " + name, Section: "distributions", layout: "undo", parts: []string{"head", "body"}, data: view}, err
}
