package notify

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
)

// maxCauses is how many causes a message has.
const maxCauses = 5

// summary says where a revision has failed, and why.
type summary struct {
	// clusters has the first of count names.
	clusters []string
	count    int
	causes   map[string]*towlinev1.FailureCause
	// recovered says that all of them have become healthy since.
	recovered bool
}

type summaryKey struct {
	selector string
	revision int64
}

// summarize sums up a revision's failures on the notifier's clusters. It leaves out those that have recovered, unless all have.
func (c *comparison) summarize(ctx context.Context, r *release, revision int64) (*summary, error) {
	key := summaryKey{c.notifier.GetClusterSelector(), revision}
	if known := r.summaries[key]; known != nil {
		return known, nil
	}
	failing := &summary{causes: map[string]*towlinev1.FailureCause{}}
	recovered := &summary{causes: map[string]*towlinev1.FailureCause{}, recovered: true}
	for failure, err := range c.db.Failures(ctx, r.name, revision, c.scope, "") {
		switch {
		case err != nil:
			return nil, err
		case failure.GetRecoverTime() == nil:
			failing.add(failure)
		default:
			recovered.add(failure)
		}
	}
	r.summaries[key] = failing
	if failing.count == 0 {
		r.summaries[key] = recovered
	}
	return r.summaries[key], nil
}

func (s *summary) add(failure *towlinev1.Failure) {
	s.count++
	if len(s.clusters) < maxNames {
		s.clusters = append(s.clusters, failure.GetCluster())
	}
	reason := cmp.Or(failure.GetReason(), "Failed")
	cause := cmp.Or(s.causes[reason], &towlinev1.FailureCause{Reason: reason})
	cause.Count++
	cause.Message = cmp.Or(cause.GetMessage(), failure.GetMessage())
	s.causes[reason] = cause
}

// isNews reports whether there is a failure to tell of. Clusters that have recovered count only for a revision's first message.
func (s *summary) isNews(isFirst bool) bool { return s.count > 0 && (isFirst || !s.recovered) }

// describeCauses returns a line for each of the commonest causes.
func (s *summary) describeCauses() (lines []string) {
	causes := slices.SortedFunc(maps.Values(s.causes), func(a, b *towlinev1.FailureCause) int {
		return cmp.Or(cmp.Compare(b.GetCount(), a.GetCount()), strings.Compare(a.GetReason(), b.GetReason()))
	})
	for _, cause := range causes[:min(len(causes), maxCauses)] {
		lines = append(lines, fmt.Sprintf("%s on %s: %s", cause.GetReason(), text.Count(cause.GetCount(), "cluster"), cause.GetMessage()))
	}
	return lines
}
