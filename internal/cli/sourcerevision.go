package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/ancestry"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/pkg/source"
)

const sourceTitle = "SOURCE"

var commitHash = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

// shortRevision cuts a commit's hash short for a table.
func shortRevision(revision string) string {
	if commitHash.MatchString(revision) {
		return revision[:12]
	}
	return revision
}

// findSource says where the files come from, for --source-revision. It returns nil without that flag.
func (a *app) findSource(ctx context.Context, in *planInput) (*towlinev1.Source, error) {
	if in.sourceRevision == "" {
		return nil, nil
	}
	recorded, err := a.recordedSourceRevisions(ctx)
	if err != nil {
		return nil, err
	}
	a.report.sourceRevision = in.sourceRevision
	unchecked := &towlinev1.Source{Revision: in.sourceRevision}
	checkout, err := ancestry.Open(in.firstPath())
	if errors.Is(err, ancestry.ErrNoCheckout) {
		a.warn(fmt.Sprintf("the files are in no Git checkout, so %q is only recorded, and an older pipeline may win", in.sourceRevision))
		return unchecked, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the Git checkout for --source-revision: %w", err)
	}
	lineage, err := checkout.Lineage(in.sourceRevision, recorded)
	if errors.Is(err, ancestry.ErrUnknownRevision) {
		a.warn(fmt.Sprintf("%q is no commit that can be read in this checkout, so it is only recorded, and an older pipeline may win",
			in.sourceRevision))
		return unchecked, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the Git checkout for --source-revision: %w", err)
	}
	if lineage.Shallow {
		a.warn(fmt.Sprintf("this shallow clone knows only %s, so a pipeline for an older one may win; "+
			"fetch the whole history, as with `fetch-depth: 0` or `GIT_DEPTH: 0`", text.Count(len(lineage.Ancestors), "earlier commit")))
	}
	a.report.sourceRevision = lineage.Commit
	return &towlinev1.Source{Revision: lineage.Commit, Ancestors: lineage.Ancestors, Descendants: lineage.Descendants}, nil
}

// firstPath returns the path whose checkout counts. For stdin that is the working folder.
func (in *distributionInput) firstPath() string {
	for _, path := range in.paths {
		if path != source.Stdin {
			return path
		}
	}
	if in.kustomize != "" {
		return in.kustomize
	}
	return "."
}

// recordedSourceRevisions returns those that the hub has for its distributions. It fails if the hub would ignore one.
func (a *app) recordedSourceRevisions(ctx context.Context) (recorded []string, _ error) {
	for d, err := range a.hub.ListDistributions(ctx, &towlinev1.ListDistributionsRequest{PageSize: largePage}) {
		if err != nil {
			return nil, err
		}
		if d.GetSourceRevision() != "" {
			recorded = append(recorded, d.GetSourceRevision())
		}
	}
	if len(recorded) > 0 {
		return recorded, nil
	}
	// Source revisions came with sets. Whatever else a hub says of an empty set, it knows of both.
	switch _, err := a.hub.DiffSet(ctx, nil, nil, nil); status.Code(err) {
	case codes.Unimplemented:
		return nil, hubTooOld("--source-revision")
	case codes.Unavailable:
		return nil, err
	default:
		return nil, nil
	}
}
