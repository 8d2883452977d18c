package manifest

import (
	"fmt"
	"slices"
	"strings"
)

// ParsePointer returns the steps of a JSON pointer to a field that a distribution may ignore.
func ParsePointer(pointer string) ([]string, error) {
	if !strings.HasPrefix(pointer, "/") || strings.HasSuffix(pointer, "/") || strings.Contains(pointer, "//") {
		return nil, fmt.Errorf(`%.100q is not a JSON pointer; write it as in "/spec/replicas", with ~1 for a slash in a key`, pointer)
	}
	steps := strings.Split(pointer[1:], "/")
	for i, step := range steps {
		steps[i] = strings.NewReplacer("~1", "/", "~0", "~").Replace(step)
	}
	labelling := steps[0] == "metadata" && len(steps) > 1 && (steps[1] == "labels" || steps[1] == "annotations")
	if slices.Contains([]string{"*", "apiVersion", "kind", "metadata"}, steps[0]) && !labelling {
		return nil, fmt.Errorf("%.100q takes in what identifies an object; of its metadata, only labels and annotations can be ignored", pointer)
	}
	return steps, nil
}
