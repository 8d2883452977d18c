package revision

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// oneBlob has the same object under every digest, and stores nothing.
type oneBlob string

func (b oneBlob) Get([]byte) ([]byte, error) { return []byte(b), nil }

func (oneBlob) Put([]byte) ([]byte, error) { return []byte("digest"), nil }

func TestASmallPatchCannotGrowManyObjectsWithoutBound(t *testing.T) {
	change, target, err := ReadPatch("{data: {big: "+strings.Repeat("x", 200<<10)+"}}", &towlinev1.ObjectSelector{Kind: "ConfigMap"})
	if err != nil {
		t.Fatal(err)
	}
	recipe := &storev1.Recipe{Base: &storev1.ObjectSet{}, Overrides: []*storev1.Override{{Target: target, Patch: change}}}
	for range 200 {
		recipe.Base.Items = append(recipe.Base.Items, &storev1.Item{Kind: "ConfigMap", Name: "a"})
	}
	_, err = ApplyOverrides(recipe, nil, 1, oneBlob(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"}}`))
	if !errors.As(err, &InvalidError{}) || !strings.Contains(fmt.Sprint(err), "over 32 MiB") {
		t.Errorf("got %v, want the overrides refused for their size", err)
	}
}
