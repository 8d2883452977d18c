package decide

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/towline-io/towline/internal/manifest"
)

// reasonReplacing is the reason of an object whose old self has been deleted, and may still be there.
const reasonReplacing = "Replacing"

// Why an object with a change to an immutable field is not made again.
var (
	immutableAgent       = Refusal("Immutable", "the agent does not delete its own objects")
	immutableUnannotated = Refusal("Immutable",
		"to have the object deleted and made again, annotate it "+manifest.RecreateAnnotation+`: "true"`)
	immutableKept = Refusal("Immutable",
		"it is protected from deletion, so to have it made again, also annotate it "+manifest.PruneAnnotation+": "+manifest.PruneDelete)
	immutableProtected = Refusal("Immutable",
		"the live object is protected from deletion: it is annotated to be kept, or a distribution has objects in it")
)

// immutable matches how API servers say that a field cannot change. They give that no type of its own.
var immutable = regexp.MustCompile(
	`immutable|may not change|may not be changed|cannot change|cannot be changed|updates to .* (are|is) forbidden`)

// Rejection is a write that failed only because it changes immutable fields.
type Rejection struct {
	Fields []string
	// Annotations are those of the manifest that was written.
	Annotations map[string]string
}

// RejectionOf returns the rejection that the error of a write is, or nil if it is about anything else.
func RejectionOf(want map[string]any, err error) *Rejection {
	var apiErr apierrors.APIStatus
	if !apierrors.IsInvalid(err) || !errors.As(err, &apiErr) || apiErr.Status().Details == nil {
		return nil
	}
	var fields []string
	for _, cause := range apiErr.Status().Details.Causes {
		if !immutable.MatchString(cause.Message) {
			return nil
		}
		fields = append(fields, cause.Field)
	}
	if len(fields) == 0 {
		return nil
	}
	written := unstructured.Unstructured{Object: want}
	return &Rejection{Fields: slices.Compact(fields), Annotations: written.GetAnnotations()}
}

func (r *Rejection) allowsRecreation() bool {
	return r.Annotations[manifest.RecreateAnnotation] == "true"
}

// annotationsOf returns the annotations by which the live object is judged. It cannot have the new manifest's
// permission to be deleted yet, so it is judged as if it had, unless it says to be kept.
func (r *Rejection) annotationsOf(live *unstructured.Unstructured) map[string]string {
	own := live.GetAnnotations()
	if own[manifest.PruneAnnotation] == manifest.PruneKeep {
		return own
	}
	return labels.Merge(own, r.Annotations)
}

// stop returns the action for an object that is not made again.
func (r *Rejection) stop(why *Problem) Action {
	return stop(why.withPrefix(strings.Join(r.Fields, ", ") + " is immutable; "))
}

// DryRunProblem returns why an object must not be deleted, given the error of a dry run that creates its replacement.
// Admission and validation come before the check of the name, so a name that is taken means that all else is well.
func DryRunProblem(key manifest.Key, err error) *Problem {
	if err == nil || apierrors.IsAlreadyExists(err) {
		return nil
	}
	return Classify(key, err).withPrefix("it is left as it is, since its replacement would be refused: ")
}

// Replacing returns the problem of an object that was deleted in order to be made again.
// remaining is the old object, if it is still there.
func Replacing(remaining *unstructured.Unstructured) *Problem {
	if remaining == nil {
		return &Problem{Reason: reasonReplacing, Message: "being made again"}
	}
	return &Problem{Reason: reasonReplacing, Message: "the old one is " + Terminating(remaining).Message}
}
