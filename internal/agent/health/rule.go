package health

import (
	"cmp"
	"hash/fnv"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol/healthrule"
)

// RuleFor returns the first of a hold's rules that matches an object, or nil.
func RuleFor(key manifest.Key, hold *agentv1.Hold) *towlinev1.HealthRule {
	for _, rule := range hold.GetHealth() {
		if key.Matches(rule.GetObjects(), hold.GetNamespace()) {
			return rule
		}
	}
	return nil
}

// RuleID is the same for rules that are equal, also from one revision to the next.
type RuleID uint64

// IDOf returns the ID of a rule.
func IDOf(rule *towlinev1.HealthRule) RuleID {
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(rule) // It was read as valid.
	hash := fnv.New64a()
	_, _ = hash.Write(data)
	return RuleID(hash.Sum64())
}

// ByRule returns the health of a live object by a distribution's own rule.
func ByRule(key manifest.Key, live *unstructured.Unstructured, rule *towlinev1.HealthRule) Health {
	o := object(live.Object)
	switch {
	case rule.GetIgnore():
		return Healthy("its health is ignored")
	case o.isBeingDeleted():
		return beingDeleted()
	case isOutdated(o):
		return notObserved()
	}
	h := byChecks(key, o, rule)
	if !h.IsHealthy() {
		h.PodSelector = byKind(key, o).PodSelector
	}
	return h
}

func byChecks(key manifest.Key, o object, rule *towlinev1.HealthRule) Health {
	for _, check := range rule.GetFailed() {
		if meets(o, check) {
			return failed("by its health rule, it has failed: " + describe(key, o, check))
		}
	}
	for _, check := range rule.GetHealthy() {
		if !meets(o, check) {
			wanted := healthrule.Subject(check) + " to be " + healthrule.Wanted(check)
			return progressing("its health rule wants " + wanted + ", and " + describe(key, o, check))
		}
	}
	return Healthy("")
}

func meets(o object, check *towlinev1.HealthCheck) bool {
	value, exists := valueFor(o, check)
	if check.GetExists() {
		return exists
	}
	return slices.Contains(check.GetIn(), value)
}

// valueFor returns the value that a check tests. A list or a map may exist, and has no text.
func valueFor(o object, check *towlinev1.HealthCheck) (value string, exists bool) {
	if check.GetCondition() != "" {
		status := o.condition(check.GetCondition()).status
		return status, status != ""
	}
	steps := healthrule.Steps(check.GetPath())
	return o.text(steps...), o.has(steps...)
}

// describe says what an object has where a check looks. It quotes nothing of a Secret.
func describe(key manifest.Key, o object, check *towlinev1.HealthCheck) string {
	subject := healthrule.Subject(check)
	value, exists := valueFor(o, check)
	switch {
	case !exists:
		return subject + " is not set"
	case key.IsSecret():
		return subject + " has a value that is withheld"
	case check.GetCondition() != "":
		return o.condition(subject).String()
	}
	return subject + " is " + cmp.Or(value, "a list or a map")
}
