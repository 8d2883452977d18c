package sets

import (
	"context"
	"maps"
	"slices"

	"github.com/towline-io/towline/internal/hub/freezes"
)

// pastFreezesOf returns the freezes that a distribution is let past. A hotfix that comes in a set must not also let go what
// waits in the set's other distributions. So they count only for one that the set changes, or that is all of the set.
func (p *setPlan) pastFreezesOf(m *member) []string {
	isOnlyOne := m.fate == applied && len(p.own) == 1
	if m.fate == pruned || m.isNewRevision() || isOnlyOne {
		return p.options.GetPastFreezes()
	}
	return nil
}

func (p *setPlan) passesFreezes(m *member) bool { return len(p.pastFreezesOf(m)) > 0 }

func (p *setPlan) warnOfUnusedPass(context.Context) error {
	if len(p.options.GetPastFreezes()) > 0 && !slices.ContainsFunc(p.members(), p.passesFreezes) {
		p.warnings = append(p.warnings, "nothing is let past a freeze, since the set changes no distribution; "+
			"to let go what waits already, apply that distribution's file by itself with --past-freeze")
	}
	return nil
}

func (p *setPlan) checkPass(ctx context.Context) error {
	return p.refuseForFreezes(freezes.CheckPass(ctx, p.reader, p.user, p.options.GetPastFreezes()))
}

func (p *setPlan) checkRelabels(ctx context.Context) error {
	var relabelled []freezes.Relabelling
	for _, after := range p.changed {
		if before, exists := p.was[after.Name]; exists && !maps.Equal(before.Labels, after.Labels) {
			relabelled = append(relabelled, freezes.Relabelling{Before: before.Cluster, After: after})
		}
	}
	return p.refuseForFreezes(freezes.CheckRelabels(ctx, p.reader, p.user, relabelled))
}

func (p *setPlan) refuseForFreezes(err error) error {
	if freezes.IsRefusal(err) {
		return p.refuse(err)
	}
	return err
}
