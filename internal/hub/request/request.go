// Package request has the checks and the refusals that all of the hub's subjects share.
//
// A check takes the name of the request's field, as the proto spells it, for the BadRequest detail
// that programs read. Its message is for people, and uses the words of the file or the command.
package request

import (
	"errors"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/util/validation"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/text"
)

const (
	maxName   = 63
	maxLabels = 100
	maxTTL    = 10 * 365 * 24 * time.Hour
)

// ErrNoLease ends what a replica was doing when it lost its lease.
var ErrNoLease = rpcerr.New(codes.Unavailable, towlinev1.ErrorReason_ERROR_REASON_DATABASE_UNAVAILABLE,
	"this replica of the hub has lost touch with its database; try again shortly")

// IsName reports whether a cluster, a distribution or a wave can have a name.
func IsName(name string) bool {
	return len(name) <= maxName && len(validation.IsDNS1123Subdomain(name)) == 0
}

// CheckName checks the name of a cluster or a distribution.
func CheckName(field, kind, name string) error {
	if IsName(name) {
		return nil
	}
	return rpcerr.Invalid(field, "%.100q is not a valid %s name; "+
		"use at most 63 lower-case letters, digits, '-' and '.', with a letter or digit at each end", name, kind)
}

// CheckNamespace checks the name of a Kubernetes namespace, where empty stands for a default.
func CheckNamespace(field, namespace string) error {
	if namespace == "" || len(validation.IsDNS1123Label(namespace)) == 0 {
		return nil
	}
	return rpcerr.Invalid(field, "%.100q is not a valid namespace; "+
		"use at most 63 lower-case letters, digits and '-', with a letter or digit at each end", namespace)
}

// CheckLabels checks the labels of a cluster, a distribution or a join token.
func CheckLabels(field string, labels map[string]string) error {
	if len(labels) > maxLabels {
		return rpcerr.Invalid(field, "%d labels are over the limit of %d; remove some", len(labels), maxLabels)
	}
	for key, value := range labels {
		if len(validation.IsQualifiedName(key)) > 0 {
			return rpcerr.Invalid(field, "%.100q is not a valid label key; "+
				`use at most 63 letters, digits, '-', '_' and '.', after an optional prefix such as "example.com/"`, key)
		}
		if len(validation.IsValidLabelValue(value)) > 0 {
			return rpcerr.Invalid(field, "%.100q is not a valid value for the label %s; "+
				"use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end", value, key)
		}
	}
	return nil
}

// Duration returns a requested duration, or fallback if there is none.
func Duration(field string, requested *durationpb.Duration, fallback time.Duration) (time.Duration, error) {
	if requested == nil {
		return fallback, nil
	}
	d := requested.AsDuration()
	if d <= 0 || d > maxTTL {
		words := strings.ReplaceAll(field, "_", " ")
		return 0, rpcerr.Invalid(field, "the %s must be more than zero, and at most ten years", words)
	}
	return d, nil
}

// CheckEtag refuses a request whose etag, if it has one, is not the resource's.
func CheckEtag(requested, stored string) error {
	if requested == "" || requested == stored {
		return nil
	}
	return rpcerr.New(codes.Aborted, towlinev1.ErrorReason_ERROR_REASON_ETAG_MISMATCH,
		"it has changed since that etag was read; read it again, and retry")
}

// NotFound is the refusal for a resource of some kind that does not exist, or that the caller cannot see.
func NotFound(kind, name string) error {
	return rpcerr.NotFound("there is no %s %q; `towline get %ss` lists them", kind, text.Clip(name, 128), kind)
}

// LookupError turns store.ErrNotFound into NotFound, and leaves any other error as it is.
func LookupError(err error, kind, name string) error {
	if errors.Is(err, store.ErrNotFound) {
		return NotFound(kind, name)
	}
	return err
}
