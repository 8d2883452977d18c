package audit

import (
	"regexp"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/towline-io/towline/internal/protocol/token"
)

// Target is what a request or a record is about.
type Target struct {
	Cluster, Distribution string
	// Resource is anything else, as KIND/NAME.
	Resource string
}

// Named returns the target for a resource that is no cluster and no distribution.
func Named(kind, name string) Target { return Target{Resource: kind + "/" + name} }

// maxNesting is how deep in a request its names can lie: a set's options are in a part.
const maxNesting = 2

// wrappers are the fields that hold the request proper, or the resource that it makes.
var wrappers = []protoreflect.Name{
	"apply", "source", "cluster", "user", "grant", "sync", "notifier", "freeze", "new_token", "join_token", "part", "options",
}

// TargetOf finds what a request is about, by the API's conventions for the names of methods and fields.
func TargetOf(action string, request proto.Message) Target {
	message := request.ProtoReflect()
	target := Target{Cluster: findText(message, "cluster"), Distribution: findText(message, "distribution")}
	name := firstText(message, "name", "id", "user", "sync", "fallback_name")
	name = tokenIDOrName(name)
	selector := findText(message, "label_selector")
	switch kind := kindOf(action); {
	case name == "" && selector != "":
		target.Resource = kind + "s/" + selector
	case name == "":
	case kind == "cluster":
		target.Cluster = name
	case kind == "distribution":
		target.Distribution = name
	case findText(message, "user") == name:
		target.Resource = "user/" + name
	case findText(message, "sync") == name:
		target.Resource = "sync/" + name
	default:
		target.Resource = kind + "/" + name
	}
	return target
}

// tokenIDOrName returns the ID of a token that is given whole, as it may be to delete it.
func tokenIDOrName(given string) string {
	if whole, err := token.ParseUser(given); err == nil {
		return whole.ID
	}
	if whole, err := token.ParseJoin(given); err == nil {
		return whole.ID
	}
	return given
}

// IsDryRun reports whether a request asks for nothing to be changed.
func IsDryRun(request proto.Message) bool {
	value, found := find(request.ProtoReflect(), "validate_only", protoreflect.BoolKind, maxNesting)
	return found && value.Bool()
}

var word = regexp.MustCompile(`[A-Z][a-z]*`)

// otherKinds has the actions whose names do not say what they are about.
var otherKinds = map[string]string{
	"Enroll": "cluster", "CheckToken": "cluster",
	"DiffLive": "distribution", "PrepareChart": "chart", "LookupChartSecrets": "chart",
}

// kindOf returns "user-token" for DeleteUserToken, and "cluster" for BatchUpdateClusters.
func kindOf(action string) string {
	if kind, isOther := otherKinds[action]; isOther {
		return kind
	}
	words := word.FindAllString(strings.TrimPrefix(action, "Batch"), -1)
	if len(words) > 1 {
		words = words[1:]
	}
	return strings.TrimSuffix(strings.ToLower(strings.Join(words, "-")), "s")
}

func firstText(message protoreflect.Message, names ...protoreflect.Name) string {
	for _, name := range names {
		if found := findText(message, name); found != "" {
			return found
		}
	}
	return ""
}

func findText(message protoreflect.Message, name protoreflect.Name) string {
	if value, found := find(message, name, protoreflect.StringKind, maxNesting); found {
		return value.String()
	}
	return ""
}

// find returns a field that is set, in a message or in one of its wrappers.
func find(message protoreflect.Message, name protoreflect.Name, kind protoreflect.Kind, depth int) (protoreflect.Value, bool) {
	if value, isSet := single(message, name, kind); isSet || depth == 0 {
		return value, isSet
	}
	for _, wrapper := range wrappers {
		inner, isSet := single(message, wrapper, protoreflect.MessageKind)
		if !isSet {
			continue
		}
		if value, found := find(inner.Message(), name, kind, depth-1); found {
			return value, true
		}
	}
	return protoreflect.Value{}, false
}

func single(message protoreflect.Message, name protoreflect.Name, kind protoreflect.Kind) (protoreflect.Value, bool) {
	field := message.Descriptor().Fields().ByName(name)
	if field == nil || field.Kind() != kind || field.Cardinality() == protoreflect.Repeated || !message.Has(field) {
		return protoreflect.Value{}, false
	}
	return message.Get(field), true
}
