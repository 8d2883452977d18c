package decide

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
)

var errNoNamespace = apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, "shop")

func apiError(code int32, message string, causes ...metav1.StatusCause) error {
	status := metav1.Status{Code: code, Message: message}
	if len(causes) > 0 {
		status.Details = &metav1.StatusDetails{Causes: causes}
	}
	return &apierrors.StatusError{ErrStatus: status}
}

func TestClassify(t *testing.T) {
	const mismatch = "failed to create typed patch object (shop/a; /v1, Kind=X): .data.a: expected string, got hunter2"
	terminating := metav1.StatusCause{Type: corev1.NamespaceTerminatingCause}
	badField := metav1.StatusCause{Type: metav1.CauseTypeFieldValueInvalid, Field: "type", Message: "hunter2"}
	missingNamespace := Refusal("NamespaceMissing", `namespaces "shop" not found; add the Namespace to the manifests`)
	for _, c := range []struct {
		kind string
		err  error
		want *Problem
	}{
		{"ConfigMap", errNetwork, Transient("connection reset")},
		{"ConfigMap", apiError(http.StatusServiceUnavailable, "down"), Transient("down")},
		{"ConfigMap", apiError(http.StatusTooManyRequests, "later"), Transient("later")},
		{"ConfigMap", apiError(http.StatusConflict, "changed"), Transient("changed")},
		{"ConfigMap", apiError(http.StatusForbidden, "going", terminating), Transient("going")},
		{"ConfigMap", apiError(http.StatusForbidden, "no service account"), Refusal("Forbidden", "no service account")},
		{"Pod", apiError(http.StatusForbidden, "no service account"), Transient("no service account")},
		{"ConfigMap", apiError(http.StatusUnprocessableEntity, "bad"), Refusal("Invalid", "bad")},
		{"ConfigMap", apiError(http.StatusInternalServerError, mismatch), Refusal("Invalid", ".data.a: expected string, got hunter2")},
		{"ConfigMap", errNoNamespace, missingNamespace},
		{"Secret", errNoNamespace, missingNamespace},
		{"Secret", apiError(http.StatusInternalServerError, mismatch), Refusal("Invalid", "not valid at .data.a")},
		{"Secret", apiError(http.StatusUnprocessableEntity, "hunter2", badField), Refusal("Invalid", "not valid at type (FieldValueInvalid)")},
		{
			"Secret", apiError(http.StatusForbidden, "hunter2"),
			Refusal("Forbidden", "the API server answered 403 Forbidden; its message is withheld, since it may quote the Secret"),
		},
	} {
		equal(t, c.kind+" with "+c.err.Error(), Classify(manifest.Key{Kind: c.kind}, c.err), c.want)
	}
}

func TestAMissingPathIsNoMissingObject(t *testing.T) {
	key := factsOf().Key
	noObject := apierrors.NewNotFound(schema.GroupResource{Resource: "configmaps"}, key.Name)
	noPath := apiError(http.StatusNotFound, "the server could not find the requested resource")
	equal(t, "no object", IsMissingObject(key, noObject), true)
	equal(t, "no path", IsMissingObject(key, noPath), false)
	equal(t, "no resource", IsMissingResource(noPath), true)
	equal(t, "no namespace", IsMissingResource(errNoNamespace), false)
}

func TestRejectionOf(t *testing.T) {
	want := parse("metadata: {annotations: {a: b}}").Object
	invalid := func(causes ...metav1.StatusCause) error {
		return apiError(http.StatusUnprocessableEntity, "", causes...)
	}
	fixed := metav1.StatusCause{Field: "spec.selector", Message: "field is immutable"}
	wrong := metav1.StatusCause{Field: "spec.port", Message: "must be below 65536"}

	rejection := &Rejection{Fields: []string{"spec.selector"}, Annotations: map[string]string{"a": "b"}}
	equal(t, "an immutable field", RejectionOf(want, invalid(fixed, fixed)), rejection)
	equal(t, "with a wrong field too", RejectionOf(want, invalid(fixed, wrong)), nil)
	equal(t, "with no field", RejectionOf(want, invalid()), nil)
	equal(t, "another error", RejectionOf(want, apiError(http.StatusForbidden, "", fixed)), nil)
}

func TestAnObjectStaysIfItsReplacementWouldBeRefused(t *testing.T) {
	key := factsOf().Key
	equal(t, "the name is taken", DryRunProblem(key, apierrors.NewAlreadyExists(schema.GroupResource{}, "a")), nil)
	equal(t, "it is not valid", DryRunProblem(key, apiError(http.StatusUnprocessableEntity, "bad")),
		Refusal("Invalid", "it is left as it is, since its replacement would be refused: bad"))
}

func TestWhyADeletedObjectIsStillThere(t *testing.T) {
	stuck := parse("metadata: {finalizers: [a, b]}")
	equal(t, "with finalizers", Terminating(stuck), &Problem{Reason: "Finalizing", Message: "waiting for the finalizer a, b"})
	equal(t, "without", Terminating(parse("{}")), &Problem{Reason: "Terminating", Message: "being deleted"})
	equal(t, "to be made again", Replacing(stuck), &Problem{Reason: "Replacing", Message: "the old one is waiting for the finalizer a, b"})
}

func TestProblemsWithAKind(t *testing.T) {
	gvk := schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}
	equal(t, "no answer", LookupFailed(gvk, errNetwork), Transient("looking up example.com/v1: connection reset"))
	equal(t, "its CRD is coming", UnknownKind(gvk, true), Transient("waiting for its CustomResourceDefinition"))
	equal(t, "it has no CRD", UnknownKind(gvk, false),
		Refusal("UnknownKind", "the cluster has no kind Widget in example.com/v1; check apiVersion and kind, or install its CRD"))
}

func TestTheStatusOfAProblem(t *testing.T) {
	for state, problem := range map[towlinev1.DeliveryState]Problem{
		towlinev1.DeliveryState_DELIVERY_STATE_APPLYING: {Reason: "R", Message: "m"},
		towlinev1.DeliveryState_DELIVERY_STATE_FAILED:   {Reason: "R", Message: "m", Refused: true},
		towlinev1.DeliveryState_DELIVERY_STATE_WAITING:  {Reason: "R", Message: "m", Deferred: true},
	} {
		equal(t, "the status", problem.Status(), &agentv1.HoldingStatus{State: state, Reason: "R", Message: "m"})
	}
}
