// Package healthrule has what the command, the hub and the agent must agree on about the rules in spec.health.
package healthrule

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// Rules go to every cluster with each revision, so they are kept small.
const (
	maxRules     = 100
	maxRuleBytes = 1 << 10
)

// FieldError is what is wrong with one field. The proto and the distribution file spell its name alike.
type FieldError struct{ Field, Problem string }

func (e *FieldError) Error() string { return e.Field + ": " + e.Problem }

// Check returns the first thing that is wrong with some rules, or nil.
func Check(rules []*towlinev1.HealthRule) *FieldError {
	if len(rules) > maxRules {
		const format = "%d rules are over the limit of %d; leave out name to cover a whole kind"
		return &FieldError{"spec.health", fmt.Sprintf(format, len(rules), maxRules)}
	}
	for i, rule := range rules {
		if wrong := checkRule(fmt.Sprintf("spec.health[%d]", i), rule); wrong != nil {
			return wrong
		}
	}
	return nil
}

func checkRule(field string, rule *towlinev1.HealthRule) *FieldError {
	hasChecks := len(rule.GetHealthy())+len(rule.GetFailed()) > 0
	switch {
	case proto.Size(rule) > maxRuleBytes:
		return &FieldError{field, "it is over the limit of 1 KiB"}
	case rule.GetIgnore() && hasChecks:
		return &FieldError{field + ".ignore", "it cannot go with healthy or failed; give one or the other"}
	case !rule.GetIgnore() && !hasChecks:
		return &FieldError{field, "it says nothing; give it healthy, failed, or ignore: true"}
	}
	if wrong := checkEach(field+".healthy", rule.GetHealthy()); wrong != nil {
		return wrong
	}
	return checkEach(field+".failed", rule.GetFailed())
}

func checkEach(field string, checks []*towlinev1.HealthCheck) *FieldError {
	for i, check := range checks {
		if wrong := checkOne(fmt.Sprintf("%s[%d]", field, i), check); wrong != nil {
			return wrong
		}
	}
	return nil
}

func checkOne(field string, check *towlinev1.HealthCheck) *FieldError {
	path := check.GetPath()
	switch {
	case (check.GetCondition() == "") == (path == ""):
		return &FieldError{field, "it must have exactly one of condition and path"}
	case path != "" && (path[0] != '/' || slices.Contains(Steps(path), "")):
		const format = `%.100q is not a JSON pointer; write it as in "/status/phase", with ~1 for a slash in a key`
		return &FieldError{field + ".path", fmt.Sprintf(format, path)}
	case slices.Contains(Steps(path), "*"):
		return &FieldError{field + ".path", "it must lead to one value, so give a key or an index in place of *"}
	case check.GetExists() && len(check.GetIn()) > 0:
		return &FieldError{field + ".exists", "it cannot go with in; give one or the other"}
	case !check.GetExists() && len(check.GetIn()) == 0:
		return &FieldError{field + ".in", `list the values that meet the check, as in ["True"], or give exists: true`}
	}
	return nil
}

var unescape = strings.NewReplacer("~1", "/", "~0", "~")

// Steps returns the keys and indexes of a check's path.
func Steps(path string) []string {
	steps := strings.Split(path, "/")[1:]
	for i, step := range steps {
		steps[i] = unescape.Replace(step)
	}
	return steps
}

// Subject names the value that a check tests, as in "Ready" or "/status/phase".
func Subject(check *towlinev1.HealthCheck) string {
	return cmp.Or(check.GetCondition(), check.GetPath())
}

// Wanted says what meets a check, as in "Error or Invalid".
func Wanted(check *towlinev1.HealthCheck) string {
	if check.GetExists() {
		return "set"
	}
	return strings.Join(check.GetIn(), " or ")
}
