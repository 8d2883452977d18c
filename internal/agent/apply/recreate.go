package apply

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/towline-io/towline/internal/manifest"
)

// reasonReplacing is the problem of an object whose old self has been deleted, and may still be there.
const reasonReplacing = "Replacing"

// immutable matches how API servers say that a field cannot change. They give that no type of its own.
var immutable = regexp.MustCompile(`immutable|may not change|may not be changed|cannot change|cannot be changed|updates to .* (are|is) forbidden`)

// immutableFields returns the fields that an error is about, if it is about nothing but their immutability.
func immutableFields(err error) (fields []string) {
	var apiErr apierrors.APIStatus
	if !apierrors.IsInvalid(err) || !errors.As(err, &apiErr) || apiErr.Status().Details == nil {
		return nil
	}
	for _, cause := range apiErr.Status().Details.Causes {
		if !immutable.MatchString(cause.Message) {
			return nil
		}
		fields = append(fields, cause.Field)
	}
	return slices.Compact(fields)
}

// recreate deletes an object that cannot be changed as wanted, if its manifest allows that, and the
// cluster would take the new one. It always returns a problem, since the object is not written yet.
func (p *pass) recreate(ctx context.Context, o *object, want map[string]any, fields []string) *problem {
	next, cause := &unstructured.Unstructured{Object: want}, strings.Join(fields, ", ")+" is immutable; "
	switch annotations := next.GetAnnotations(); {
	case isAgent(o.key, p.applier.Namespace):
		return refusal("Immutable", cause+"the agent does not delete its own objects")
	case annotations[manifest.RecreateAnnotation] != "true" && !o.runs():
		return refusal("Immutable", cause+"to have the object deleted and made again, annotate it "+manifest.RecreateAnnotation+`: "true"`)
	case o.key.Kept(annotations) && !o.runs():
		return refusal("Immutable", cause+"it is protected from deletion, so to have it made again, also annotate it "+manifest.PruneAnnotation+": "+manifest.PruneDelete)
	}
	if why := p.guardRecreation(ctx, o, next.GetAnnotations()); why != nil {
		why.message = cause + why.message
		return why
	}
	// Admission and validation come before the check of the name.
	mark(want)
	_, err := p.client(o.resource, o.key).Create(ctx, next, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		why := classify(o.key, err)
		why.message = "it is left as it is, since its replacement would be refused: " + why.message
		return why
	}
	return p.clearAway(ctx, o)
}

// guardRecreation returns why the live object must stay, if it must. It cannot have the new manifest's
// leave to be deleted yet, so it is judged as if it had, unless it says to be kept.
func (p *pass) guardRecreation(ctx context.Context, o *object, annotations map[string]string) *problem {
	live, err := p.readObject(ctx, o)
	if err != nil {
		return classify(o.key, err)
	} else if live == nil || o.runs() {
		return nil
	}
	if own := live.GetAnnotations(); own[manifest.PruneAnnotation] != manifest.PruneKeep {
		live.SetAnnotations(labels.Merge(own, annotations))
	}
	if p.protected(o.key, live) {
		return refusal("Immutable", "the live object is protected from deletion: it is annotated to be kept, or a distribution has objects in it")
	}
	return nil
}

// clearAway deletes an object so that it can be made again, which the next pass does.
func (p *pass) clearAway(ctx context.Context, o *object) *problem {
	live, err := p.readObject(ctx, o)
	if uid := p.inventory[o.key].GetUid(); err == nil && live != nil && (uid == "" || uid == string(live.GetUID())) {
		var remains *problem
		if remains, err = p.delete(ctx, o.resource, o.key, live); remains != nil {
			return &problem{reason: reasonReplacing, message: "the old one is " + remains.message}
		}
	}
	if err != nil {
		return classify(o.key, err)
	}
	p.wake.Raise()
	return &problem{reason: reasonReplacing, message: "being made again"}
}
