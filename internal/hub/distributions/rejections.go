package distributions

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

// This file remembers which files were undone or rolled back, so that a set does not apply them again.

const (
	maxRejections = 20
	// undoNote starts the note of the revision that an undo makes.
	undoNote = "undo: back to revision "

	undone     = towlinev1.DifferenceReason_DIFFERENCE_REASON_UNDONE
	rolledBack = towlinev1.DifferenceReason_DIFFERENCE_REASON_ROLLED_BACK
)

// History returns a copy of what a record says of a stored distribution's files.
func (s *Service) History(
	ctx context.Context, db store.Reader, dist *store.Distribution, record *store.Applied,
) (*storev1.FileHistory, error) {
	if record.History.GetUid() == dist.GetUid() {
		return proto.CloneOf(record.History), nil
	}
	history := &storev1.FileHistory{Uid: dist.GetUid()}
	fingerprint, err := s.unrecordedUndo(ctx, db, dist)
	reject(history, fingerprint, undone)
	return history, err
}

// unrecordedUndo returns the fingerprint of what the newest revision has undone, if it is an undo. An older hub kept no record of that.
func (s *Service) unrecordedUndo(ctx context.Context, db store.Reader, dist *store.Distribution) ([]byte, error) {
	if !dist.Progress.GetUndo() {
		return nil, nil
	}
	newest, _, err := db.Revision(ctx, dist.GetName(), dist.GetRevision())
	if err != nil || !strings.HasPrefix(newest.GetNote(), undoNote) {
		return nil, err
	}
	earlier, err := content.ReadRevision(ctx, db, dist, dist.GetRevision()-1)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	earlier.Labels = dist.GetLabels()
	return s.content.Blobs(ctx, db).StoredFingerprint(earlier)
}

// RejectionOf returns the rejection of some files, or nil.
func RejectionOf(history *storev1.FileHistory, fingerprint []byte) *storev1.Rejection {
	for _, rejection := range history.GetRejections() {
		if bytes.Equal(rejection.GetFingerprint(), fingerprint) {
			return rejection
		}
	}
	return nil
}

func reject(history *storev1.FileHistory, fingerprint []byte, reason towlinev1.DifferenceReason) {
	if fingerprint == nil || RejectionOf(history, fingerprint) != nil {
		return
	}
	all := append(history.GetRejections(), &storev1.Rejection{Fingerprint: fingerprint, Reason: reason})
	history.Rejections = all[max(0, len(all)-maxRejections):]
}

// RejectIfRolledBack remembers a rollback of a distribution's newest revision, before somebody replaces that by hand.
func (s *Service) RejectIfRolledBack(ctx context.Context, db store.Reader, history *storev1.FileHistory, dist *store.Distribution) error {
	if !plan.ObjectsGivenUp(dist.Progress) {
		return nil
	}
	return s.rejectStored(ctx, db, history, dist, rolledBack)
}

func (s *Service) rejectStored(
	ctx context.Context, db store.Reader, history *storev1.FileHistory, dist *store.Distribution, reason towlinev1.DifferenceReason,
) error {
	fingerprint, err := s.content.Blobs(ctx, db).StoredFingerprint(dist)
	reject(history, fingerprint, reason)
	return err
}

// Accept notes that a distribution is now as some files say. That takes back their rejection, if there is one.
func Accept(history *storev1.FileHistory, dist *store.Distribution, fingerprint []byte) (err error) {
	history.Rejections = slices.DeleteFunc(history.GetRejections(), func(r *storev1.Rejection) bool {
		return bytes.Equal(r.GetFingerprint(), fingerprint)
	})
	history.Pruned = false
	history.Newest = fingerprint
	history.NewestChecksum, err = content.Checksum(dist)
	return err
}

// recordAlone records an apply or an undo that is no part of a set. It refuses one from a stale source.
func (s *Service) recordAlone(ctx context.Context, tx *txn.Tx, d *draft) error {
	lineage := NewLineage(tx.Reader, d.req.GetSource())
	record, err := checkNotStale(ctx, tx.Reader, lineage, d.after.GetName())
	if err != nil {
		return err
	}
	changed := lineage.Advance(record)
	if d.isNewRevision() {
		history, err := s.historyAfter(ctx, tx.Reader, d, record)
		if err != nil {
			return err
		}
		if !proto.Equal(history, record.History) {
			record.History = history
			changed = true
		}
	}
	if !changed {
		return nil
	}
	return lineage.Store(ctx, tx, record)
}

// checkNotStale returns a distribution's record, unless that has a newer source revision.
func checkNotStale(ctx context.Context, db store.Reader, lineage *Lineage, name string) (*store.Applied, error) {
	records, err := db.Applied(ctx, store.AppliedDistribution, name)
	if err != nil {
		return nil, err
	}
	behind, err := lineage.IsBehind(ctx, records[name])
	if behind {
		return nil, lineage.Refusal(records[name], "by leaving out --source-revision")
	}
	return records[name], err
}

// historyAfter returns a distribution's history once a person has made a revision, or nil if no set needs any.
func (s *Service) historyAfter(ctx context.Context, db store.Reader, d *draft, record *store.Applied) (*storev1.FileHistory, error) {
	history, err := s.History(ctx, db, d.before, record)
	if err != nil {
		return nil, err
	}
	if d.kind == undoDraft {
		err = s.rejectStored(ctx, db, history, d.before, undone)
		reject(history, history.GetLastSet(), undone) // Somebody may have tried a fix by hand before they went back.
	} else {
		err = s.RejectIfRolledBack(ctx, db, history, d.before)
	}
	if err != nil {
		return nil, err
	}
	if record.History == nil && len(history.GetRejections()) == 0 {
		return nil, nil
	}
	chosen, err := d.content.Fingerprint(d.after)
	if err != nil {
		return nil, err
	}
	return history, Accept(history, d.after, chosen)
}
