package lister

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// discoveryTimeout passes over a group whose APIService hangs.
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
	if err := get.read(ctx, &url.URL{Path: "/apis"}, acceptJSON, func(d *json.Decoder) error { return d.Decode(&groups) }); err != nil {
		return resource{}, err
	}
	failure := fmt.Errorf("%w %q", errUnknownResource, argument)
	for _, version := range candidates(groups, qualifier) {
		asking, cancel := context.WithTimeout(ctx, discoveryTimeout)
		found, err := search(asking, get, version, name)
		cancel()
		if err == nil || errors.Is(err, errNoList) {
			return found, err
		} else if !errors.Is(err, errUnknownResource) {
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
			switch version := (schema.GroupVersion{Group: group.Name, Version: v.Version}); {
			case i > 0 && v == group.PreferredVersion:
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

func search(ctx context.Context, get Get, version schema.GroupVersion, name string) (resource, error) {
	var served metav1.APIResourceList
	found := resource{version: version}
	if err := get.read(ctx, &url.URL{Path: found.prefix()}, acceptJSON, func(d *json.Decoder) error { return d.Decode(&served) }); err != nil {
		return found, err
	}
	for _, found.APIResource = range served.APIResources {
		names := append([]string{found.Name, found.SingularName, strings.ToLower(found.Kind)}, found.ShortNames...)
		if strings.Contains(found.Name, "/") || !slices.Contains(names, name) {
			continue
		} else if !slices.Contains(found.Verbs, "list") {
			return found, fmt.Errorf("%s %w", found.Name, errNoList)
		}
		return found, nil
	}
	return found, errUnknownResource
}
