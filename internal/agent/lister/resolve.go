package lister

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// discoveryTimeout skips a group whose APIService hangs.
const discoveryTimeout = 3 * time.Second

var errUnknownResource = errors.New("it has no resource")

// resource is what discovery says of one.
type resource struct {
	metav1.APIResource
	version schema.GroupVersion
}

func (r resource) prefix() string {
	if r.version.Group == "" {
		return "/api/" + r.version.Version
	}
	return "/apis/" + r.version.String()
}

// resolve finds a resource as kubectl does: in the first group that has it, in that group's preferred version.
// It reads no more groups than it must, and one that fails matters only if no other has the resource.
func resolve(ctx context.Context, get Get, argument string) (resource, error) {
	name, qualifier, _ := strings.Cut(strings.ToLower(argument), ".")
	if qualifier == "" || qualifier == "v1" || qualifier == "v1." {
		if found, err := search(ctx, get, schema.GroupVersion{Version: "v1"}, name); !errors.Is(err, errUnknownResource) {
			return found, err
		}
	}
	var groups metav1.APIGroupList
	if err := get.document(ctx, "/apis", &groups); err != nil {
		return resource{}, err
	}
	failure := fmt.Errorf("%w %q", errUnknownResource, argument)
	for _, version := range candidates(groups, qualifier) {
		asking, cancel := context.WithTimeout(ctx, discoveryTimeout)
		found, err := search(asking, get, version, name)
		cancel()
		if err == nil || errors.Is(err, errNoList) {
			return found, err
		}
		if !errors.Is(err, errUnknownResource) {
			failure = fmt.Errorf("it has no resource %q, unless in %s, which does not answer: %s", argument, version, err.Error())
		}
	}
	return resource{}, failure
}

// candidates returns the versions that GROUP, the start of one, or VERSION.GROUP could mean, best first.
func candidates(groups metav1.APIGroupList, qualifier string) (versions []schema.GroupVersion) {
	var loose []schema.GroupVersion
	for _, group := range groups.Groups {
		for i, v := range append([]metav1.GroupVersionForDiscovery{group.PreferredVersion}, group.Versions...) {
			if i > 0 && v == group.PreferredVersion {
				continue // It has come first.
			}
			version := schema.GroupVersion{Group: group.Name, Version: v.Version}
			switch {
			case qualifier == group.Name || qualifier == v.Version+"."+group.Name:
				versions = append(versions, version)
			case strings.HasPrefix(group.Name, qualifier):
				loose = append(loose, version)
			}
		}
	}
	return append(versions, loose...)
}

var errNoList = errors.New("cannot be listed")

// search finds a resource by any of its names in one API version.
func search(ctx context.Context, get Get, version schema.GroupVersion, name string) (resource, error) {
	var served metav1.APIResourceList
	if err := get.document(ctx, resource{version: version}.prefix(), &served); err != nil {
		return resource{}, err
	}
	for _, r := range served.APIResources {
		names := append([]string{r.Name, r.SingularName, strings.ToLower(r.Kind)}, r.ShortNames...)
		isSubresource := strings.Contains(r.Name, "/")
		if isSubresource || !slices.Contains(names, name) {
			continue
		}
		if !slices.Contains(r.Verbs, "list") {
			return resource{}, fmt.Errorf("%s %w", r.Name, errNoList)
		}
		return resource{APIResource: r, version: version}, nil
	}
	return resource{}, errUnknownResource
}
