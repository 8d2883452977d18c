package clusters

import (
	"strconv"
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

func TestNodesAreBoundedInNumberAndSize(t *testing.T) {
	one := map[string]*towlinev1.Node{"new": {Name: "new"}}
	for name, c := range map[string]struct {
		count, size int
		gone        []string
		refused     bool
	}{
		"one too many":        {maxNodes, 1, nil, true},
		"one in for one gone": {maxNodes, 1, []string{"0"}, false},
		"too many bytes":      {maxNodesBytes / maxNodeBytes, maxNodeBytes, nil, true},
	} {
		sizes := map[string]int{}
		for i := range c.count {
			sizes[strconv.Itoa(i)] = c.size
		}
		if err := checkNodes(sizes, c.gone, one); (err != nil) != c.refused {
			t.Errorf("%s: %v", name, err)
		}
	}
}
