package main

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/test/bed"
)

// firstApply times the commands that put a set on a new cluster, to the last object's write.
func firstApply(ctx context.Context, l *lab) error {
	const rounds = 5
	if err := l.start(ctx, bed.MemberOptions{}); err != nil {
		return err
	}
	for _, set := range []struct {
		name   string
		target float64
	}{{"ingress-nginx", 0.4}, {"kube-prometheus", 0.7}} {
		var samples [2][]time.Duration
		for i := range 2 * rounds {
			took, err := l.onNewMember(ctx, set.name, i%2 == 1)
			if err != nil {
				return err
			}
			samples[i%2] = append(samples[i%2], took)
		}
		towline, kubectl := median(samples[0]), median(samples[1])
		l.figure(set.name+", Towline and kubectl", "%d ms and %d ms", towline.Milliseconds(), kubectl.Milliseconds())
		l.atMost(set.name+", × kubectl", ratio(towline, kubectl), set.target)
	}
	return nil
}

func (l *lab) onNewMember(ctx context.Context, set string, byKubectl bool) (took time.Duration, err error) {
	dir, err := manifests(set)
	if err != nil {
		return 0, err
	}
	l.member.Stop()
	if l.member, err = l.StartMember(ctx, bed.MemberOptions{Name: cluster}); err != nil {
		return 0, err
	}
	// Both get a cluster that has an agent, and that has served a kubectl apply: the join manifest's.
	if err := l.join(ctx); err != nil {
		return 0, err
	}
	defer l.agent.Kill()
	pause(ctx, time.Second)
	took, err = timed(func() error {
		if byKubectl {
			return l.kubectlApply(ctx, dir)
		}
		return l.towline(ctx, "", "apply", set, "-f", dir, "--all-clusters", "--wait=applied")
	})
	if err != nil {
		return 0, err
	}
	if !byKubectl {
		if err := l.towline(ctx, "", "delete", "distribution", set, "--orphan", "--force"); err != nil {
			return 0, err
		}
	}
	return took, l.towline(ctx, "", "delete", "cluster", cluster)
}

// kubectlApply applies a set. kubectl takes CRDs only in a run of their own, and the rest only once
// those are served. That is polled for here, since `kubectl wait` would add time of its own.
func (l *lab) kubectlApply(ctx context.Context, dir string) error {
	apply := func(files string) bed.Result {
		return bed.Run(l.member.Kubectl(ctx, "apply", "--server-side", "-o", "name", "-f", files), "")
	}
	unserved := sets.New[string]()
	setup := filepath.Join(dir, "setup")
	if _, err := os.Stat(setup); err == nil {
		result := apply(setup)
		if result.Err() != nil {
			return result.Err()
		}
		for name := range strings.FieldsSeq(result.Stdout) {
			if crd, ok := strings.CutPrefix(name, "customresourcedefinition.apiextensions.k8s.io/"); ok {
				unserved.Insert(crd)
			}
		}
	}
	for ; unserved.Len() > 0 && ctx.Err() == nil; pause(ctx, 10*time.Millisecond) {
		lists, err := l.member.Client.Discovery().ServerPreferredResources()
		if err != nil {
			return err
		}
		for _, list := range lists {
			for _, resource := range list.APIResources {
				unserved.Delete(resource.Name + "." + path.Dir(list.GroupVersion))
			}
		}
	}
	return apply(dir).Err()
}

// settling is how long an agent gets to finish what follows from its work.
const settling = 15 * time.Second

// metered is a lab whose agent holds a set, and whose link and requests are counted.
type metered struct {
	*lab
	relay *bed.Relay
}

