package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed"
)

func configMap(name, value string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q}, "data": {"value": %q}}`, name, value)
}

// applyText is one call of the API.
func applyText(ctx context.Context, api *client.Client, name, text string, dryRun bool) error {
	_, err := api.Apply(ctx, &towlinev1.ApplyDistributionRequest{
		Name: name, Spec: &towlinev1.DistributionSpec{Targets: &towlinev1.Targets{AllClusters: true}}, ValidateOnly: dryRun,
		Manifests: &towlinev1.Manifests{Files: []*towlinev1.ManifestFile{{Content: &towlinev1.ManifestFile_Text{Text: text}}}},
	})
	return err
}

// untilSeen returns how long it takes from the start of act until a watch shows a ConfigMap with a value.
func untilSeen(events watch.Interface, name, value string, act func() error) (time.Duration, error) {
	started := time.Now()
	done := make(chan error, 1)
	go func() { done <- act() }()
	timeout := time.After(time.Minute)
	for {
		select {
		case event := <-events.ResultChan():
			seen, ok := event.Object.(*corev1.ConfigMap)
			if !ok {
				return 0, errors.Join(errors.New("the watch has ended"), <-done)
			}
			if event.Type != watch.Deleted && seen.Name == name && seen.Data["value"] == value {
				return time.Since(started), <-done
			}
		case <-timeout:
			return 0, errors.Join(fmt.Errorf("%s never became %s", name, value), <-done)
		}
	}
}

// oneChange compares a change through the hub with the same patch sent straight to the cluster.
func oneChange(ctx context.Context, l *lab) error {
	if err := l.start(ctx, bed.MemberOptions{}); err != nil {
		return err
	}
	maps := l.member.Client.CoreV1().ConfigMaps("default")
	events, err := maps.Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return err
	}
	defer events.Stop()
	if err := l.join(ctx); err != nil {
		return err
	}
	var samples [2][]time.Duration
	round := func() error {
		value := fmt.Sprint(len(samples[0]))
		for i, act := range []func() error{
			func() error { return applyText(ctx, l.api, "app", configMap("0", value), false) },
			func() error {
				patch := []byte(configMap("1", value))
				_, err := maps.Patch(ctx, "1", types.ApplyPatchType, patch, metav1.PatchOptions{FieldManager: "bench"})
				return err
			},
		} {
			pause(ctx, 50*time.Millisecond) // Each starts on a machine that has finished with the one before.
			took, err := untilSeen(events, fmt.Sprint(i), value, act)
			if err != nil {
				return err
			}
			samples[i] = append(samples[i], took)
		}
		return nil
	}
	for range 200 {
		if err := round(); err != nil {
			return err
		}
	}
	throughHub, direct := median(samples[0]), median(samples[1])
	l.figure("one change, through the hub and direct", "%.1f ms and %.1f ms", throughHub.Seconds()*1e3, direct.Seconds()*1e3)
	l.atMost("one change, × direct", ratio(throughHub, direct), 4)
	return l.profile(ctx, "change", l.hub, round)
}

// repair edits and deletes the objects of a distribution, back to back.
func repair(ctx context.Context, l *lab) error {
	const count = 50
	if err := l.start(ctx, bed.MemberOptions{Nodes: 1}); err != nil {
		return err
	}
	var objects []string
	for i := range count {
		objects = append(objects, configMap(fmt.Sprint(i), "right"))
	}
	if err := l.join(ctx); err != nil {
		return err
	}
	if err := l.towline(ctx, strings.Join(objects, "\n"), "apply", "app", "-f", "-", "--all-clusters", "--wait"); err != nil {
		return err
	}
	maps := l.member.Client.CoreV1().ConfigMaps("default")
	list, err := maps.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	events, err := maps.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	if err != nil {
		return err
	}
	defer events.Stop()
	var samples []time.Duration
	for i := range 4 * count {
		name := fmt.Sprint(i % count)
		took, err := untilSeen(events, name, "right", func() error {
			if i/count%2 == 1 {
				return maps.Delete(ctx, name, metav1.DeleteOptions{})
			}
			_, err := maps.Patch(ctx, name, types.MergePatchType, []byte(configMap(name, "wrong")), metav1.PatchOptions{})
			return err
		})
		if err != nil {
			return err
		}
		samples = append(samples, took)
	}
	l.figure("the first repair, and the median", "%d ms and %d ms", samples[0].Milliseconds(), median(samples).Milliseconds())
	l.atMost("a repair at p95, seconds", percentile(samples, 95).Seconds(), 1)
	return nil
}

// scaling has the hub read and plan a set, and one that is ten times as large.
func scaling(ctx context.Context, l *lab) error {
	if err := l.start(ctx, bed.MemberOptions{}); err != nil {
		return err
	}
	set := func(count int) func() error {
		const object = "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c%d\ndata:\n  value: %s\n"
		var text strings.Builder
		for i := range count {
			fmt.Fprintf(&text, object, i, strings.Repeat("word ", 200))
		}
		return func() error { return applyText(ctx, l.api, "app", text.String(), true) }
	}
	samples, err := timings(5, set(1000), set(10_000))
	if err != nil {
		return err
	}
	small, large := median(samples[0]), median(samples[1])
	l.figure("an apply of 1,000 objects, and of 10,000", "%d ms and %d ms", small.Milliseconds(), large.Milliseconds())
	l.atMost("ten times the objects, × the time", ratio(large, small), 13)
	return nil
}
