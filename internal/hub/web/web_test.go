package web

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text/display"
)

func TestARedirectStaysOnTheSite(t *testing.T) {
	for next, want := range map[string]string{
		"/fleet/a?q=b%26c": "/fleet/a?q=b%26c", "": "/", "fleet": "/", "//example.com": "/", "///example.com": "/", "https://example.com/": "/",
		"javascript:alert(1)": "/", `/\example.com`: "/%5Cexample.com", "/\t/example.com": "/", "/%2fexample.com": "/",
	} {
		if got := localPath(next); got != want {
			t.Errorf("%q leads to %q, want %q", next, got, want)
		}
	}
}

func TestVersionsSortByNumber(t *testing.T) {
	want := []string{"", "dev", "v1.9.12", "v1.10.0", "v1.10.0+k3s1", "v1.34.3-eks-1"}
	got := slices.Clone(want)
	slices.Reverse(got)
	if slices.SortFunc(got, compareVersions); !slices.Equal(got, want) {
		t.Errorf("the order is %q", got)
	}
}

func TestOneFailureInTenThousandShowsInABar(t *testing.T) {
	bar := segments(display.Counts{{N: 1, Word: "failed"}, {N: 9999, Word: "healthy"}})
	if got := fmt.Sprint(bar); got != "[{{failed bad} 1 0.00% 1.51%} {{healthy good} 9999 1.51% 98.49%}]" {
		t.Error(got)
	}
}

// The hub stores no such name, but the page must not rely on that.
func TestANodeNameStaysText(t *testing.T) {
	p := page{layout: "cluster", parts: []string{"nodes"}, data: clusterView{
		Cluster: &towlinev1.Cluster{Status: &towlinev1.ClusterStatus{}}, Nodes: []*towlinev1.Node{{Name: "<img src=x>"}},
	}}
	parts, err := p.render()
	if err != nil || !strings.Contains(string(parts[0].HTML), ">&lt;img src=x&gt;<") {
		t.Error(parts, err)
	}
}
