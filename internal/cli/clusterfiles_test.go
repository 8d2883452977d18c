package cli

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/pkg/source"
)

func TestClustersAsManifestsAreReadBackTheSame(t *testing.T) {
	values := map[string]*towlinev1.Value{
		"no":   manifest.Typed("false"),
		"y":    manifest.Typed("9223372036854775807"),
		"null": manifest.Typed("-0.1"),
		"tiny": {Kind: &towlinev1.Value_DoubleValue{DoubleValue: 1e-7}},
		"huge": {Kind: &towlinev1.Value_DoubleValue{DoubleValue: math.MaxFloat64}},
	}
	for i, s := range []string{
		"0017", "17", "1.10", "1e3", "0x1F", "1_000", "12:30", "no", "on", "true", "null", "~", "", " a ", "2026-01-02", "<<", "=", "*a", "#a",
		"a\n---\nb\n\n", "a\r\nb", "\ta", "\x1b[2J", "\u0085\u2028\ufeff", "blåbær 🫐", "${cluster.name}", "ENC[AES256_GCM,data:x]",
	} {
		values[fmt.Sprint("text", i)] = manifest.Text(s)
	}
	labels := map[string]string{"0017": "0017", "country": "no", "on": "", "towline.io/region": "1e3"}
	windows := []*towlinev1.Window{
		{From: "12:30", To: "24:00"},
		{Days: []towlinev1.Weekday{towlinev1.Weekday_WEEKDAY_MONDAY, towlinev1.Weekday_WEEKDAY_SUNDAY}, From: "23:00", To: "05:00"},
	}
	clusters := []*towlinev1.Cluster{
		{Name: "0017"},
		{
			Name: "no", Labels: labels, Values: values, TimeZone: "Europe/Oslo", Mode: towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED,
			SecretKeys: []string{"by-hand", "db"}, OwnedByFile: &towlinev1.OwnedKeys{Secrets: []string{"db", "removed-by-hand"}},
			Windows: windows,
		},
	}
	want := []*towlinev1.ClusterFile{
		{Name: "0017"},
		{Name: "no", Labels: labels, Values: values, TimeZone: "Europe/Oslo", Windows: windows, KeptSecrets: []string{"db"}},
	}

	var out bytes.Buffer
	if err := writeClusterFiles(&out, clusters); err != nil {
		t.Fatal(err)
	}
	written := out.String()
	set, err := source.ReadSet(t.Context(), &out, []string{source.Stdin}, source.Options{})
	if err != nil {
		t.Fatal(err, written)
	}
	for _, file := range set.Clusters {
		file.File = ""
	}
	if !slices.EqualFunc(set.Clusters, want, func(a, b *towlinev1.ClusterFile) bool { return proto.Equal(a, b) }) {
		t.Errorf("%s\nis read as %v\nwant %v", written, set.Clusters, want)
	}
}

func TestWhatAFileWillSetBack(t *testing.T) {
	cluster := &towlinev1.Cluster{OwnedByFile: &towlinev1.OwnedKeys{Labels: []string{"env", "size"}, Secrets: []string{"db"}}}
	change := &towlinev1.ClusterChange{
		SetLabels: map[string]string{"env": "prod", "db": "1"}, RemoveSecrets: []string{"db", "other"}, TimeZone: new("UTC"),
	}
	if got := sets.List(ownedAndTouched(cluster, change)); !slices.Equal(got, []string{"labels.env", "secrets.db"}) {
		t.Error(got)
	}
}
