package e2e

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/test/bed"
)

// placement is one distribution on one cluster.
type placement struct{ distribution, cluster string }

// copyOf is a distribution's ConfigMaps on one cluster, by name. Each change makes a new edition.
type copyOf struct {
	objects map[string]string
	edition int
}

// desired is all that the hub has been told, and so all that a backup has.
type desired struct {
	// labels has each cluster's ring, and rings those that each distribution goes to.
	labels  map[string]int
	rings   map[string][]int
	objects map[string]map[string]string
	copies  map[placement]copyOf
}

func (w desired) clone() desired {
	return desired{maps.Clone(w.labels), maps.Clone(w.rings), maps.Clone(w.objects), maps.Clone(w.copies)}
}

// model drives a real fleet at random, and knows what its clusters must come to have.
type model struct {
	*fleet
	random *rand.Rand
	sites  []*site
	relays map[string]*bed.Relay

	desired
	editions int
	// actual is what each cluster had when it was last settled, and held has the deliveries that are Held.
	actual  map[placement]copyOf
	held    map[placement]bool
	offline map[string]bool
	// mayGo has the objects that some instruction has dropped since their cluster was last settled, and
	// audited is how many of its writes have been checked.
	mayGo   map[string]sets.Set[string]
	audited map[string]int

	backup   string
	backedUp desired
}

var modelled = []string{"d1", "d2", "d3"}

// TestRandomOperationsConvergeAndDeleteNothingUnasked takes more seeds from $TOWLINE_TEST_SEEDS, as in "7 8 9".
func TestRandomOperationsConvergeAndDeleteNothingUnasked(t *testing.T) {
	t.Parallel()
	for i, seed := range strings.Fields(cmp.Or(os.Getenv("TOWLINE_TEST_SEEDS"), "1 2")) {
		t.Run("seed "+seed, func(t *testing.T) {
			if i > 0 {
				long(t)
			}
			t.Parallel()
			m := newModel(t, seed)
			steps := []func(){
				m.apply, m.apply, m.apply, m.apply, m.relabel, m.relabel, m.delete,
				m.toggleLink, m.crashAgent, m.crashHub, m.takeBackup, m.restoreBackup,
			}
			for range 5 {
				m.random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
				for _, step := range steps {
					step()
					if m.random.IntN(3) == 0 {
						m.settle()
					}
				}
			}
			m.reconnectAll()
		})
	}
}

func newModel(t *testing.T, seed string) *model {
	m := &model{
		fleet:   newFleetIn(t, plainBed, "--heartbeat=1s"),
		random:  rand.New(rand.NewChaCha8(sha256.Sum256([]byte(seed)))),
		relays:  map[string]*bed.Relay{},
		desired: desired{map[string]int{}, map[string][]int{}, map[string]map[string]string{}, map[placement]copyOf{}},
		actual:  map[placement]copyOf{},
		held:    map[placement]bool{},
		offline: map[string]bool{},
		mayGo:   map[string]sets.Set[string]{},
		audited: map[string]int{},
	}
	for _, name := range []string{"x", "y"} {
		m.relays[name] = m.relay()
		m.mayGo[name] = sets.New[string]()
		s := m.join(shared(t), name, "--hub", m.relays[name].Address, "--label", "ring=0")
		s.kubectl("", "create", "namespace", s.ns)
		m.towline("set cluster " + name + " --value ns=" + s.ns)
		m.sites = append(m.sites, s)
	}
	return m
}

func pick[T any](m *model, items []T) T { return items[m.random.IntN(len(items))] }

// replan works out the copies after an instruction. A user who names a distribution ends its Held states.
func (m *model) replan(named string) {
	for _, name := range modelled {
		for _, s := range m.sites {
			at := placement{name, s.name}
			var objects map[string]string
			if slices.Contains(m.rings[name], m.labels[s.name]) {
				objects = m.objects[name]
			}
			if m.held[at] && name != named {
				continue
			}
			if m.held[at] || !maps.Equal(objects, m.copies[at].objects) {
				m.editions++
				m.copies[at] = copyOf{objects, m.editions}
			}
			delete(m.held, at)
			for i := range 3 {
				if object := fmt.Sprint(name, "-", i); objects[object] == "" {
					m.mayGo[s.name].Insert(object)
				}
			}
		}
	}
}

