package apply

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

var errUnknownKind = errors.New("the cluster has no such kind")

// kind is what the cluster says about a kind of object.
type kind struct {
	resource   schema.GroupVersionResource
	namespaced bool
}

// kinds looks up one API version at a time, when it is first needed. Full discovery would cost a
// request for each group, and would fail whenever any one APIService has no backend.
type kinds struct {
	client rest.Interface

	mu    sync.Mutex
	known map[schema.GroupVersion]map[string]kind
}

func newKinds(client rest.Interface) *kinds {
	return &kinds{client: client, known: map[schema.GroupVersion]map[string]kind{}}
}

// find returns a kind. If it is not known it asks the cluster, unless asked has that answer already.
func (k *kinds) find(ctx context.Context, gvk schema.GroupVersionKind, asked map[schema.GroupVersion]error) (kind, error) {
	gv := gvk.GroupVersion()
	if found, ok := k.cached(gvk); ok {
		return found, nil
	}
	if _, done := asked[gv]; !done {
		asked[gv] = k.ask(ctx, gv)
	}
	if found, ok := k.cached(gvk); ok || asked[gv] != nil {
		return found, asked[gv]
	}
	return kind{}, errUnknownKind
}

// findAnyVersion is find for an object whose version may no longer be served.
func (k *kinds) findAnyVersion(ctx context.Context, gvk schema.GroupVersionKind, asked map[schema.GroupVersion]error) (kind, error) {
	found, err := k.find(ctx, gvk, asked)
	if !errors.Is(err, errUnknownKind) || gvk.Group == "" {
		return found, err
	}
	var group metav1.APIGroup
	if err := k.get(ctx, "/apis/"+gvk.Group, &group); err != nil {
		return kind{}, err
	}
	for _, version := range group.Versions {
		gvk.Version = version.Version
		if found, err := k.find(ctx, gvk, asked); !errors.Is(err, errUnknownKind) {
			return found, err
		}
	}
	return kind{}, errUnknownKind
}

func (k *kinds) cached(gvk schema.GroupVersionKind) (kind, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	found, ok := k.known[gvk.GroupVersion()][gvk.Kind]
	return found, ok
}

func (k *kinds) forget(gv schema.GroupVersion) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.known, gv)
}

func (k *kinds) ask(ctx context.Context, gv schema.GroupVersion) error {
	path := "/apis/" + gv.String()
	if gv.Group == "" {
		path = "/api/" + gv.Version
	}
	var list metav1.APIResourceList
	if err := k.get(ctx, path, &list); err != nil {
		return err
	}
	served := map[string]kind{}
	for _, r := range list.APIResources {
		if !strings.Contains(r.Name, "/") {
			served[r.Kind] = kind{resource: gv.WithResource(r.Name), namespaced: r.Namespaced}
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.known[gv] = served
	return nil
}

// get reads a discovery document. One that is not there is left empty.
func (k *kinds) get(ctx context.Context, path string, into any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	data, err := k.client.Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}
