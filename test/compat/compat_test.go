package main

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func wantLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the lines differ (-want +got):\n%s", diff)
	}
}

func TestOnlyWhatHasGoneIsABreak(t *testing.T) {
	wantLines(t, gone("kept\nremoved\n", []string{"added", "kept", "removed too"}), "removed")
}

func TestHelpGivesCommandsAliasesFlagsAndShorthands(t *testing.T) {
	lines, subcommands := parseHelp("towline get", `List things, as with
      --prose that is no flag

Aliases:
  get, list

Available Commands:
  clusters    List clusters

Flags:
  -h, --help            help for get
  -o, --output string   the format, unless --watch is given
      --watch           go on

Global Flags:
      --config string   the configuration file
`)
	wantLines(t, subcommands, "towline get clusters")
	wantLines(t, slices.Compact(lines), "towline get", "towline list",
		"towline get --output", "towline get --output as -o", "towline get --watch", "towline get --config")
}

func TestMetricsGiveTheirTypesAndStableLabels(t *testing.T) {
	wantLines(t, parseMetrics("hub", `# TYPE go_info gauge
go_info{version="go1.26"} 1
# HELP towline_links Links.
# TYPE towline_links gauge
towline_links 3
# TYPE towline_requests_total counter
towline_requests_total{code="200",state="ready"} 1
`), "hub towline_links (gauge)", "hub towline_requests_total (counter)", "hub towline_requests_total{code,state=ready}")
}

func TestAChartValueNeedsItsSchemaAndItsDefault(t *testing.T) {
	accepted := schema{Properties: map[string]schema{
		"service":   {Properties: map[string]schema{"type": {Enum: []any{"NodePort"}}}},
		"noDefault": {},
	}}
	defaults := map[string]any{"service": map[string]any{"type": "NodePort"}, "notAccepted": 1}
	wantLines(t, valuesOf("hub ", accepted, defaults), "hub service", "hub service.type", "hub service.type=NodePort")
}
