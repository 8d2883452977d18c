// Package query is what hub and agent share of a fleet-wide query: its rules, and its form in the tunnel.
package query

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/rpcerr"
)

const (
	maxFilters = 16
	// maxSelector and maxPattern keep a query small enough for a header.
	maxSelector, maxPattern = 4 << 10, 1 << 10
)

var resourceName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.-]{0,300}$`)

// Query is a question that has been checked.
type Query struct {
	*towlinev1.ResourceQuery
	patterns []*regexp.Regexp // One for each filter, or nil.
}

// Compile checks a question. Its errors name the field.
func Compile(q *towlinev1.ResourceQuery) (*Query, error) {
	_, knownFormat := towlinev1.QueryFormat_name[int32(q.GetFormat())]
	switch {
	case !resourceName.MatchString(q.GetResource()):
		return nil, rpcerr.Invalid("query.resource", "%.64q is not a resource; name one, as in pods, deploy or certificates.cert-manager.io", q.GetResource())
	case q.GetNamespace() != "" && q.GetAllNamespaces():
		return nil, rpcerr.Invalid("query.namespace", "give a namespace or all namespaces, not both")
	case q.GetNamespace() != "" && len(validation.IsDNS1123Label(q.GetNamespace())) > 0:
		return nil, rpcerr.Invalid("query.namespace", "%.64q is not the name of a namespace", q.GetNamespace())
	case len(q.GetLabelSelector())+len(q.GetFieldSelector()) > maxSelector:
		return nil, rpcerr.Invalid("query.label_selector", "the selectors are over the limit of 4 KiB")
	case len(q.GetFilters()) > maxFilters:
		return nil, rpcerr.Invalid("query.filters", "%d filters are over the limit of %d", len(q.GetFilters()), maxFilters)
	case !knownFormat:
		return nil, rpcerr.Invalid("query.format", "the format %d is not known", q.GetFormat())
	case (q.GetFormat() == towlinev1.QueryFormat_QUERY_FORMAT_JSONPATH) != (q.GetJsonpath() != ""):
		return nil, rpcerr.Invalid("query.jsonpath", "the format jsonpath and its template go together, as in {.metadata.name}")
	}
	if _, err := labels.Parse(q.GetLabelSelector()); err != nil {
		return nil, rpcerr.Invalid("query.label_selector", "the label selector is not valid: %v", err)
	}
	if _, err := fields.ParseSelector(q.GetFieldSelector()); err != nil {
		return nil, rpcerr.Invalid("query.field_selector", "the field selector is not valid: %v", err)
	}
	if _, err := parsePath(q.GetJsonpath()); err != nil && q.GetJsonpath() != "" {
		return nil, rpcerr.Invalid("query.jsonpath", "%v", err)
	}
	compiled := &Query{ResourceQuery: q, patterns: make([]*regexp.Regexp, len(q.GetFilters()))}
	for i, filter := range q.GetFilters() {
		var err error
		if compiled.patterns[i], err = compileFilter(filter); err != nil {
			return nil, rpcerr.Invalid(fmt.Sprintf("query.filters[%d]", i), "%v", err)
		}
	}
	return compiled, nil
}

func compileFilter(filter *towlinev1.QueryFilter) (*regexp.Regexp, error) {
	switch _, err := parsePath(filter.GetPath()); {
	case err != nil:
		return nil, err
	case len(filter.GetEquals())+len(filter.GetMatches()) > maxPattern:
		return nil, errors.New("a filter's value is over the limit of 1 KiB")
	case filter.GetMatches() == "":
		return nil, nil
	}
	return regexp.Compile(filter.GetMatches())
}

// Tabular reports whether rows have cells.
func (q *Query) Tabular() bool { return q.GetFormat() <= towlinev1.QueryFormat_QUERY_FORMAT_WIDE }

// Passes reports whether an object passes every filter.
func (q *Query) Passes(object map[string]any) (bool, error) {
	for i, filter := range q.GetFilters() {
		values, err := valuesAt(filter.GetPath(), object)
		if err != nil {
			return false, err
		}
		_, exact := filter.GetTest().(*towlinev1.QueryFilter_Equals)
		found := slices.ContainsFunc(values, func(value string) bool {
			return (!exact || value == filter.GetEquals()) && (q.patterns[i] == nil || q.patterns[i].MatchString(value))
		})
		if found == filter.GetNegate() {
			return false, nil
		}
	}
	return true, nil
}
