package decide

import (
	"fmt"
	"strings"
	"testing"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/manifest"
)

const usesEverything = `
apiVersion: apps/v1
kind: %s
metadata: {name: web, annotations: {towline.io/restart-on-change: "%s"}}
spec:
  template:
    spec:
      imagePullSecrets: [{name: pull}]
      initContainers: [{envFrom: [{secretRef: {name: a}}, {configMapRef: {name: a}}]}]
      containers:
        - env: [{valueFrom: {secretKeyRef: {name: b}}}, {valueFrom: {configMapKeyRef: {name: b}}}, {value: x}]
        - envFrom: [{secretRef: {name: a}}, {secretRef: {name: foreign}}, {secretRef: {name: elsewhere}}]
      volumes:
        - secret: {secretName: c}
        - configMap: {name: c}
        - projected: {sources: [{secret: {name: d}}, {configMap: {name: d}}]}
`

func TestWhichConfigsRestartAWorkload(t *testing.T) {
	configs := []string{"{apiVersion: v1, kind: Secret, metadata: {name: elsewhere, namespace: other}}"}
	for _, name := range strings.Fields("a b c d pull unused") {
		for _, kind := range []string{"Secret", "ConfigMap"} {
			configs = append(configs, fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {name: %s}}", kind, name))
		}
	}
	used := func(kind, annotation string) string {
		revision := revisionOf(t, append(configs, fmt.Sprintf(usesEverything, kind, annotation))...)
		var names []string
		for _, config := range revision.Objects[len(configs)].Configs("default", revision.Wanted(nil), nil) {
			names = append(names, config.Key.Kind[:1]+config.Key.Name)
		}
		return strings.Join(names, " ")
	}
	equal(t, "a StatefulSet's", used("StatefulSet", "true"), "Ca Cb Cc Cd Sa Sb Sc Sd")
	equal(t, "those of one that does not ask", used("Deployment", "false"), "")
	equal(t, "a ReplicaSet's", used("ReplicaSet", "true"), "")
}

func loginAt(version string, written bool) Config {
	return Config{Key: manifest.Key{Kind: "Secret", Name: "login"}, Applied: []byte(version), Written: written}
}

func TestOnlyOtherDataRestartsAWorkload(t *testing.T) {
	first := Live{Object: parse("{data: {a: b}}")}
	for _, c := range []struct {
		name          string
		before, after Live
		want          bool
	}{
		{"a new label", first, Live{Object: parse("{metadata: {labels: {a: b}}, data: {a: b}}")}, false},
		{"a new value", first, Live{Object: parse("{data: {a: c}}")}, true},
		{"new binary data", first, Live{Object: parse("{data: {a: b}, binaryData: {c: d}}")}, true},
		{"it was not there", Live{}, first, true},
		{"it could not be read before", Live{Err: errNetwork}, first, true},
		{"it cannot be read at all", Live{Err: errNetwork}, Live{Err: errNetwork}, true},
	} {
		entry := &statev1.Entry{}
		NoteConfig(entry, loginAt("1", true), c.before, now)
		equal(t, c.name+": the restart at first sight", entry.GetRestart(), "")
		NoteConfig(entry, loginAt("2", true), c.after, now)
		equal(t, c.name, entry.GetRestart() != "", c.want)
	}
}

func TestAConfigIsReadOnlyAfterAWrite(t *testing.T) {
	entry := &statev1.Entry{}
	equal(t, "at first", loginAt("", false).NeedsRead(entry), true)
	NoteConfig(entry, loginAt("1", true), Live{}, now)
	equal(t, "while it stays, or after a rollback from before its write", loginAt("1", true).NeedsRead(entry), false)
	equal(t, "before another version is written", loginAt("", false).NeedsRead(entry), false)
	equal(t, "after that", loginAt("2", true).NeedsRead(entry), true)
}

func TestANewTemplateSparesARestart(t *testing.T) {
	entry := &statev1.Entry{Restart: "now"}
	NoteConfig(entry, loginAt("1", true), Live{}, now)
	NoteNewTemplate(entry, []Config{loginAt("", false)})
	equal(t, "before the Secret is written", []any{entry.GetRestart(), len(entry.GetConfigs())}, []any{"", 1})
	NoteNewTemplate(entry, []Config{loginAt("2", true)})
	equal(t, "the configs on record afterwards", len(entry.GetConfigs()), 0)
}

func TestAReadThatFailedIsMadeUpForAndRestartsNothing(t *testing.T) {
	entry := &statev1.Entry{}
	live := Live{Object: parse("{data: {a: b}}")}
	NoteConfig(entry, loginAt("1", true), Live{Err: errNetwork}, now)
	equal(t, "whether it is read again", loginAt("1", true).IsUnread(entry), true)
	NoteConfig(entry, loginAt("1", true), live, now)
	equal(t, "whether it is read a third time", loginAt("1", true).IsUnread(entry), false)
	NoteConfig(entry, loginAt("2", true), live, now)
	equal(t, "the restart after a new label", entry.GetRestart(), "")
}
