package apply

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/drift"
)

// maxGuesses bounds how often one write looks for what is in its way.
const maxGuesses = 10

// reclaim makes some fields of an object Towline's alone, so that the write removes them.
func (e executor) reclaim(
	ctx context.Context, o *object, write drift.Write, live *unstructured.Unstructured, fields *fieldpath.Set,
) (*unstructured.Unstructured, error) {
	patch, err := drift.ReclaimPatch(live, write.Manager, fields)
	if err != nil {
		return nil, err
	}
	live, err = e.cluster.MergePatch(ctx, o.ref(), write.Manager, patch)
	if err != nil {
		return nil, err
	}
	decide.RequireUnchanged(write.Want, live)
	return live, nil
}

// reclaimLeftovers reclaims what the write would leave behind, and reports whether there is any.
func (e executor) reclaimLeftovers(ctx context.Context, o *object, write drift.Write, live *unstructured.Unstructured) (bool, error) {
	if live == nil || o.wanted.IsAgentImage() {
		return false, nil
	}
	leftovers := write.Leftovers(live)
	if leftovers.Empty() {
		return false, nil
	}
	_, err := e.reclaim(ctx, o, write, live, leftovers)
	return true, err
}

// applyPastObstacles makes a write that was rejected as invalid, if it is only fields of the live object that make it so.
// Otherwise it returns the rejection, and those fields stay with their owners.
func (e executor) applyPastObstacles(
	ctx context.Context, o *object, write drift.Write, rejection error,
) (*unstructured.Unstructured, error) {
	live, err := e.get(ctx, o)
	if err != nil {
		return nil, err
	}
	if live == nil {
		return nil, rejection
	}
	obstacles := write.Obstacles(live, decide.Conflicts(rejection))
	if obstacles.Empty() || !decide.IsValidAlone(e.cluster.DryRunCreate(ctx, o.ref(), decide.AsNew(write.Want))) {
		return nil, rejection
	}

	owners := live.GetManagedFields()
	for guesses := 0; guesses < maxGuesses && !obstacles.Empty(); guesses++ {
		live, err = e.reclaim(ctx, o, write, live, obstacles)
		if err != nil {
			return nil, err
		}
		written, err := e.cluster.Apply(ctx, o.ref(), write.Manager, write.Want)
		if err == nil {
			return written, nil
		}
		rejection = err
		obstacles = write.Obstacles(live, decide.Conflicts(rejection))
	}
	if err := e.restoreOwners(ctx, o, write.Manager, live, owners); err != nil {
		return nil, err
	}
	return nil, rejection
}

func (e executor) restoreOwners(
	ctx context.Context, o *object, manager string, live *unstructured.Unstructured, owners []metav1.ManagedFieldsEntry,
) error {
	patch, err := drift.OwnersPatch(live, owners)
	if err != nil {
		return err
	}
	_, err = e.cluster.MergePatch(ctx, o.ref(), manager, patch)
	return err
}
