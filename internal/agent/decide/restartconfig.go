package decide

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/manifest"
)

// This file is about towline.io/restart-on-change. A workload's entry has a digest of each Secret and ConfigMap that it uses.
// The digest is of the live data, so placeholders, generated fields and ignored fields need no rule here.
// It stays in the agent's own Secrets.

// Config is a Secret or a ConfigMap of the revision, whose change restarts a workload.
type Config struct {
	Key manifest.Key
	// Applied is what its entry has as applied, and Written says that this is the revision's version.
	Applied []byte
	Written bool
}

// configsUsedBy returns the Secrets and ConfigMaps in a workload's variables and volumes. The keys have no namespace.
func configsUsedBy(workload map[string]any) []manifest.Key {
	var keys []manifest.Key
	add := func(kind string, from map[string]any, path ...string) {
		if name := textAt(from, path...); name != "" {
			keys = append(keys, manifest.Key{Kind: kind, Name: name})
		}
	}
	for _, pod := range manifest.PodSpecs(workload) {
		for _, container := range slices.Concat(mapsAt(pod.Spec, "initContainers"), mapsAt(pod.Spec, "containers")) {
			for _, variable := range mapsAt(container, "env") {
				add("Secret", variable, "valueFrom", "secretKeyRef", "name")
				add("ConfigMap", variable, "valueFrom", "configMapKeyRef", "name")
			}
			for _, source := range mapsAt(container, "envFrom") {
				add("Secret", source, "secretRef", "name")
				add("ConfigMap", source, "configMapRef", "name")
			}
		}
		for _, volume := range mapsAt(pod.Spec, "volumes") {
			add("Secret", volume, "secret", "secretName")
			add("ConfigMap", volume, "configMap", "name")
			for _, source := range mapsAt(volume, "projected", "sources") {
				add("Secret", source, "secret", "name")
				add("ConfigMap", source, "configMap", "name")
			}
		}
	}
	slices.SortFunc(keys, manifest.Key.Compare)
	return slices.Compact(keys)
}

// Configs returns those of a revision's objects whose change restarts this one, where it is in a namespace.
func (o *Object) Configs(namespace string, wanted map[manifest.Key]*Object, entries map[manifest.Key]*statev1.Entry) []Config {
	var configs []Config
	for _, key := range o.restartsFor {
		key.Namespace = namespace
		object := wanted[key]
		if object == nil || object.Shared {
			continue
		}
		applied := entries[key].GetApplied()
		configs = append(configs, Config{Key: key, Applied: applied, Written: bytes.Equal(applied, object.Version)})
	}
	return configs
}

func allWritten(configs []Config) bool {
	return !slices.ContainsFunc(configs, func(c Config) bool { return !c.Written })
}

func (c Config) is(used *statev1.UsedConfig) bool {
	return used.GetKind() == c.Key.Kind && used.GetName() == c.Key.Name
}

// recordIn returns what a workload's entry has of the config, or nil.
func (c Config) recordIn(entry *statev1.Entry) *statev1.UsedConfig {
	if at := slices.IndexFunc(entry.GetConfigs(), c.is); at >= 0 {
		return entry.GetConfigs()[at]
	}
	return nil
}

// NeedsRead reports whether a workload's entry lacks the config, or has it from before its last write.
func (c Config) NeedsRead(entry *statev1.Entry) bool {
	used := c.recordIn(entry)
	return used == nil || c.Written && !bytes.Equal(used.GetApplied(), c.Applied)
}

// IsUnread reports whether the read of this very version of the config has failed, so that it is worth another try.
func (c Config) IsUnread(entry *statev1.Entry) bool {
	used := c.recordIn(entry)
	return used != nil && len(used.GetDigest()) == 0 && bytes.Equal(used.GetApplied(), c.Applied)
}

// NoteConfig records in a workload's entry how a config has been read. If its data has changed, a restart falls due.
// So it does if another version has been written and the agent cannot tell.
func NoteConfig(entry *statev1.Entry, config Config, live Live, now time.Time) {
	var digest []byte
	if live.Err == nil {
		digest = digestOfData(live.Object)
	}
	used := config.recordIn(entry)
	if used == nil {
		used = &statev1.UsedConfig{Kind: config.Key.Kind, Name: config.Key.Name}
		entry.Configs = append(entry.Configs, used)
	} else if config.NeedsRead(entry) && (digest == nil || !bytes.Equal(digest, used.GetDigest())) {
		entry.Restart = restartAt(now)
		entry.UnmadeRestart = 0 // No rollback of a restart calls this one off.
	}
	used.Applied = config.Applied
	used.Digest = digest
}

// DropUnusedConfigs takes what is not among configs out of a workload's entry, and reports whether there was any.
func DropUnusedConfigs(entry *statev1.Entry, configs []Config) bool {
	before := len(entry.GetConfigs())
	entry.Configs = slices.DeleteFunc(entry.GetConfigs(), func(used *statev1.UsedConfig) bool {
		return !slices.ContainsFunc(configs, func(c Config) bool { return c.is(used) })
	})
	return len(entry.GetConfigs()) != before
}

// NoteNewTemplate records in a workload's entry that a write replaces its pods, which need no restart on top of that.
// The new pods get the configs that have been written, so those are read afresh.
func NoteNewTemplate(entry *statev1.Entry, configs []Config) {
	NoteRestarted(entry)
	unwritten := slices.DeleteFunc(slices.Clone(configs), func(c Config) bool { return c.Written })
	DropUnusedConfigs(entry, unwritten)
}

// HasOtherData reports whether two forms of a Secret or a ConfigMap differ in what pods get. Either may be nil.
func HasOtherData(before, after *unstructured.Unstructured) bool {
	return !bytes.Equal(digestOfData(before), digestOfData(after))
}

func digestOfData(config *unstructured.Unstructured) []byte {
	var values [2]any
	if config != nil {
		values = [2]any{config.Object["data"], config.Object["binaryData"]}
	}
	data, _ := json.Marshal(values) // It came from JSON.
	return shortDigest(data)
}
