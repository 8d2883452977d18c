package clusters

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/protocol/window"
	"github.com/towline-io/towline/internal/text"
)

// checkWindows checks a cluster's windows. It returns them in the one form that equal ones share, each once.
func checkWindows(field string, windows []*towlinev1.Window) (checked []*towlinev1.Window, _ error) {
	if len(windows) > window.MaxPerCluster {
		return nil, rpcerr.Invalid(field, "%d windows are over the limit of %d; give several days to one, as in %q",
			len(windows), window.MaxPerCluster, window.Example)
	}
	for i, given := range windows {
		normal, err := window.Normalize(given)
		if err != nil {
			return nil, rpcerr.Invalid(field, "windows[%d].%v", i, err)
		}
		if !slices.ContainsFunc(checked, func(w *towlinev1.Window) bool { return proto.Equal(w, normal) }) {
			checked = append(checked, normal)
		}
	}
	return checked, nil
}

// changeWindows replaces a cluster's windows, if a change has a list of them.
func changeWindows(cluster *store.Cluster, list *towlinev1.WindowList) (err error) {
	if list == nil {
		return nil
	}
	cluster.Windows, err = checkWindows("change.windows", list.GetWindows())
	return err
}

// replanIgnoringWindows brings a cluster's assignments up to date, and lets those go that would wait for a window.
// It counts those that were waiting already.
func (s *Service) replanIgnoringWindows(ctx context.Context, tx *txn.Tx, cluster *store.Cluster) (hastened int32, _ error) {
	planner := s.delivery.Planner(tx)
	changes, err := planIgnoringWindows(ctx, planner, cluster.Plan())
	if err != nil {
		return 0, err
	}
	freed := 0
	for _, change := range changes {
		if change.Hastens() {
			hastened++
		}
		if ignoresWindows(change) {
			freed++
		}
	}
	if freed > 0 {
		tx.Event(about(cluster.GetName()), "WindowsIgnored", "%s let go without waiting for a window", text.Count(freed, "distribution"))
	}
	return hastened, planner.Store(ctx, changes...)
}

// planIgnoringWindows leaves its windows to an order that waits for a freeze, since that may end at any hour.
func planIgnoringWindows(ctx context.Context, planner *delivery.Planner, cluster plan.Cluster) ([]delivery.Change, error) {
	usual, err := planner.PlanCluster(ctx, cluster)
	if err != nil {
		return nil, err
	}
	cluster.IgnoreWindows = true
	changes, err := planner.PlanCluster(ctx, cluster)
	if err != nil {
		return nil, err
	}
	for i, change := range changes {
		if ignoresWindows(change) && change.Next.Blocked() {
			changes[i] = usual[i] // Both have the distributions in order of name.
		}
	}
	return changes, nil
}

// ignoresWindows reports whether a change makes a new order that is let past its windows.
func ignoresWindows(change delivery.Change) bool {
	if change.Next == nil || !change.Next.Order.GetTerms().GetWindowsIgnored() {
		return false
	}
	return change.Current == nil || change.Current.Order != change.Next.Order
}
