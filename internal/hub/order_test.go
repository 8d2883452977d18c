package hub

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The linter holds the order of imports by name, so a package that it does not name could import anything.
func TestTheLinterKnowsThePlaceOfEveryPackage(t *testing.T) {
	config, err := os.ReadFile("../../.golangci.yaml")
	if err != nil {
		t.Fatal(err)
	}
	rules := regexp.MustCompile(`order-\w+:\n.*/hub/\{([\w,]+)\}.*\n.*pkg: ([^,]+),`).FindAllStringSubmatch(string(config), -1)
	if len(rules) == 0 {
		t.Fatal("the linter has no rule for the order")
	}
	order := strings.Split(rules[0][1], ",")
	for _, rule := range rules {
		below, name := strings.Split(rule[1], ","), path.Base(rule[2])
		if !slices.Equal(below, order) {
			t.Errorf("%s is refused to %v, and should be to %v", name, below, order)
		}
		order = append(order, name)
	}

	entries, err := os.ReadDir(".")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if entry.IsDir() && entry.Name() != "hubtest" && !slices.Contains(order, entry.Name()) {
			t.Errorf("%s has no place in the order of imports; give it one in .golangci.yaml", entry.Name())
		}
	}
}
