package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"
)

// maxName is the longest name that Kubernetes stores.
const maxName = 253

// ErrTooLarge is the refusal of a set that is over MaxBytes.
var ErrTooLarge = errors.New("the manifests are over the limit of 32 MiB; split them into several distributions")

// File is the content of a manifest file, and the name that errors call it by.
type File struct {
	Name string
	Data []byte
}

// Parse returns the objects in files, in the order in which they are applied. namespace is the one
// for objects that name none, and serves only to find an object that is there twice.
func Parse(files []File, namespace string) ([]Object, error) {
	size := 0
	for _, file := range files {
		size += len(file.Data)
	}
	if size > MaxBytes {
		return nil, ErrTooLarge
	}

	p := parser{namespace: cmp.Or(namespace, "default"), origins: map[Key]string{}}
	for _, file := range files {
		for doc, err := range Documents(file) {
			if err != nil {
				return nil, err
			}
			var value any
			if err := kjson.Unmarshal(doc.JSON, &value); err != nil {
				return nil, fmt.Errorf("%s: a number is out of range, or the nesting is too deep", doc.Origin)
			}
			if err := p.add(value, doc.Origin); err != nil {
				return nil, err
			}
		}
	}
	slices.SortFunc(p.objects, func(a, b Object) int { return a.Key.Compare(b.Key) })
	return p.objects, nil
}

type parser struct {
	namespace string
	objects   []Object
	origins   map[Key]string
	size      int
}

// add takes one object, or each item of a list.
func (p *parser) add(value any, origin string) error {
	fields, ok := value.(map[string]any)
	if !ok {
		return fmt.Errorf("%s: not a Kubernetes object; it needs apiVersion, kind and metadata.name", origin)
	}
	if items, ok := listItems(fields); ok {
		for i, item := range items {
			if err := p.add(item, fmt.Sprintf("%s, item %d", origin, i+1)); err != nil {
				return err
			}
		}
		return nil
	}

	object, err := NewObject(fields, origin)
	if err != nil {
		return fmt.Errorf("%s: %w", origin, err)
	}
	key := object.Key
	key.Namespace = cmp.Or(key.Namespace, p.namespace)
	if first, seen := p.origins[key]; seen {
		return fmt.Errorf("%s is there twice: in %s, and in %s; remove one", object.Key, first, origin)
	}
	p.origins[key] = origin
	p.objects = append(p.objects, object)
	if len(p.objects) > MaxObjects {
		return errors.New("the manifests are over the limit of 10,000 objects; split them into several distributions")
	}
	if p.size += len(object.JSON); p.size > MaxBytes {
		return ErrTooLarge
	}
	return nil
}

// listItems returns the items of a List, a RoleList and the like. A custom kind whose name ends in
// List is an object: it has a name, and a list has none.
func listItems(fields map[string]any) ([]any, bool) {
	kind, _ := fields["kind"].(string)
	metadata, _ := fields["metadata"].(map[string]any)
	name, _ := metadata["name"].(string)
	raw, hasItems := fields["items"]
	items, isArray := raw.([]any)
	if !strings.HasSuffix(kind, "List") || !hasItems || raw != nil && !isArray || name != "" && kind != "List" {
		return nil, false
	}
	for _, item := range items {
		// The API server leaves the type out of the items of a typed list.
		if item, ok := item.(map[string]any); ok && item["kind"] == nil && item["apiVersion"] == nil {
			item["kind"], item["apiVersion"] = strings.TrimSuffix(kind, "List"), fields["apiVersion"]
		}
	}
	return items, true
}

// NewObject checks an object, and drops from it what a server has set.
func NewObject(fields map[string]any, origin string) (Object, error) {
	key, err := identify(fields)
	if err != nil {
		return Object{}, err
	}
	metadata, _ := fields["metadata"].(map[string]any)
	if err := checkMetadata(metadata); err != nil {
		return Object{}, fmt.Errorf("%s: %w", key, err)
	}
	dropServerFields(fields, metadata)
	data, err := json.Marshal(fields)
	if err != nil {
		return Object{}, fmt.Errorf("%s has no form in JSON", key)
	}
	if len(data) > MaxObjectBytes {
		return Object{}, fmt.Errorf("%s is over 3 MiB, which no API server takes; make it smaller", key)
	}
	return Object{Key: key, JSON: data, Origin: origin}, nil
}

