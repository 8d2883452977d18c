package proxy

import (
	"maps"
	"net/http"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/transport/kubeproxy"
)

// Limits bound the requests that are open at once, each of which can hold a window of memory. One
// user gets half of a cluster's at most, so that nobody can lock the others out of it.
type Limits struct {
	PerCluster, PerUser, PerHub int
}

// registry has the open requests. It refuses those over a limit, and finds those that a change concerns.
type registry struct {
	limits Limits
	// changes counts the changes that could concern a request.
	changes             atomic.Int64
	recheckDue, emptied wake.Signal

	mu                sync.Mutex
	total             int
	byCluster, byUser index
	shares            map[share]int
	// toRecheck has the open requests that must be checked again.
	toRecheck sets.Set[*request]
}

// share names the requests of one user for one cluster.
type share struct{ cluster, user string }

type index map[string]sets.Set[*request]

func (x index) add(key string, req *request) {
	if x[key] == nil {
		x[key] = sets.New[*request]()
	}
	x[key].Insert(req)
}

func (x index) remove(key string, req *request) {
	if x[key].Delete(req).Len() == 0 {
		delete(x, key)
	}
}

func newRegistry(limits Limits) *registry {
	return &registry{
		limits:     limits,
		recheckDue: wake.New(),
		emptied:    wake.New(),
		byCluster:  index{},
		byUser:     index{},
		shares:     map[share]int{},
		toRecheck:  sets.New[*request](),
	}
}

func (r *registry) add(req *request) error {
	s := share{req.cluster, req.token.User.GetName()}
	full := func(who string, open int, flag string) error {
		return kubeproxy.Errorf(http.StatusTooManyRequests,
			"%s %s open through the tunnel, which is all that the hub's %s allows; close some watches or sessions",
			who, text.Count(open, "request"), flag)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.shares[s] >= (r.limits.PerCluster+1)/2:
		return full("for this cluster you have", r.shares[s], "--max-tunnels-per-cluster")
	case len(r.byUser[s.user]) >= r.limits.PerUser:
		return full("you have", r.limits.PerUser, "--max-tunnels-per-user")
	case len(r.byCluster[s.cluster]) >= r.limits.PerCluster:
		return full("the cluster has", r.limits.PerCluster, "--max-tunnels-per-cluster")
	case r.total >= r.limits.PerHub:
		return full("the hub has", r.total, "--max-tunnels")
	}
	r.total++
	r.shares[s]++
	r.byCluster.add(s.cluster, req)
	r.byUser.add(s.user, req)
	return nil
}

func (r *registry) remove(req *request) {
	s := share{req.cluster, req.token.User.GetName()}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.total--
	if r.total == 0 {
		r.emptied.Raise()
	}
	r.shares[s]--
	if r.shares[s] == 0 {
		delete(r.shares, s)
	}
	r.byCluster.remove(s.cluster, req)
	r.byUser.remove(s.user, req)
	r.toRecheck.Delete(req)
}

func (r *registry) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.total
}

// notify marks the requests that a change in the store concerns.
func (r *registry) notify(change store.Change) {
	if change.Topic != store.TopicOrders && change.User == "" {
		return
	}
	r.changes.Add(1)
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.Copy(r.toRecheck, r.byCluster[change.Cluster])
	maps.Copy(r.toRecheck, r.byUser[change.User])
	if len(r.toRecheck) > 0 {
		r.recheckDue.Raise()
	}
}

func (r *registry) takeToRecheck() []*request {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer clear(r.toRecheck)
	return r.toRecheck.UnsortedList()
}
