package prepull

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/towline-io/towline/internal/agent/decide"
	"github.com/towline-io/towline/internal/agent/pullplan"
	"github.com/towline-io/towline/internal/manifest"
)

// collectPods takes note of the job's pods, and deletes those that have ended or are not wanted. It returns how many.
func (j *job) collectPods(ctx context.Context) (int, error) {
	outcomes := map[types.NamespacedName]pullplan.Outcome{}
	for namespace := range j.record.namespaces {
		err := j.record.withRights(namespace, func(client dynamic.Interface) error {
			found, _, err := list[corev1.Pod](ctx, client.Resource(pods).Namespace(namespace), j.record.selector())
			for _, pod := range found {
				if pod.DeletionTimestamp == nil {
					outcomes[types.NamespacedName{Namespace: namespace, Name: pod.Name}] = j.outcomeOf(ctx, client, &pod)
				}
			}
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	spent := j.progress.Observe(outcomes, time.Now())
	for _, pod := range spent {
		err := j.record.withRights(pod.Namespace, func(client dynamic.Interface) error {
			return remove(ctx, client.Resource(pods).Namespace(pod.Namespace), pod.Name)
		})
		if err != nil {
			return 0, err
		}
	}
	return len(spent), nil
}

func (j *job) outcomeOf(ctx context.Context, client dynamic.Interface, pod *corev1.Pod) pullplan.Outcome {
	if !pullplan.NeedsEvents(pod, time.Now()) {
		return pullplan.OutcomeOf(pod, nil)
	}
	options := metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(pod.UID)}
	found, _, err := list[corev1.Event](ctx, client.Resource(events).Namespace(pod.Namespace), options)
	if err != nil {
		j.puller.Log.Debug("cannot read the events of a pre-pull", "pod", pod.Name, "error", err)
	}
	return pullplan.OutcomeOf(pod, found)
}

func (j *job) startPulls(ctx context.Context, pulls []pullplan.Pull) {
	for _, pull := range pulls {
		if permission := j.puller.Permission(); !permission.Leading || permission.Stopped {
			return
		}
		err := j.startPull(ctx, pull)
		switch {
		case err == nil:
			j.progress.Record(pull.Pod, pullplan.Outcome{}, time.Now())
		case apierrors.IsForbidden(err) && j.progress.Active() > 0:
			// A quota may have room for it once the others have ended.
		default:
			j.progress.Record(pull.Pod, pullplan.Outcome{Cause: err.Error(), Definite: apierrors.IsInvalid(err)}, time.Now())
			j.planned = time.Time{} // Its namespace or its ServiceAccount may have come or gone.
		}
	}
}

func (j *job) startPull(ctx context.Context, pull pullplan.Pull) error {
	if pull.Obstacle != "" {
		return errors.New(pull.Obstacle)
	}
	namespace := pull.Pod.Namespace
	if err := j.record.add(ctx, namespace); err != nil {
		return err
	}
	for _, secret := range pull.SecretCopies {
		if err := put(ctx, j.client.Resource(secrets).Namespace(namespace), secret); err != nil {
			// The error itself may quote the Secret.
			return fmt.Errorf("copying its pull secret: %s", decide.Classify(manifest.Key{Kind: "Secret"}, err).Message)
		}
	}
	var err error
	for _, pod := range pull.Pods() {
		err = create(ctx, j.client.Resource(pods).Namespace(namespace), pod)
		if !apierrors.IsForbidden(err) {
			break
		}
	}
	return err
}
