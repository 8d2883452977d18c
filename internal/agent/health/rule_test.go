package health

import (
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"sigs.k8s.io/yaml"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/manifest"
)

func holdWith(t *testing.T, rules string) *agentv1.Hold {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte("health: [" + rules + "]"))
	if err != nil {
		t.Fatal(err)
	}
	hold := &agentv1.Hold{}
	if err := protojson.Unmarshal(data, hold); err != nil {
		t.Fatal(err)
	}
	return hold
}

func TestByRule(t *testing.T) {
	const (
		ready  = "healthy: [{condition: Ready, in: ['True']}]"
		phases = "failed: [{path: /status/phase, in: [Error, Invalid]}]"
		wants  = "Progressing NotReady: its health rule wants "
	)
	for _, c := range []struct{ kind, rule, live, want string }{
		{"Widget", "ignore: true", withCondition("Stalled", "True", ""), "Healthy: its health is ignored"},
		{"Widget", ready, withCondition("Ready", "True", ""), "Healthy"},
		{"Widget", ready, withCondition("Ready", "False", "Busy"), wants + "Ready to be True, and Ready is False: Busy"},
		{"Widget", ready, "status: {}", wants + "Ready to be True, and Ready is not set"},
		{"Widget", ready, "metadata: {generation: 2}, status: {observedGeneration: 1, conditions: [{type: Ready, status: 'True'}]}", unseen},
		{"Widget", ready, "metadata: {deletionTimestamp: '2026-03-02T11:00:00Z'}", "Progressing NotReady: it is being deleted"},
		{"Widget", phases, "status: {phase: Up}", "Healthy"},
		{
			"Widget", ready + ", " + phases, "status: {phase: Invalid}",
			"Failed Unhealthy: by its health rule, it has failed: /status/phase is Invalid",
		},
		{"Widget", "healthy: [{path: /a/1/b~1c, in: ['3']}, {path: /d, in: ['true']}]", "a: [0, {b/c: 3}], d: true", "Healthy"},
		{"Widget", "healthy: [{path: /a/7, exists: true}]", "a: [0]", wants + "/a/7 to be set, and /a/7 is not set"},
		{"Widget", "healthy: [{path: /a, exists: true}]", "a: [0]", "Healthy"},
		{"Widget", "healthy: [{path: /a, in: [b]}]", "a: [0]", wants + "/a to be b, and /a is a list or a map"},
		{
			"Secret", "healthy: [{path: /data/a, in: [b]}]", "data: {a: hunter2}",
			wants + "/data/a to be b, and /data/a has a value that is withheld",
		},
	} {
		key := manifest.Key{Kind: c.kind}
		rule := RuleFor(key, holdWith(t, "{"+c.rule+"}"))
		if got := inWords(ByRule(key, parse(t, "{"+c.live+"}"), rule)); got != c.want {
			t.Errorf("%s with %s\n  is   %s\n  want %s", c.rule, c.live, got, c.want)
		}
	}
}

func TestTheFirstRuleThatMatchesDecides(t *testing.T) {
	const rules = "{objects: {kind: Service, name: a}, ignore: true}, {objects: {kind: Service}, failed: [{path: /a, exists: true}]}"
	idFor := func(name string) RuleID {
		return IDOf(RuleFor(manifest.Key{Kind: "Service", Name: name}, holdWith(t, rules)))
	}
	written := holdWith(t, rules).GetHealth()
	if idFor("a") != IDOf(written[0]) || idFor("b") != IDOf(written[1]) || idFor("a") == idFor("b") {
		t.Error("the Services have the wrong rules")
	}
	if rule := RuleFor(manifest.Key{Kind: "Pod"}, holdWith(t, rules)); rule != nil {
		t.Errorf("a Pod has the rule %v", rule)
	}
}
