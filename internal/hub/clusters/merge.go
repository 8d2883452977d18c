package clusters

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/window"
	"github.com/towline-io/towline/internal/text/display"
)

// hidden is shown in place of a secret. It also stands in for a new secret that the caller could not decrypt.
const hidden = "(hidden)"

// fileChange is what one Cluster file does to its cluster.
type fileChange struct {
	file *towlinev1.ClusterFile
	// before is nil for a cluster that is created.
	before, after *store.Cluster
	// newSecrets has the values whose digests are in after, and not in before.
	newSecrets  [][]byte
	fields      []*towlinev1.FieldChange
	notCompared []string
}

func (c *fileChange) action() towlinev1.SetAction {
	switch {
	case c.before == nil:
		return towlinev1.SetAction_SET_ACTION_ADD
	case len(c.fields) > 0:
		return towlinev1.SetAction_SET_ACTION_CHANGE
	}
	return towlinev1.SetAction_SET_ACTION_UNCHANGED
}

func (c *fileChange) changesOwnership() bool {
	return c.before == nil || !proto.Equal(c.before.GetOwnedByFile(), c.after.GetOwnedByFile())
}

func (c *fileChange) result() *towlinev1.ClusterResult {
	return &towlinev1.ClusterResult{Name: c.file.GetName(), Action: c.action(), Changes: c.fields, NotCompared: c.notCompared}
}

// within reports whether the cluster is in a scope both before and after.
func (c *fileChange) within(scope plan.Scope) bool {
	if c.before != nil && !scope.Has(c.before.GetLabels()) {
		return false
	}
	return scope.Has(c.after.GetLabels())
}

// merger lays files over clusters. It does no I/O.
type merger struct {
	digest func([]byte) []byte
	// comparesSecrets is only for those who may overwrite them. Anybody else could use a plan to test a guess.
	comparesSecrets bool
}

// merge removes what the file has owned, and sets what it names. stored is nil if there is no such cluster.
func (m merger) merge(stored *store.Cluster, file *towlinev1.ClusterFile) *fileChange {
	before := stored
	if before == nil {
		before = &store.Cluster{Cluster: &towlinev1.Cluster{Name: file.GetName()}}
	}
	after := *before
	after.Cluster = proto.CloneOf(before.Cluster)
	change := &fileChange{file: file, before: stored, after: &after}

	owned := before.GetOwnedByFile()
	after.Labels = patch(before.GetLabels(), file.GetLabels(), owned.GetLabels())
	after.Values = patch(before.GetValues(), keepingTypes(file.GetValues(), before.GetValues()), owned.GetValues())
	after.Secrets = patch(before.Secrets, m.digests(change, before.Secrets), owned.GetSecrets())
	after.SecretKeys = slices.Sorted(maps.Keys(after.Secrets))
	if owned.GetTimeZone() || file.GetTimeZone() != "" {
		after.TimeZone = file.GetTimeZone()
	}
	if owned.GetWindows() || len(file.GetWindows()) > 0 {
		after.Windows = file.GetWindows()
	}
	after.OwnedByFile = keysOf(file)
	change.fields = compareSettings(before, &after)
	return change
}

// keepingTypes returns a file's values, but for a whole number that the API has stored as a double. No file can write one so.
func keepingTypes(wanted, stored map[string]*towlinev1.Value) map[string]*towlinev1.Value {
	values := maps.Clone(wanted)
	for key, value := range wanted {
		whole, isWhole := value.GetKind().(*towlinev1.Value_IntValue)
		double, isDouble := stored[key].GetKind().(*towlinev1.Value_DoubleValue)
		if isWhole && isDouble && float64(whole.IntValue) == double.DoubleValue {
			values[key] = stored[key]
		}
	}
	return values
}

// digests returns those of the secrets that a file names. One that is kept, or not compared, stays as it is stored.
func (m merger) digests(change *fileChange, stored map[string][]byte) map[string][]byte {
	digests := map[string][]byte{}
	for _, key := range secretKeysOf(change.file) {
		value, read := change.file.GetSecrets()[key]
		current, exists := stored[key]
		switch {
		case slices.Contains(change.file.GetKeptSecrets(), key):
			if exists {
				digests[key] = current
			}
		case exists && (!read || !m.comparesSecrets):
			digests[key] = current
			change.notCompared = append(change.notCompared, "secrets."+key)
		default:
			if !read || !m.comparesSecrets {
				value = []byte(hidden)
			}
			digests[key] = m.digest(value)
			if !bytes.Equal(digests[key], current) {
				change.newSecrets = append(change.newSecrets, value)
			}
		}
	}
	return digests
}

// secretKeysOf returns the keys of all the secrets that a file names, in order.
func secretKeysOf(file *towlinev1.ClusterFile) []string {
	keys := slices.Concat(file.GetUnreadSecrets(), file.GetKeptSecrets())
	keys = slices.AppendSeq(keys, maps.Keys(file.GetSecrets()))
	slices.Sort(keys)
	return keys
}

// keysOf returns what a file names, or nil if that is nothing.
func keysOf(file *towlinev1.ClusterFile) *towlinev1.OwnedKeys {
	keys := &towlinev1.OwnedKeys{
		Labels:   slices.Sorted(maps.Keys(file.GetLabels())),
		Values:   slices.Sorted(maps.Keys(file.GetValues())),
		Secrets:  secretKeysOf(file),
		TimeZone: file.GetTimeZone() != "",
		Windows:  len(file.GetWindows()) > 0,
	}
	if proto.Size(keys) == 0 {
		return nil
	}
	return keys
}

// compareSettings lists what differs of all that a file can set, in order of path.
func compareSettings(before, after *store.Cluster) []*towlinev1.FieldChange {
	sameText := func(a, b string) bool { return a == b }
	sameValue := func(a, b *towlinev1.Value) bool { return proto.Equal(a, b) }
	asIs := func(s string) string { return s }
	changes := slices.Concat(
		compareMaps("labels.", before.GetLabels(), after.GetLabels(), sameText, asIs),
		compareMaps("values.", before.GetValues(), after.GetValues(), sameValue, display.Value),
		compareMaps("secrets.", before.Secrets, after.Secrets, bytes.Equal, func([]byte) string { return hidden }),
		compareText("timeZone", before.GetTimeZone(), after.GetTimeZone()),
		compareText("windows", window.FormatAll(before.GetWindows()), window.FormatAll(after.GetWindows())),
	)
	slices.SortFunc(changes, func(a, b *towlinev1.FieldChange) int { return strings.Compare(a.GetPath(), b.GetPath()) })
	return changes
}

func compareText(path, before, after string) []*towlinev1.FieldChange {
	if before == after {
		return nil
	}
	return []*towlinev1.FieldChange{{Path: path, OldValue: unlessEmpty(before), NewValue: unlessEmpty(after)}}
}

func compareMaps[V any](
	prefix string, before, after map[string]V, equal func(a, b V) bool, show func(V) string,
) (changes []*towlinev1.FieldChange) {
	for key, was := range before {
		now, kept := after[key]
		if !kept {
			changes = append(changes, &towlinev1.FieldChange{Path: prefix + key, OldValue: new(show(was))})
		} else if !equal(was, now) {
			changes = append(changes, &towlinev1.FieldChange{Path: prefix + key, OldValue: new(show(was)), NewValue: new(show(now))})
		}
	}
	for key, now := range after {
		if _, had := before[key]; !had {
			changes = append(changes, &towlinev1.FieldChange{Path: prefix + key, NewValue: new(show(now))})
		}
	}
	return changes
}

func unlessEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
