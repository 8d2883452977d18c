package distributions

import (
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/protocol/window"
	"github.com/towline-io/towline/internal/text"
)

// warnOfMissingWindows names the targets that have no windows, if the rollout goes by its clusters' windows.
func (d *draft) warnOfMissingWindows(all []plan.Cluster) error {
	if !d.after.GetSpec().GetRollout().GetClusterWindows() {
		return nil
	}
	compiled, err := d.after.Plan()
	if err != nil {
		return err
	}
	var without []string
	for _, cluster := range all {
		if len(cluster.Windows) == 0 && compiled.Wants(cluster) && d.scope.Has(cluster.Labels) {
			without = append(without, cluster.Name)
		}
	}
	if len(without) > 0 {
		d.warn("no window is set for %s, so changes start there at any time; set one with `towline set cluster NAME --window '%s'`",
			text.List(without), window.Example)
	}
	return nil
}
