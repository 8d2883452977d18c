package decide

import (
	"errors"
	"fmt"
	"net/http" //nolint:depguard // Only for the names of status codes.
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/towline-io/towline/internal/manifest"
)

// schemaMismatch starts the message with which server-side apply refuses an unknown field or a
// wrong type. It comes as a 500 with no reason, so there is nothing else to know it by.
const schemaMismatch = "failed to create typed patch object"

// Classify turns the error of a request about an object into a problem.
func Classify(key manifest.Key, err error) *Problem {
	var apiErr apierrors.APIStatus
	if !errors.As(err, &apiErr) {
		return Transient(err.Error())
	}
	status := apiErr.Status()
	message := status.Message
	if key.IsSecret() && !isMissingNamespace(err) {
		message = redact(status)
	}
	forbidden := status.Code == http.StatusForbidden

	switch {
	case strings.HasPrefix(status.Message, schemaMismatch):
		if _, detail, found := strings.Cut(message, "): "); found {
			message = detail
		}
		return Refusal("Invalid", message)
	case isUnreadable(status), isTooLarge(status):
		return Refusal("Invalid", message)
	case isMissingNamespace(err):
		return Refusal("NamespaceMissing", message+"; add the Namespace to the manifests")
	case isTransientCode(status.Code), apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return Transient(message)
	case forbidden && key.Kind == "Pod" && strings.Contains(message, "service account"):
		return Transient(message) // A new namespace gets its default ServiceAccount a moment after it is made.
	case forbidden:
		return Refusal("Forbidden", message)
	}
	return Refusal("Invalid", message)
}

func isTransientCode(code int32) bool {
	switch code {
	case http.StatusUnauthorized, http.StatusNotFound, http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return true
	}
	return code >= http.StatusInternalServerError
}

// IsMissingObject reports whether an error says that the object itself is not there, and not its path.
func IsMissingObject(key manifest.Key, err error) bool { return notFound(err).Name == key.Name }

// IsMissingResource reports whether the error of a write says that the object's resource is no longer served.
func IsMissingResource(err error) bool { return apierrors.IsNotFound(err) && !isMissingNamespace(err) }

func isMissingNamespace(err error) bool { return notFound(err).Kind == "namespaces" }

// notFound returns what an error says is not there, if it says so.
func notFound(err error) metav1.StatusDetails {
	var apiErr apierrors.APIStatus
	if !apierrors.IsNotFound(err) || !errors.As(err, &apiErr) || apiErr.Status().Details == nil {
		return metav1.StatusDetails{}
	}
	return *apiErr.Status().Details
}

// mismatchedField finds the field in a schemaMismatch message, and stops before any value.
var mismatchedField = regexp.MustCompile(`^` + schemaMismatch + ` \([^)]*\): (?:errors:\s+)?(\.[\w.-]+): `)

// redact keeps only the reason and the field paths of an error, which may otherwise echo values.
func redact(status metav1.Status) string {
	var fields []string
	if match := mismatchedField.FindStringSubmatch(status.Message); match != nil {
		fields = append(fields, match[1])
	}
	if status.Details != nil {
		for _, cause := range status.Details.Causes {
			if cause.Field != "" {
				fields = append(fields, fmt.Sprintf("%s (%s)", cause.Field, cause.Type))
			}
		}
	}
	if len(fields) > 0 {
		return "not valid at " + strings.Join(fields, ", ")
	}
	const format = "the API server answered %d %s; its message is withheld, since it may quote the Secret"
	return fmt.Sprintf(format, status.Code, http.StatusText(int(status.Code)))
}
