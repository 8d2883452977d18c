// Package facts watches what an agent reports about its cluster: version, nodes, vendor and
// whether the API answers.
package facts

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/daemon/wake"
)

const (
	// versionInterval is how soon an upgrade shows if the API never stops answering during it.
	versionInterval = 5 * time.Minute
	// retryInterval is for a reading that failed.
	retryInterval = 2 * time.Second
)

// Observer knows the cluster's facts while it runs.
type Observer struct {
	core      rest.Interface
	host      string
	nodes     cache.Store
	watcher   cache.Controller
	changed   wake.Signal
	recovered wake.Signal
	loaded    chan struct{}

	mu         sync.Mutex
	server     server
	contactErr error
	readErr    error
	siteFreeze *towlinev1.SiteFreeze
}

// New returns an observer of the cluster at host.
func New(core rest.Interface, host string) *Observer {
	o := &Observer{core: core, host: host, changed: wake.New(), recovered: wake.New(), loaded: make(chan struct{})}
	o.nodes, o.watcher = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(core, "nodes", "", fields.Everything()),
		ObjectType:    &corev1.Node{},
		Transform: func(object any) (any, error) {
			if full, ok := object.(*corev1.Node); ok {
				return slim(full), nil
			}
			return object, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { o.changed.Raise() },
			DeleteFunc: func(any) { o.changed.Raise() },
			UpdateFunc: func(oldObject, newObject any) {
				before, _ := oldObject.(*node)
				after, _ := newObject.(*node)
				if !before.equal(after) {
					o.changed.Raise()
				}
			},
		},
	})
	return o
}

// Run observes until ctx ends.
func (o *Observer) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { o.watcher.RunWithContext(ctx) })

	read := make(chan struct{})
	markRead := sync.OnceFunc(func() { close(read) })
	group.Go(func() {
		for _, ready := range []<-chan struct{}{read, o.watcher.HasSyncedChecker().Done()} {
			select {
			case <-ready:
			case <-ctx.Done():
				return
			}
		}
		close(o.loaded)
		o.changed.Raise()
	})

	for ctx.Err() == nil {
		next := retryInterval
		if o.refreshServer(ctx) == nil {
			markRead()
			next = versionInterval
		}
		select {
		case <-time.After(next):
		case <-o.recovered:
		case <-ctx.Done():
		}
	}
}

// refreshServer reads what only the API server can say. Only Run writes o.server, so it may read that without the lock.
func (o *Observer) refreshServer(ctx context.Context) error {
	known, err := o.readServer(ctx, o.server)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.server = known
	o.readErr = err
	o.changed.Raise()
	return err
}

// lastRead returns what the API server last said, and why that may be out of date, if it may.
func (o *Observer) lastRead() (server, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.contactErr != nil {
		return o.server, o.contactErr
	}
	return o.server, o.readErr
}

// Loaded is closed once the facts are complete.
func (o *Observer) Loaded() <-chan struct{} { return o.loaded }

func (o *Observer) isLoaded() bool {
	select {
	case <-o.loaded:
		return true
	default:
		return false
	}
}

// SetContact takes the outcome of the latest of the requests that the agent makes anyway, so that
// the API's health costs none of its own.
func (o *Observer) SetContact(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if (err == nil) == (o.contactErr == nil) {
		return
	}
	o.contactErr = err
	if err == nil {
		o.recovered.Raise() // It may have been down for an upgrade.
	}
	o.changed.Raise()
}

// SetSiteFreeze takes the freeze on site that is in force, or nil.
func (o *Observer) SetSiteFreeze(freeze *towlinev1.SiteFreeze) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.siteFreeze = freeze
	o.changed.Raise()
}

func (o *Observer) lastSiteFreeze() *towlinev1.SiteFreeze {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.siteFreeze
}

// Changed signals that Facts or Nodes may differ.
func (o *Observer) Changed() <-chan struct{} { return o.changed }

// byAge returns the nodes, oldest first.
func (o *Observer) byAge() []*node {
	var nodes []*node
	for _, object := range o.nodes.List() {
		if n, ok := object.(*node); ok {
			nodes = append(nodes, n)
		}
	}
	slices.SortFunc(nodes, func(a, b *node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	return nodes
}

// Facts returns the facts as they are now.
func (o *Observer) Facts() *agentv1.Facts {
	s, err := o.lastRead()
	facts := &agentv1.Facts{ClusterId: s.clusterID, SiteFreeze: o.lastSiteFreeze()}
	if err != nil {
		facts.ApiError = clip(err.Error())
		return facts
	}
	if !o.isLoaded() {
		facts.ApiError = "the agent has not been able to list nodes yet"
		return facts
	}

	nodes := o.byAge()
	count(facts, nodes)
	facts.KubernetesVersion = s.version
	facts.ApiEndpoint = s.endpoint
	facts.Cloud = cloud(nodes)
	facts.Region = region(nodes)
	facts.Vendor, facts.VendorVersion = vendor(s.version, nodes)
	if s.openShiftVersion != "" {
		facts.Vendor = "OpenShift"
		facts.VendorVersion = s.openShiftVersion
		facts.ConsoleUrl = s.consoleURL
	}
	return facts
}

// Nodes returns the nodes by name, or nil while they are not known.
func (o *Observer) Nodes() map[string]*towlinev1.Node {
	if !o.isLoaded() {
		return nil
	}
	nodes := map[string]*towlinev1.Node{}
	for _, n := range o.byAge() {
		nodes[n.Name] = n.report
	}
	return nodes
}

// FirstNode returns the name of the oldest node, or "".
func (o *Observer) FirstNode() string {
	if nodes := o.byAge(); len(nodes) > 0 {
		return nodes[0].Name
	}
	return ""
}
