package decide

import (
	"errors"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Conflicts returns the causes for which a write was rejected that may lie in the live object, and not in the manifest.
func Conflicts(err error) []metav1.StatusCause {
	return slices.DeleteFunc(slices.Clone(invalidFields(err)), func(cause metav1.StatusCause) bool {
		return immutable.MatchString(cause.Message)
	})
}

// IsValidAlone reports whether a manifest passes validation, given the error of a dry run that creates it.
// Its name is taken, and so are the addresses and the ports that a Service asks for.
func IsValidAlone(dryRunErr error) bool {
	return !slices.ContainsFunc(invalidFields(dryRunErr), func(cause metav1.StatusCause) bool {
		return !strings.Contains(cause.Message, "already allocated")
	})
}

// AsNew returns a manifest without the resource version that its write requires.
func AsNew(want map[string]any) map[string]any {
	metadata, _ := want["metadata"].(map[string]any)
	metadata = maps.Clone(metadata)
	delete(metadata, "resourceVersion")
	want = maps.Clone(want)
	want["metadata"] = metadata
	return want
}

// invalidFields returns the causes of an error that says that an object is invalid.
func invalidFields(err error) []metav1.StatusCause {
	var apiErr apierrors.APIStatus
	if !apierrors.IsInvalid(err) || !errors.As(err, &apiErr) || apiErr.Status().Details == nil {
		return nil
	}
	return apiErr.Status().Details.Causes
}