func (l *lab) startMetered(ctx context.Context, set string) (m metered, err error) {
	dir, err := manifests(set)
	if err != nil {
		return m, err
	}
	if err := l.start(ctx, bed.MemberOptions{Nodes: 1, AuditReads: true}); err != nil {
		return m, err
	}
	m.lab = l
	if m.relay, err = bed.StartRelay(ctx, l.hub.Address); err != nil {
		return m, err
	}
	if err := l.join(ctx, "--hub", m.relay.Address); err != nil {
		m.relay.Close()
		return m, err
	}
	if err := l.shipHealthy(ctx, set, dir); err != nil {
		m.relay.Close()
		return m, err
	}
	pause(ctx, settling)
	return m, nil
}

// cost returns the bytes on the link, both ways and with TLS, and the cluster's requests but for the Lease.
func (m metered) cost(during func() error) (bytes float64, requests []bed.AuditEvent, err error) {
	before, err := m.member.Audit(install.DefaultNamespace)
	if err != nil {
		return 0, nil, err
	}
	sent := m.relay.Bytes.Load()
	if err := during(); err != nil {
		return 0, nil, err
	}
	after, err := m.member.Audit(install.DefaultNamespace)
	if err != nil {
		return 0, nil, err
	}
	return float64(m.relay.Bytes.Load() - sent), after[len(before):], nil
}

func (m metered) privateMemory(set string, target float64) error {
	private, err := m.agent.Memory("RssAnon")
	if err != nil {
		return err
	}
	m.atMost("the agent's RssAnon with "+set+", MiB", private, target)
	return nil
}

// copyWithNewImage copies kube-prometheus to a folder, with another tag for Grafana's image.
func copyWithNewImage(dir string) error {
	original, err := manifests("kube-prometheus")
	if err != nil {
		return err
	}
	if err := os.CopyFS(dir, os.DirFS(original)); err != nil {
		return err
	}
	file := filepath.Join(dir, "grafana-deployment.yaml")
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	data = bytes.Replace(data, []byte("image: grafana/grafana:"), []byte("image: grafana/grafana:next-"), 1)
	return os.WriteFile(file, data, 0o600)
}

// largeSet changes one image tag in kube-prometheus.
func largeSet(ctx context.Context, l *lab) error {
	const set = "kube-prometheus"
	m, err := l.startMetered(ctx, set)
	if err != nil {
		return err
	}
	defer m.relay.Close()
	if err := m.privateMemory(set, 25); err != nil {
		return err
	}
	changed := filepath.Join(l.Dir, set)
	if err := copyWithNewImage(changed); err != nil {
		return err
	}
	sent, requests, err := m.cost(func() error {
		defer pause(ctx, 3*time.Second)
		return l.shipHealthy(ctx, set, changed)
	})
	if err != nil {
		return err
	}
	writes := slices.DeleteFunc(slices.Clone(requests), func(e bed.AuditEvent) bool {
		return e.Verb == "get" || e.Verb == "list" || e.ObjectRef.Namespace == install.DefaultNamespace
	})
	if len(writes) == 0 {
		return errors.New("the change of the image was not written")
	}
	l.atMost("one image changed, KiB on the link", sent/1024, 8)
	l.atMost("one image changed, workload writes", float64(len(writes)), 1)
	l.atMost("one image changed, member requests", float64(len(requests)), 10)
	return nil
}

// idle leaves an agent alone for five minutes.
func idle(ctx context.Context, l *lab) error {
	const set = "ingress-nginx"
	m, err := l.startMetered(ctx, set)
	if err != nil {
		return err
	}
	defer m.relay.Close()
	sent, requests, err := m.cost(func() error {
		pause(ctx, 5*time.Minute)
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	binary, err := os.Stat(filepath.Join(l.Bin, "towline-agent"))
	if err != nil {
		return err
	}
	l.atMost("idle for 5 minutes, KB on the link", sent/1000, 3)
	l.atMost("idle for 5 minutes, member requests", float64(len(requests)), 25)
	l.atMost("the agent's binary, MiB", float64(binary.Size())/(1<<20), 45)
	return m.privateMemory(set, 12)
}
