package delivery

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol"
)

// maxEffectClusters is how many clusters an effect names. It counts them all.
const maxEffectClusters = 100

// Effects sums up what changes of assignments mean for their clusters.
type Effects struct {
	byKey map[effectKey]*towlinev1.ClusterEffect
	// frozenOnSite has the clusters that have been planned, and have a freeze set in themselves.
	frozenOnSite sets.Set[string]
}

type effectKey struct {
	distribution, waitReason string
	kind                     towlinev1.ClusterEffectKind
}

// RecordEffects returns the effects of all that the planner stores from here on.
func (p *Planner) RecordEffects() *Effects {
	p.effects = &Effects{byKey: map[effectKey]*towlinev1.ClusterEffect{}, frozenOnSite: sets.New[string]()}
	return p.effects
}

// List returns the effects in order of distribution.
func (e *Effects) List() (list []*towlinev1.ClusterEffect) {
	for _, effect := range e.byKey {
		list = append(list, effect)
	}
	slices.SortFunc(list, func(a, b *towlinev1.ClusterEffect) int {
		return cmp.Or(
			cmp.Compare(a.GetDistribution(), b.GetDistribution()),
			cmp.Compare(a.GetKind(), b.GetKind()),
			cmp.Compare(a.GetWaitReason(), b.GetWaitReason()),
		)
	})
	return list
}

func (e *Effects) add(pair store.Pair, change Change) {
	if e == nil {
		return
	}
	key := effectKey{distribution: pair.Distribution, kind: change.effect(), waitReason: change.waitReason(e.frozenOnSite.Has(pair.Cluster))}
	if key.kind == towlinev1.ClusterEffectKind_CLUSTER_EFFECT_KIND_UNSPECIFIED {
		return
	}
	effect := e.byKey[key]
	if effect == nil {
		effect = &towlinev1.ClusterEffect{Distribution: key.distribution, Kind: key.kind, WaitReason: key.waitReason}
		e.byKey[key] = effect
	}
	effect.ClusterCount++
	if len(effect.GetClusters()) < maxEffectClusters {
		effect.Clusters = append(effect.Clusters, pair.Cluster)
	}
}

func (c Change) effect() towlinev1.ClusterEffectKind {
	switch {
	case c.Removes():
		return towlinev1.ClusterEffectKind_CLUSTER_EFFECT_KIND_LOST
	case !c.Next.Present():
		return towlinev1.ClusterEffectKind_CLUSTER_EFFECT_KIND_UNSPECIFIED
	case !c.Current.Present():
		return towlinev1.ClusterEffectKind_CLUSTER_EFFECT_KIND_GAINED
	case c.Current.Delivery.GetReason() == protocol.ReasonWave && c.Next.Delivery.GetReason() != protocol.ReasonWave:
		return towlinev1.ClusterEffectKind_CLUSTER_EFFECT_KIND_GAINED
	case !proto.Equal(c.Current.Order.GetHold(), c.Next.Order.GetHold()):
		return towlinev1.ClusterEffectKind_CLUSTER_EFFECT_KIND_CHANGED
	default:
		return towlinev1.ClusterEffectKind_CLUSTER_EFFECT_KIND_UNSPECIFIED
	}
}

// waitReason says what the change waits for. onSite says that a freeze is set in the cluster itself.
func (c Change) waitReason(onSite bool) string {
	switch {
	case c.Next == nil:
		return ""
	case c.Next.FreezeReason() != "":
		return c.Next.FreezeReason()
	case onSite:
		return protocol.ReasonSiteFreeze
	case c.Next.Order.GetTerms().GetWithheld() || c.Next.Blocked():
		return protocol.ReasonWave
	case c.Next.Order.GetTerms().GetWindow() != nil:
		return protocol.ReasonWindow
	default:
		return ""
	}
}
