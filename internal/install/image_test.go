package install

import (
	"strings"
	"testing"
)

func TestATagKeepsEachClustersRepository(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for _, c := range []struct {
		spec            ImageSpec
		installed, want string
	}{
		{ImageSpec{Tag: "v2"}, "mirror.shop:5000/team/agent:v1", "mirror.shop:5000/team/agent:v2"},
		{ImageSpec{Tag: "v2"}, "mirror.shop:5000/agent", "mirror.shop:5000/agent:v2"},
		{ImageSpec{Tag: "v2"}, "agent:v1" + digest, "agent:v2"},
		{ImageSpec{Tag: "v2" + digest}, "agent:v1", "agent:v2" + digest},
		{ImageSpec{Tag: digest}, "agent:v1", "agent" + digest},
		{ImageSpec{Image: "other/agent:v2"}, "agent:v1", "other/agent:v2"},
		{ImageSpec{}, "agent:v1", "agent:v1"},
	} {
		if got, err := c.spec.Resolve(ImagePast{Installed: c.installed, Running: c.installed}), c.spec.Check(); got != c.want || err != nil {
			t.Errorf("%v makes %s of %s, want %s: %v", c.spec, got, c.installed, c.want, err)
		}
	}
	for _, spec := range []ImageSpec{{Tag: "a/b:v1"}, {Tag: "-v1"}, {Image: "a b"}, {Image: "a", Tag: "b"}} {
		if spec.Check() == nil {
			t.Errorf("%v is accepted", spec)
		}
	}
}

func TestATagAfterAMoveToAnotherRepository(t *testing.T) {
	past := ImagePast{Installed: "agent:v1", Tagged: "old/agent:v2", Running: "new/agent:v2"}
	for tag, want := range map[string]string{"": "agent:v1", "v2": "old/agent:v2", "v3": "new/agent:v3"} {
		if got := (ImageSpec{Tag: tag}).Resolve(past); got != want {
			t.Errorf("the tag %q is %s, want %s", tag, got, want)
		}
	}
}
