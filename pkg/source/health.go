package source

import towlinev1 "github.com/towline-io/towline/gen/towline/v1"

type fileHealthRule struct {
	objectSelector
	Healthy []fileHealthCheck `json:"healthy"`
	Failed  []fileHealthCheck `json:"failed"`
	Ignore  bool              `json:"ignore"`
}

type fileHealthCheck struct {
	Condition string   `json:"condition" want:"text such as Ready"`
	Path      string   `json:"path" want:"text such as /status/phase"`
	In        []string `json:"in" want:"a list such as [\"True\"]"`
	Exists    bool     `json:"exists"`
}

func healthRules(written []fileHealthRule) []*towlinev1.HealthRule {
	var rules []*towlinev1.HealthRule
	for _, rule := range written {
		rules = append(rules, &towlinev1.HealthRule{
			Objects: rule.proto(),
			Healthy: healthChecks(rule.Healthy),
			Failed:  healthChecks(rule.Failed),
			Ignore:  rule.Ignore,
		})
	}
	return rules
}

func healthChecks(written []fileHealthCheck) []*towlinev1.HealthCheck {
	var checks []*towlinev1.HealthCheck
	for _, check := range written {
		checks = append(checks, &towlinev1.HealthCheck{Condition: check.Condition, Path: check.Path, In: check.In, Exists: check.Exists})
	}
	return checks
}
