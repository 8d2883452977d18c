package cli

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/fields"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

var errPartial = errors.New("the answer is partial")

func (a *app) queryCommand() *cobra.Command {
	var (
		q       = &towlinev1.ResourceQuery{}
		req     = &towlinev1.QueryRequest{Query: q}
		out     = &queryPrinter{app: a, table: table{out: a.stdout}}
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "query RESOURCE [NAME]",
		Short: "List a Kubernetes resource across the fleet",
		Long: `List a Kubernetes resource across the fleet, as you, with rows as they arrive.

Agents do the filtering, so only the answer crosses their links. Clusters that do not answer
are named at the end. The exit code is then 3, or 1 if none has answered.

--where takes a JSONPath and a test: =VALUE, !=VALUE, ~REGEXP or !~REGEXP. For = and ~, one value at the path
must match. For the other two, none may. A path alone asks that there is a value.`,
		Example: `  towline query pods -A --image nginx:1.25
  towline query deploy web -n shop --cluster-selector env=prod -o wide
  towline query pods -A --field-selector status.phase!=Running
  towline query nodes --where '.status.nodeInfo.kubeletVersion!~^v1\.34\.'
  towline query deploy -n shop -o jsonpath='{.metadata.name} {..image}'`,
		Args: arguments(1, 2),
		RunE: a.withHub(func(ctx context.Context, cmd *cobra.Command, args []string) error {
			resource, name, _ := strings.Cut(strings.Join(args, "/"), "/")
			switch {
			case cmd.Flags().Changed("cluster-selector") && strings.TrimSpace(req.GetClusterSelector()) == "":
				return usage(cmd, "the cluster selector is blank; leave it out to ask every cluster")
			case timeout <= 0 || req.GetConcurrency() <= 0:
				return usage(cmd, "--timeout and --concurrency must be more than zero")
			case name != "":
				byName := fields.OneTermEqualSelector("metadata.name", name).String()
				q.FieldSelector = strings.TrimSuffix(byName+","+q.GetFieldSelector(), ",")
			}
			q.Resource = resource
			req.Timeout = durationpb.New(timeout)
			return out.print(req, a.hub.Query(ctx, req))
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&q.Namespace, "namespace", "n", "", `the namespace (default "default")`)
	flags.BoolVarP(&q.AllNamespaces, "all-namespaces", "A", false, "look in every namespace")
	flags.StringVarP(&q.LabelSelector, "selector", "l", "", "only the objects whose labels match")
	flags.StringVar(&q.FieldSelector, "field-selector", "", "only the objects whose fields match, as far as Kubernetes can select by them")
	flags.Func("where", "only the objects that match a `test`, as in .spec.replicas=0; can be repeated", func(test string) error {
		filter, err := parseWhere(test)
		q.Filters = append(q.Filters, filter)
		return err
	})
	flags.Func("image", "only the pods or workloads with this `image`; its registry and its tag can be left out", func(image string) error {
		filter, err := imageFilter(image)
		q.Filters = append(q.Filters, filter)
		return err
	})
	flags.FuncP("output", "o", "the `form` of the output: wide, name, json, yaml or jsonpath=TEMPLATE", func(form string) error {
		return out.setForm(q, form)
	})
	flags.StringVar(&req.ClusterSelector, "cluster-selector", "", "only the clusters whose labels match, as in env=prod")
	flags.StringSliceVar(&req.ClusterNames, "cluster", nil, "only this cluster; can be repeated")
	flags.DurationVar(&timeout, "timeout", 15*time.Second, "how long each cluster has to answer")
	flags.Int32Var(&req.Concurrency, "concurrency", 64, "how many clusters are asked at a time")
	return cmd
}

// parseWhere splits a test at the first operator that is outside the path's brackets.
func parseWhere(test string) (*towlinev1.QueryFilter, error) {
	depth := 0
	at := strings.IndexFunc(test, func(r rune) bool {
		if strings.ContainsRune("{[", r) {
			depth++
		} else if strings.ContainsRune("}]", r) {
			depth--
		}
		return depth == 0 && strings.ContainsRune("=!~<>", r)
	})
	if at < 0 {
		at = len(test)
	}
	filter := &towlinev1.QueryFilter{Path: braced(strings.TrimSpace(test[:at]))}
	var rest string
	rest, filter.Negate = strings.CutPrefix(test[at:], "!")
	switch {
	case filter.GetPath() == "{.}" || strings.HasPrefix(rest, "=~"):
	case strings.HasPrefix(rest, "="):
		filter.Test = &towlinev1.QueryFilter_Equals{Equals: unquoted(strings.TrimPrefix(rest[1:], "="))}
		return filter, nil
	case strings.HasPrefix(rest, "~"):
		filter.Test = &towlinev1.QueryFilter_Matches{Matches: unquoted(rest[1:])}
		return filter, nil
	case at == len(test):
		return filter, nil
	}
	return nil, errors.New("write it as PATH=VALUE, PATH!=VALUE, PATH~REGEXP, PATH!~REGEXP or PATH, with a path such as .spec.replicas")
}

func unquoted(value string) string {
	value = strings.TrimSpace(value)
	if last := len(value) - 1; last > 0 && value[0] == value[last] && strings.ContainsAny(value[:1], `"'`) {
		return value[1:last]
	}
	return value
}

// braced takes a path as kubectl's custom columns do: with or without its braces and its first dot.
func braced(path string) string {
	if strings.Contains(path, "{") {
		return path
	}
	return "{." + strings.TrimPrefix(strings.TrimPrefix(path, "$"), ".") + "}"
}

// imageFilter takes in containers, init containers and ephemeral ones, in pods and in templates of pods.
func imageFilter(image string) (*towlinev1.QueryFilter, error) {
	image = strings.TrimSpace(image)
	if image == "" {
		return nil, errors.New("name an image, as in nginx or nginx:1.25")
	}
	return &towlinev1.QueryFilter{
		Path: "{..spec['containers','initContainers','ephemeralContainers'][*].image}",
		Test: &towlinev1.QueryFilter_Matches{Matches: imagePattern(image)},
	}, nil
}

// imagePattern matches the ways to write an image. A registry, a tag or a digest that is left out can be any.
func imagePattern(image string) string {
	if strings.HasPrefix(image, "sha256:") {
		return "@" + regexp.QuoteMeta(image) + "$"
	}
	name, digest, _ := strings.Cut(image, "@")
	tag := ""
	if at := strings.LastIndex(name, ":"); at > strings.LastIndex(name, "/") {
		name, tag = name[:at], name[at+1:]
	}
	pattern := "(^|/)" + regexp.QuoteMeta(name)
	if registry, rest, ok := strings.Cut(name, "/"); registry == "docker.io" {
		pattern = `^(docker\.io/)?(library/)?` + regexp.QuoteMeta(strings.TrimPrefix(rest, "library/"))
	} else if ok && strings.ContainsAny(registry, ".:") {
		pattern = "^" + regexp.QuoteMeta(name)
	}
	switch {
	case digest != "": // It says all, whatever the tag.
		return pattern + "(:[^/@]*)?@" + regexp.QuoteMeta(digest) + "$"
	case tag == "":
		return pattern + "([:@][^/]*)?$"
	case tag == "latest":
		return pattern + "(:latest(@.*)?)?$"
	}
	return pattern + ":" + regexp.QuoteMeta(tag) + "(@.*)?$"
}
