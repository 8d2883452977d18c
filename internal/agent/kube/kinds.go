package kube

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// ErrUnknownKind says that the cluster has answered, and does not serve a kind.
var ErrUnknownKind = errors.New("the cluster has no such kind")

// Kind is what the cluster says about a kind of object.
type Kind struct {
	Resource   schema.GroupVersionResource
	Namespaced bool
	// HasStatus says that it has the subresource through which a controller reports.
	HasStatus bool
}

// Kinds looks up one API version at a time, when it is first needed. Full discovery would cost a
// request for each group, and would fail whenever any one APIService has no backend.
type Kinds struct {
	client rest.Interface

	mu    sync.Mutex
	known map[schema.GroupVersion]map[string]Kind
}

func newKinds(client rest.Interface) *Kinds {
	return &Kinds{client: client, known: map[schema.GroupVersion]map[string]Kind{}}
}

// Forget has an API version looked up again when it is next needed.
func (k *Kinds) Forget(gv schema.GroupVersion) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.known, gv)
}

// Lookup finds kinds for one reconcile. It asks the cluster about each API version once at most.
type Lookup struct {
	kinds *Kinds
	// asked has the API versions that it has asked about, with their errors.
	asked map[schema.GroupVersion]error
}

// NewLookup returns a lookup that has not asked anything yet.
func (k *Kinds) NewLookup() *Lookup {
	return &Lookup{kinds: k, asked: map[schema.GroupVersion]error{}}
}

// Find returns a kind. It asks the cluster only if the kind is not known.
func (l *Lookup) Find(ctx context.Context, gvk schema.GroupVersionKind) (Kind, error) {
	if kind, ok := l.kinds.cached(gvk); ok {
		return kind, nil
	}
	gv := gvk.GroupVersion()
	if _, done := l.asked[gv]; !done {
		l.asked[gv] = l.kinds.ask(ctx, gv)
	}
	if err := l.asked[gv]; err != nil {
		return Kind{}, err
	}
	if kind, ok := l.kinds.cached(gvk); ok {
		return kind, nil
	}
	return Kind{}, ErrUnknownKind
}

// FindAnyVersion is Find for an object whose version may no longer be served.
func (l *Lookup) FindAnyVersion(ctx context.Context, gvk schema.GroupVersionKind) (Kind, error) {
	kind, err := l.Find(ctx, gvk)
	if !errors.Is(err, ErrUnknownKind) || gvk.Group == "" {
		return kind, err
	}
	var group metav1.APIGroup
	if err := l.kinds.get(ctx, "/apis/"+gvk.Group, &group); err != nil {
		return Kind{}, err
	}
	for _, version := range group.Versions {
		gvk.Version = version.Version
		if kind, err := l.Find(ctx, gvk); !errors.Is(err, ErrUnknownKind) {
			return kind, err
		}
	}
	return Kind{}, ErrUnknownKind
}

func (k *Kinds) cached(gvk schema.GroupVersionKind) (Kind, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	kind, ok := k.known[gvk.GroupVersion()][gvk.Kind]
	return kind, ok
}

func (k *Kinds) ask(ctx context.Context, gv schema.GroupVersion) error {
	path := "/apis/" + gv.String()
	if gv.Group == "" {
		path = "/api/" + gv.Version
	}
	var list metav1.APIResourceList
	if err := k.get(ctx, path, &list); err != nil {
		return err
	}
	served := map[string]Kind{}
	for _, r := range list.APIResources {
		if isSubresource := strings.Contains(r.Name, "/"); !isSubresource {
			hasStatus := slices.ContainsFunc(list.APIResources, func(sub metav1.APIResource) bool { return sub.Name == r.Name+"/status" })
			served[r.Kind] = Kind{Resource: gv.WithResource(r.Name), Namespaced: r.Namespaced, HasStatus: hasStatus}
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.known[gv] = served
	return nil
}

// get reads a discovery document. One that is not there is left empty.
func (k *Kinds) get(ctx context.Context, path string, into any) error {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	data, err := k.client.Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}
