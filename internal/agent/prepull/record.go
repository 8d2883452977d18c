package prepull

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	"github.com/towline-io/towline/internal/agent/pullplan"
	"github.com/towline-io/towline/internal/agent/team"
)

const (
	recordPrefix = "towline-pre-pull-"
	// recordLabel marks a record, and has the name of its distribution.
	recordLabel = "towline.io/pre-pull-record"
	// The keys of a record's data.
	namespacesKey, teamKey = "namespaces", "team"
)

// record has the namespaces in which a distribution's pre-pull may have pods or Secrets.
// It is a Secret in the agent's namespace, so that a new leader need not search the whole cluster.
type record struct {
	agent        dynamic.Interface
	teams        *team.Guard
	home         string
	distribution string
	namespaces   sets.Set[string]
	// isTeams says that the distribution is a team's.
	isTeams bool
	// mayBeStored is set from the first try at storing it, since a write that has failed may have gone through.
	mayBeStored bool
	// copies has the only copies of pull secrets that there may be. It is nil until that is known.
	copies sets.Set[types.NamespacedName]
}

func newRecord(config Config, distribution string) *record {
	return &record{
		agent: config.Agent, teams: config.Teams, home: config.Namespace, distribution: distribution, namespaces: sets.New[string](),
	}
}

func loadRecords(ctx context.Context, config Config) ([]*record, error) {
	home := config.Agent.Resource(secrets).Namespace(config.Namespace)
	stored, _, err := list[corev1.Secret](ctx, home, metav1.ListOptions{LabelSelector: recordLabel})
	if err != nil {
		return nil, fmt.Errorf("listing the records of pre-pulls: %w", err)
	}
	var records []*record
	for _, secret := range stored {
		r := newRecord(config, secret.Labels[recordLabel])
		r.namespaces.Insert(strings.Fields(string(secret.Data[namespacesKey]))...)
		r.isTeams = string(secret.Data[teamKey]) == "true"
		r.mayBeStored = true
		if secret.Name == r.name() {
			records = append(records, r)
		}
	}
	return records, nil
}

func (r *record) name() string { return recordPrefix + r.distribution }

// selector picks the pre-pull's pods and Secrets.
func (r *record) selector() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: pullplan.Label + "=" + r.distribution}
}

// add stores a namespace, before anything is made there.
func (r *record) add(ctx context.Context, namespace string) error {
	if r.namespaces.Has(namespace) {
		return nil
	}
	all := r.namespaces.Clone().Insert(namespace)
	secret := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: r.name(), Labels: map[string]string{recordLabel: r.distribution}},
		Data: map[string][]byte{
			namespacesKey: []byte(strings.Join(sets.List(all), " ")),
			teamKey:       []byte(strconv.FormatBool(r.isTeams)),
		},
	}
	r.mayBeStored = true
	if err := put(ctx, r.agent.Resource(secrets).Namespace(r.home), secret); err != nil {
		return fmt.Errorf("writing the Secret %s: %w", r.name(), err)
	}
	r.namespaces = all
	return nil
}

// withRights makes a request about what the pre-pull has made in a namespace, with the distribution's rights.
// If a team has lost those meanwhile, the agent uses its own, so that nothing is left behind.
func (r *record) withRights(namespace string, request func(dynamic.Interface) error) error {
	if r.isTeams {
		client, err := r.teams.ClientFor(r.distribution, []string{namespace})
		if err != nil {
			return err
		}
		if err := request(client); !apierrors.IsForbidden(err) {
			return err
		}
	}
	return request(r.agent)
}

// keepOnlyCopies deletes the copies of pull secrets that are no longer wanted, such as those of a replaced revision.
func (r *record) keepOnlyCopies(ctx context.Context, wanted sets.Set[types.NamespacedName]) error {
	if r.copies == nil || !wanted.IsSuperset(r.copies) {
		for namespace := range r.namespaces {
			err := r.withRights(namespace, func(client dynamic.Interface) error {
				return removeAll(ctx, client.Resource(secrets).Namespace(namespace), r.selectorExcept(namespace, wanted))
			})
			if err != nil {
				return err
			}
		}
	}
	r.copies = wanted
	return nil
}

func (r *record) selectorExcept(namespace string, names sets.Set[types.NamespacedName]) metav1.ListOptions {
	var terms []fields.Selector
	for name := range names {
		if name.Namespace == namespace {
			terms = append(terms, fields.OneTermNotEqualSelector(metav1.ObjectNameField, name.Name))
		}
	}
	options := r.selector()
	options.FieldSelector = fields.AndSelectors(terms...).String()
	return options
}

// deleteAll deletes the pre-pull's pods and Secrets, and then the record.
func (r *record) deleteAll(ctx context.Context) error {
	if !r.mayBeStored {
		return nil
	}
	var errs []error
	for namespace := range r.namespaces {
		for _, resource := range []schema.GroupVersionResource{pods, secrets} {
			errs = append(errs, r.withRights(namespace, func(client dynamic.Interface) error {
				return removeAll(ctx, client.Resource(resource).Namespace(namespace), r.selector())
			}))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	clear(r.namespaces)
	if err := remove(ctx, r.agent.Resource(secrets).Namespace(r.home), r.name()); err != nil {
		return err
	}
	r.mayBeStored = false
	return nil
}
