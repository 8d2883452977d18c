package clusters

import (
	"context"
	"fmt"
	"slices"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/text"
)

// Purpose says why Cluster files are planned.
type Purpose int

// The purposes.
const (
	// ToApply needs the right to apply Cluster files, and every secret.
	ToApply Purpose = iota
	// ToDiff is open to all, within their scope. Its plan may be stored only in a dry run.
	ToDiff
)

// FilePlan is what some Cluster files do to the fleet.
type FilePlan struct {
	// Results has each cluster that changes, or of which something was not compared, in order of name.
	Results []*towlinev1.ClusterResult
	// UnchangedCount is how many of the files' clusters stay as they are, as far as they were compared.
	UnchangedCount int
	Warnings       []string
	// Refusals is, in a diff, what an apply by the same user would be refused for. It leaves out their role.
	Refusals []string
	// writes has each cluster whose record differs, if only in what its file owns. It is in order of name.
	writes []*fileChange
}

// Changed returns the clusters that are created or changed, as they will be, in order of name.
func (p *FilePlan) Changed() []plan.Cluster {
	var changed []plan.Cluster
	for _, change := range p.writes {
		if change.action() != towlinev1.SetAction_SET_ACTION_UNCHANGED {
			changed = append(changed, change.after.Plan())
		}
	}
	return changed
}

// Writes reports whether [Service.StoreFiles] would write anything. It may do so although no cluster changes:
// a file takes over a label that is already as it says.
func (p *FilePlan) Writes() bool { return len(p.writes) > 0 }

// PlanFiles checks Cluster files and a user's right to them, and works out what they change. It writes nothing.
func (s *Service) PlanFiles(
	ctx context.Context, db store.Reader, user *towlinev1.User, files []*towlinev1.ClusterFile, purpose Purpose,
) (*FilePlan, error) {
	if len(files) == 0 {
		return &FilePlan{}, nil
	}
	if purpose == ToApply {
		if err := CheckMayApplyFiles(user); err != nil {
			return nil, err
		}
	}
	files = slices.Clone(files)
	slices.SortStableFunc(files, func(a, b *towlinev1.ClusterFile) int { return strings.Compare(a.GetName(), b.GetName()) })
	if err := checkFiles(files, purpose); err != nil {
		return nil, err
	}
	changes, err := s.mergeFiles(ctx, db, user, files)
	if err != nil {
		return nil, err
	}
	planned := summarize(changes)
	refusal, err := findOverreach(ctx, db, user, planned.writes)
	if err != nil {
		return nil, err
	}
	if refusal != "" && purpose == ToApply {
		return nil, denied("%s", refusal)
	}
	if refusal != "" {
		planned.Refusals = []string{refusal}
	}
	return planned, nil
}

// mergeFiles works out each file's cluster, and checks the outcome.
func (s *Service) mergeFiles(
	ctx context.Context, db store.Reader, user *towlinev1.User, files []*towlinev1.ClusterFile,
) ([]*fileChange, error) {
	names := make([]string, len(files))
	for i, file := range files {
		names[i] = file.GetName()
	}
	stored, err := db.ClustersNamed(ctx, names)
	if err != nil {
		return nil, err
	}
	merger := merger{digest: s.content.DigestOf, comparesSecrets: CheckMayApplyFiles(user) == nil}
	scope := access.ScopeOf(user)
	changes := make([]*fileChange, len(files))
	for i, file := range files {
		changes[i] = merger.merge(stored[file.GetName()], file)
		if !changes[i].within(scope) {
			return nil, outOfScope(user, file)
		}
		if err := checkOutcome(changes[i]); err != nil {
			return nil, err
		}
	}
	return changes, nil
}

func summarize(changes []*fileChange) *FilePlan {
	planned := &FilePlan{Warnings: warningsOf(changes)}
	for _, change := range changes {
		unchanged := change.action() == towlinev1.SetAction_SET_ACTION_UNCHANGED
		if unchanged {
			planned.UnchangedCount++
		}
		if !unchanged || len(change.notCompared) > 0 {
			planned.Results = append(planned.Results, change.result())
		}
		if !unchanged || change.changesOwnership() {
			planned.writes = append(planned.writes, change)
		}
	}
	return planned
}

// warningsOf has one warning for each cause, however many clusters it concerns.
func warningsOf(changes []*fileChange) (warnings []string) {
	var pending, purging, missing []string
	for _, change := range changes {
		name := change.after.GetName()
		if change.after.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_PENDING {
			pending = append(pending, name)
		}
		if change.after.GetPurging() {
			purging = append(purging, name)
		}
		for _, key := range change.file.GetKeptSecrets() {
			if change.after.Secrets[key] == nil {
				missing = append(missing, key+" of "+name)
			}
		}
	}
	warn := func(format string, names []string) {
		if len(names) > 0 {
			warnings = append(warnings, fmt.Sprintf(format, text.List(names)))
		}
	}
	warn("awaiting approval, which a file does not give: %s; run `towline approve cluster NAME`", pending)
	warn("being purged, which a file does not call off: %s; delete the file too, or it will create the cluster again", purging)
	warn("the hub has no such secret to keep: %s; give it a value, or take it out of the file", missing)
	return warnings
}

// StoreFiles stores a plan that was made in the same transaction. It assigns nothing: the caller must
// bring the assignments of [FilePlan.Changed] up to date.
func (s *Service) StoreFiles(ctx context.Context, tx *txn.Tx, planned *FilePlan) error {
	filters := make([]store.Pair, len(planned.writes))
	for i, change := range planned.writes {
		filters[i] = about(change.after.GetName())
	}
	if err := tx.Prefetch(ctx, filters...); err != nil {
		return err
	}
	for _, change := range planned.writes {
		if err := s.storeFile(ctx, tx, change); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) storeFile(ctx context.Context, tx *txn.Tx, change *fileChange) error {
	blobs := s.content.Blobs(ctx, tx.Reader)
	for _, value := range change.newSecrets {
		if _, err := blobs.Put(value); err != nil {
			return err
		}
	}
	if err := blobs.Store(tx); err != nil {
		return err
	}
	name := change.after.GetName()
	cluster := change.after
	switch change.action() {
	case towlinev1.SetAction_SET_ACTION_ADD:
		cluster = NewRecord(tx, name)
		copySettings(cluster, change.after)
		auditChanges(tx, nil, cluster)
		tx.Event(about(name), "ClusterCreated", "created from its file, ahead of its agent")
	case towlinev1.SetAction_SET_ACTION_CHANGE:
		cluster.Etag = tx.Etag()
		auditChanges(tx, change.before, cluster)
		tx.Event(about(name), "ClusterUpdated", "%s, from its file", strings.Join(describeDifferences(change.before, cluster), ", "))
	default:
		return tx.PutCluster(ctx, cluster)
	}
	return save(ctx, tx, cluster)
}

// copySettings copies all that a file can set.
func copySettings(to, from *store.Cluster) {
	to.Labels = from.GetLabels()
	to.Values = from.GetValues()
	to.TimeZone = from.GetTimeZone()
	to.Windows = from.GetWindows()
	to.Secrets = from.Secrets
	to.SecretKeys = from.GetSecretKeys()
	to.OwnedByFile = from.GetOwnedByFile()
}
