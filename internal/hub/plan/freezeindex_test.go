package plan_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
)

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomFreeze(random *rand.Rand, id int) *plan.Freeze {
	selectors := []string{"a=1", "a=1,b=2", "a in (1,2,2)", "b", "!b", "a!=1", "a notin (1),b=1", "a>1", "b<2,a"}
	return plan.CompileFreeze(&storev1.Freeze{Id: int64(id), Freeze: &towlinev1.Freeze{
		Targets: oneOf(random,
			&towlinev1.Targets{AllClusters: true},
			&towlinev1.Targets{ClusterNames: []string{"c0", "c1"}},
			&towlinev1.Targets{ClusterSelector: oneOf(random, selectors...)},
			&towlinev1.Targets{ClusterSelector: oneOf(random, selectors...)},
		),
		Distributions: oneOf(random, nil, []string{"x"}, []string{"x", "y"}),
		Scope:         oneOf(random, "", oneOf(random, selectors...)),
		Namespaces:    oneOf(random, nil, nil, []string{"shop"}),
	}})
}

func TestTheIndexFindsJustTheFreezesThatCoverADelivery(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var all []*plan.Freeze
	for id := range 200 {
		all = append(all, randomFreeze(random, id))
	}
	index := plan.IndexFreezes(all)
	for range 500 {
		cluster := plan.Cluster{Name: fmt.Sprint("c", random.IntN(4)), Labels: map[string]string{}}
		for range 2 {
			cluster.Labels[oneOf(random, "a", "b", "c")] = oneOf(random, "1", "2", "")
		}
		name, namespaces := oneOf(random, "x", "y", "z"), oneOf(random, nil, []string{"shop"}, []string{"bank"})
		want := slices.DeleteFunc(slices.Clone(all), func(f *plan.Freeze) bool {
			return !f.CoversCluster(cluster) || !f.CoversDistribution(name, namespaces)
		})
		if got := index.Covering(cluster, name, namespaces); len(want) == 0 || !slices.Equal(got, want) {
			t.Fatalf("%s in %v on %v has %d freezes, and should have %d", name, namespaces, cluster, len(got), len(want))
		}
	}
}