func (m *model) apply() {
	name := pick(m, modelled)
	m.rings[name] = pick(m, [][]int{{0}, {1}, {0, 1}, {0, 1}})
	m.objects[name] = map[string]string{}
	var manifests []string
	for _, i := range m.random.Perm(3)[m.random.IntN(3):] {
		object, value := fmt.Sprint(name, "-", i), fmt.Sprint(m.random.IntN(2))
		m.objects[name][object] = value
		manifests = append(manifests, configMap(object+`, namespace: "${cluster.values.ns}"`, value))
	}
	selector := "ring in (" + strings.ReplaceAll(strings.Trim(fmt.Sprint(m.rings[name]), "[]"), " ", ",") + ")"
	m.t.Log("apply", name, selector, m.objects[name])
	m.succeeds(documents(manifests...), "apply", name, "-f", "-", "--substitute", "--max-removals", "2", "--cluster-selector", selector)
	m.replan(name)
}

func (m *model) relabel() {
	name := pick(m, m.sites).name
	m.labels[name] = 1 - m.labels[name]
	m.t.Log("relabel", name, m.labels[name])
	m.towline(fmt.Sprintf("label cluster %s ring=%d --max-removals 1", name, m.labels[name]))
	m.replan("")
}

func (m *model) delete() {
	name := pick(m, modelled)
	if m.rings[name] == nil && !m.held[placement{name, "x"}] && !m.held[placement{name, "y"}] {
		return
	}
	m.t.Log("delete", name)
	m.towline("delete distribution " + name + " --force")
	delete(m.rings, name)
	m.replan(name)
}

func (m *model) toggleLink() {
	name := pick(m, m.sites).name
	m.settle() // So that what it has while it is away is known.
	m.offline[name] = !m.offline[name]
	m.t.Log("offline", name, m.offline[name])
	m.relays[name].Refuse(m.offline[name])
	if m.offline[name] {
		m.relays[name].Stall(false, false)()
		m.awaitCondition(name, condition.Connected, condition.False)
	}
}

func (m *model) crashAgent() {
	s := pick(m, m.sites)
	m.t.Log("crash", s.name)
	s.agent.Kill()
	check(m.t, s.agent.Start())
}

func (m *model) crashHub() {
	m.t.Log("crash the hub")
	m.restart()
}

func (m *model) takeBackup() {
	if len(m.held) == 0 {
		m.t.Log("back up")
		m.backup, m.backedUp = m.backUp(), m.clone()
	}
}

func (m *model) restoreBackup() {
	if m.backup == "" {
		return
	}
	m.settle()
	m.t.Log("restore")
	m.restore(m.backup)
	m.desired = m.backedUp.clone()
	clear(m.held)
	for _, name := range modelled {
		for _, s := range m.sites {
			at := placement{name, s.name}
			if wanted, has := m.copies[at], m.actual[at]; wanted.edition != has.edition && len(wanted.objects)+len(has.objects) > 0 {
				m.held[at] = true
			}
			m.mayGo[s.name].Clear()
		}
	}
	m.reconnectAll()
}

func (m *model) reconnectAll() {
	for name, relay := range m.relays {
		relay.Refuse(false)
		m.offline[name] = false
	}
	m.settle()
}

// settle waits for each cluster that is online to be as the model says, and checks what was deleted on all.
func (m *model) settle() {
	m.t.Helper()
	for _, s := range m.sites {
		var objects, states []string
		for _, name := range modelled {
			at := placement{name, s.name}
			if !m.held[at] && !m.offline[s.name] {
				m.actual[at] = m.copies[at]
			}
			for object, value := range m.actual[at].objects {
				objects = append(objects, object+"="+value)
			}
			if m.held[at] {
				states = append(states, name+" Held")
			} else if len(m.copies[at].objects) > 0 {
				states = append(states, name+" Healthy")
			}
		}
		slices.Sort(objects)
		if !m.offline[s.name] {
			m.awaitStates(s.name, states)
		}
		equal(m.t, "what "+s.name+" has", s.configMaps(), strings.Join(objects, " "))
		writes := s.writes()
		for _, write := range writes[m.audited[s.name]:] {
			if object, deleted := strings.CutPrefix(write, "delete configmaps "+s.ns+"/"); deleted && !m.mayGo[s.name].Has(object) {
				m.t.Fatalf("%s was deleted on %s, and no instruction dropped it", object, s.name)
			}
		}
		m.audited[s.name] = len(writes)
		if !m.offline[s.name] {
			m.mayGo[s.name].Clear()
		}
	}
}

func (m *model) awaitStates(cluster string, want []string) {
	m.t.Helper()
	m.awaitCondition(cluster, condition.Ready, condition.True)
	eventually(m.t, fmt.Sprint(cluster, " to have ", want), func() (got []string, _ bool) {
		for _, d := range all(m.t, m.api.ListDeliveries(m.t.Context(), &towlinev1.ListDeliveriesRequest{Cluster: cluster})) {
			got = append(got, d.GetDistribution()+" "+text.Title(d.GetState()))
		}
		return got, slices.Equal(got, want)
	})
}
