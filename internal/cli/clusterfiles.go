package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v2"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/window"
	"github.com/towline-io/towline/internal/text"
)

// clusterDocument is a Cluster document, as package source reads it.
type clusterDocument struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string `yaml:"kind"`
	Metadata   struct {
		Name   string            `yaml:"name"`
		Labels map[string]string `yaml:"labels,omitempty"`
	} `yaml:"metadata"`
	Spec struct {
		TimeZone string                `yaml:"timeZone,omitempty"`
		Windows  []string              `yaml:"windows,omitempty"`
		Values   map[string]any        `yaml:"values,omitempty"`
		Secrets  map[string]keptSecret `yaml:"secrets,omitempty,flow"`
	} `yaml:"spec,omitempty"`
}

type keptSecret struct {
	Keep bool `yaml:"keep"`
}

// writeClusterFiles writes clusters as documents whose apply changes nothing.
func writeClusterFiles(to io.Writer, clusters []*towlinev1.Cluster) error {
	out := bufio.NewWriter(to)
	for _, cluster := range clusters {
		document, unnamed := documentOf(cluster)
		data, err := yaml.Marshal(document)
		if err != nil {
			return err
		}
		_, _ = fmt.Fprintln(out, "---") // Flush returns any error.
		if len(unnamed) > 0 {
			_, _ = fmt.Fprintf(out, "# Its secrets that no file owns stay as they are: %s\n", text.Printable(strings.Join(unnamed, ", ")))
		}
		_, _ = out.Write(data)
	}
	return out.Flush()
}

// documentOf also returns the keys of the secrets that the document leaves out. No secret can be read back.
// One that a file owns must be named all the same, or the document would remove it.
func documentOf(cluster *towlinev1.Cluster) (document clusterDocument, unnamed []string) {
	document.APIVersion = "towline.io/v1"
	document.Kind = "Cluster"
	document.Metadata.Name = cluster.GetName()
	document.Metadata.Labels = cluster.GetLabels()
	document.Spec.TimeZone = cluster.GetTimeZone()
	for _, w := range cluster.GetWindows() {
		document.Spec.Windows = append(document.Spec.Windows, window.Format(w))
	}
	document.Spec.Values = map[string]any{}
	for key, value := range cluster.GetValues() {
		document.Spec.Values[key] = plainValue(value)
	}
	document.Spec.Secrets = map[string]keptSecret{}
	for _, key := range cluster.GetSecretKeys() {
		if slices.Contains(cluster.GetOwnedByFile().GetSecrets(), key) {
			document.Spec.Secrets[key] = keptSecret{Keep: true}
		} else {
			unnamed = append(unnamed, key)
		}
	}
	return document, unnamed
}

func plainValue(value *towlinev1.Value) any {
	switch kind := value.GetKind().(type) {
	case *towlinev1.Value_IntValue:
		return kind.IntValue
	case *towlinev1.Value_BoolValue:
		return kind.BoolValue
	case *towlinev1.Value_DoubleValue:
		return kind.DoubleValue
	}
	return value.GetStringValue()
}

// pathsOf names some of a cluster's settings as a plan does.
func pathsOf(keys *towlinev1.OwnedKeys) sets.Set[string] {
	paths := sets.New[string]()
	add := func(prefix string, keys []string) {
		for _, key := range keys {
			paths.Insert(prefix + key)
		}
	}
	add("labels.", keys.GetLabels())
	add("values.", keys.GetValues())
	add("secrets.", keys.GetSecrets())
	if keys.GetTimeZone() {
		paths.Insert("timeZone")
	}
	if keys.GetWindows() {
		paths.Insert("windows")
	}
	return paths
}

func describeOwned(cluster *towlinev1.Cluster) string {
	return strings.Join(sets.List(pathsOf(cluster.GetOwnedByFile())), ", ")
}

// ownedAndTouched returns what a change by hand names of all that a cluster's file owns.
func ownedAndTouched(cluster *towlinev1.Cluster, change *towlinev1.ClusterChange) sets.Set[string] {
	touched := pathsOf(&towlinev1.OwnedKeys{
		Labels:   slices.Concat(slices.Collect(maps.Keys(change.GetSetLabels())), change.GetRemoveLabels()),
		Values:   slices.Concat(slices.Collect(maps.Keys(change.GetSetValues())), change.GetRemoveValues()),
		Secrets:  slices.Concat(slices.Collect(maps.Keys(change.GetSetSecrets())), change.GetRemoveSecrets()),
		TimeZone: change.TimeZone != nil,
		Windows:  change.GetWindows() != nil,
	})
	return touched.Intersection(pathsOf(cluster.GetOwnedByFile()))
}

// warnOfFiles says which part of a change the clusters' files will set back. clusters is as they were before it.
func (a *app) warnOfFiles(clusters []*towlinev1.Cluster, change *towlinev1.ClusterChange) {
	var names []string
	paths := sets.New[string]()
	for _, cluster := range clusters {
		if owned := ownedAndTouched(cluster, change); owned.Len() > 0 {
			names = append(names, cluster.GetName())
			maps.Copy(paths, owned)
		}
	}
	if len(names) > 0 {
		a.warn(fmt.Sprintf("a Cluster file owns %s of %s, and its next apply sets that back; change the file too",
			text.List(sets.List(paths)), text.List(names)))
	}
}

// clustersBefore reads the clusters that a change is about to touch, if it names anything that a file can own.
func (a *app) clustersBefore(ctx context.Context, s selection, change *towlinev1.ClusterChange) []*towlinev1.Cluster {
	if proto.Equal(change, &towlinev1.ClusterChange{Mode: change.GetMode(), IgnoreWindows: change.GetIgnoreWindows()}) {
		return nil
	}
	clusters, _ := a.selected(ctx, s) // They serve only a warning. The change itself says what is wrong.
	return clusters
}
