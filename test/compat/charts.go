package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"
)

// schema is the part of a chart's values.schema.json that names values.
type schema struct {
	Properties map[string]schema `json:"properties"`
	Enum       []any             `json:"enum"`
}

// findChartValues returns a line for each value of each chart, and for each choice of a value that has a fixed few.
func findChartValues(_ context.Context, c checkout) (lines []string, err error) {
	charts := filepath.Join(c.root, "deploy", "charts")
	entries, err := os.ReadDir(charts)
	if err != nil {
		return nil, err
	}
	for _, chart := range entries {
		if !chart.IsDir() {
			continue
		}
		var accepted schema
		if err := readYAML(filepath.Join(charts, chart.Name(), "values.schema.json"), &accepted); err != nil {
			return nil, err
		}
		var defaults map[string]any
		if err := readYAML(filepath.Join(charts, chart.Name(), "values.yaml"), &defaults); err != nil {
			return nil, err
		}
		lines = append(lines, valuesOf(chart.Name()+" ", accepted, defaults)...)
	}
	return lines, nil
}

// valuesOf returns the values that a schema accepts and that have a default, so that to drop either is noticed.
func valuesOf(prefix string, accepted schema, defaults map[string]any) (lines []string) {
	for name, property := range accepted.Properties {
		value, hasDefault := defaults[name]
		if !hasDefault {
			continue
		}
		lines = append(lines, prefix+name)
		for _, choice := range property.Enum {
			lines = append(lines, fmt.Sprintf("%s%s=%v", prefix, name, choice))
		}
		nested, _ := value.(map[string]any)
		lines = append(lines, valuesOf(prefix+name+".", property, nested)...)
	}
	return lines
}

func readYAML(path string, into any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := yaml.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
