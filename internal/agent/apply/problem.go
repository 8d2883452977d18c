package apply

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// problem is why something has not been done. All are tried again.
type problem struct {
	reason, message string
	// refused says that it will not pass by itself: somebody has to change something.
	refused bool
	// deferred says that an offer waits for its terms.
	deferred bool
}

func refusal(reason, message string) *problem {
	return &problem{reason: reason, message: message, refused: true}
}

func passing(message string) *problem { return &problem{reason: "Retrying", message: message} }

// status returns the status of a holding that has got no further than this problem.
func (p *problem) status() *agentv1.HoldingStatus {
	status := &agentv1.HoldingStatus{State: towlinev1.DeliveryState_DELIVERY_STATE_APPLYING, Reason: p.reason, Message: clip(p.message)}
	if p.refused {
		status.State = towlinev1.DeliveryState_DELIVERY_STATE_FAILED
	} else if p.deferred {
		status.State = towlinev1.DeliveryState_DELIVERY_STATE_WAITING
	}
	return status
}

func clip(message string) string { return text.Clip(message, protocol.MaxMessage) }

// schemaMismatch starts the message with which server-side apply refuses an unknown field or a
// wrong type. It comes as a 500 with no reason, so there is nothing else to know it by.
const schemaMismatch = "failed to create typed patch object"

// classify turns the error of a request about an object into a problem.
func classify(key manifest.Key, err error) *problem {
	var apiErr apierrors.APIStatus
	if !errors.As(err, &apiErr) {
		return passing(err.Error())
	}
	status := apiErr.Status()
	message := status.Message
	if key.IsSecret() && !isMissingNamespace(err) {
		message = redact(status)
	}
	switch code := status.Code; {
	case strings.HasPrefix(status.Message, schemaMismatch):
		if _, detail, found := strings.Cut(message, "): "); found {
			message = detail
		}
		return refusal("Invalid", message)
	case isMissingNamespace(err):
		return refusal("NamespaceMissing", message+"; add the Namespace to the manifests")
	case code >= http.StatusInternalServerError,
		slices.Contains([]int32{http.StatusUnauthorized, http.StatusNotFound, http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests}, code),
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause),
		// A new namespace gets its default ServiceAccount a moment after it is made.
		key.Kind == "Pod" && code == http.StatusForbidden && strings.Contains(message, "service account"):
		return passing(message)
	case code == http.StatusForbidden:
		return refusal("Forbidden", message)
	}
	return refusal("Invalid", message)
}

// notFound returns what an error says is not there, if it says so.
func notFound(err error) metav1.StatusDetails {
	var apiErr apierrors.APIStatus
	if !apierrors.IsNotFound(err) || !errors.As(err, &apiErr) || apiErr.Status().Details == nil {
		return metav1.StatusDetails{}
	}
	return *apiErr.Status().Details
}

func isMissingNamespace(err error) bool { return notFound(err).Kind == "namespaces" }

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
	return fmt.Sprintf("the API server answered %d %s; its message is withheld, since it may quote the Secret", status.Code, http.StatusText(int(status.Code)))
}

// kindProblem turns the failure to look up an object's kind into a problem.
func (p *pass) kindProblem(o *object, err error) *problem {
	switch {
	case err == nil:
		return nil
	case !errors.Is(err, errUnknownKind):
		return passing(fmt.Sprintf("looking up %s: %v", o.gvk.GroupVersion(), err))
	}
	for _, crd := range p.objects {
		if slices.Contains(crd.defines, o.gvk) && (crd.problem == nil || !crd.problem.refused) {
			return passing("waiting for its CustomResourceDefinition")
		}
	}
	return refusal("UnknownKind", fmt.Sprintf("the cluster has no kind %s in %s; check apiVersion and kind, or install its CRD", o.gvk.Kind, o.gvk.GroupVersion()))
}