func identify(fields map[string]any) (Key, error) {
	apiVersion, _ := fields["apiVersion"].(string)
	kind, _ := fields["kind"].(string)
	metadata, _ := fields["metadata"].(map[string]any)
	name, nameIsText := metadata["name"].(string)
	namespace, namespaceIsText := metadata["namespace"].(string)
	gv, err := schema.ParseGroupVersion(apiVersion)
	standIn := func(s string) string { return MapPlaceholders(s, func(string) string { return "x" }) }

	switch {
	case gv.Group == "kustomize.config.k8s.io":
		return Key{}, errors.New("this is input for Kustomize; give its folder with -k, or as a kustomize source")
	case gv.Group == "towline.io" && kind == "Distribution":
		return Key{}, errors.New("this is a distribution file; apply it by itself and with no name, as in `towline apply -f FILE`")
	case apiVersion == "":
		return Key{}, errors.New("apiVersion is missing; every document must be a Kubernetes object")
	case err != nil || !isWord(gv.Version) || gv.Group != "" && len(validation.IsDNS1123Subdomain(gv.Group)) > 0:
		return Key{}, errors.New(`apiVersion is malformed; write it as in "v1" or "apps/v1"`)
	case !isWord(strings.ToLower(kind)):
		return Key{}, errors.New(`kind is missing or malformed; write it as in "Deployment"`)
	case strings.TrimSuffix(strings.ToLower(kind), "s") == "secret" && !strings.Contains(gv.Group, ".") && (gv.Group != "" || kind != "Secret"):
		return Key{}, errors.New("a Secret has the apiVersion v1 and the kind Secret; as it is, its values would not be hidden")
	case metadata["name"] != nil && !nameIsText:
		return Key{}, fmt.Errorf("the %s's metadata.name is not text; put it in quotes", kind)
	case name == "" && metadata["generateName"] != nil:
		return Key{}, fmt.Errorf("the %s has only a generateName; give it a metadata.name, so that it can be found again", kind)
	case name == "":
		return Key{}, fmt.Errorf("the %s has no metadata.name; give it one", kind)
	case len(name) > maxName || name == "." || name == ".." || strings.ContainsAny(standIn(name), "/%"):
		return Key{}, fmt.Errorf("the %s's metadata.name is not a valid name; use at most 253 characters, and no / or %%", kind)
	case metadata["namespace"] != nil && !namespaceIsText, namespace != "" && len(validation.IsDNS1123Label(standIn(namespace))) > 0:
		return Key{}, fmt.Errorf("%s %s: metadata.namespace is not a valid name; use lower-case letters, digits and '-'", kind, name)
	}
	return Key{Group: gv.Group, Kind: kind, Namespace: namespace, Name: name}, nil
}

func isWord(s string) bool { return len(validation.IsDNS1035Label(s)) == 0 }

// checkMetadata refuses labels and annotations that are not text. The agent edits both maps, and
// apimachinery's accessors drop a whole map for one value of the wrong type.
func checkMetadata(metadata map[string]any) error {
	for _, field := range []string{"labels", "annotations"} {
		values, ok := metadata[field].(map[string]any)
		if !ok && metadata[field] != nil {
			return fmt.Errorf("metadata.%s must be a map", field)
		}
		for key, value := range values {
			if value == nil {
				values[key] = "" // As the API server reads it.
			} else if _, ok := value.(string); !ok {
				return fmt.Errorf("metadata.%s[%q] is not text; put it in quotes", field, key)
			}
		}
	}
	annotations, _ := metadata["annotations"].(map[string]any)
	return checkAnnotations(annotations)
}

// dropServerFields removes what `kubectl get -o yaml` adds, which means nothing on another cluster.
func dropServerFields(fields, metadata map[string]any) {
	delete(fields, "status")
	if metadata["uid"] != nil {
		delete(metadata, "ownerReferences") // With no such owner, the object would be collected at once.
	}
	for _, field := range []string{
		"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp",
		"deletionGracePeriodSeconds", "managedFields", "selfLink",
	} {
		delete(metadata, field)
	}
	if annotations, ok := metadata["annotations"].(map[string]any); ok {
		delete(annotations, "kubectl.kubernetes.io/last-applied-configuration")
		delete(annotations, "deployment.kubernetes.io/revision")
		if len(annotations) == 0 {
			delete(metadata, "annotations")
		}
	}
}

// Decode returns the fields of an object's JSON, with its integers whole. Its error quotes nothing.
func Decode(data []byte) (fields map[string]any, err error) {
	if kjson.Unmarshal(data, &fields) != nil || fields == nil {
		return nil, errors.New("it is not a JSON object")
	}
	return fields, nil
}
