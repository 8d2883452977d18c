package query

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/client-go/util/jsonpath"
)

// Each descent and each union multiplies the work, which a small agent must do for every object.
const maxPath, maxDescents, maxCommas = 1 << 10, 2, 8

// parsePath returns a template that is good for one use: a range changes it as it runs.
func parsePath(template string) (*jsonpath.JSONPath, error) {
	switch {
	case len(template) > maxPath || strings.Count(template, "..") > maxDescents || strings.Count(template, ",") > maxCommas:
		return nil, fmt.Errorf(`a JSONPath can have at most 1 KiB, %d ".." and %d commas`, maxDescents, maxCommas)
	case !strings.Contains(template, "{"):
		return nil, fmt.Errorf("%.64q is not a JSONPath; write it as in {.spec.replicas}", template)
	}
	path := jsonpath.New("path").AllowMissingKeys(true)
	if err := contain(func() error { return path.Parse(template) }); err != nil {
		return nil, fmt.Errorf("the JSONPath %.64q is not valid: %w", template, err)
	}
	return path, nil
}

// contain turns the library's panics over odd templates into errors.
func contain(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return work()
}

func evaluate(template string, use func(*jsonpath.JSONPath) error) error {
	path, err := parsePath(template)
	if err != nil {
		return err
	}
	// As in kubectl, what an object lacks is nothing, and so is the second container of a pod that has one.
	if err := contain(func() error { return use(path) }); err != nil && !strings.Contains(err.Error(), "array index out of bounds") {
		return fmt.Errorf("the JSONPath %.64q fails: %.200s", template, err.Error()) // It may quote the whole object.
	}
	return nil
}

// valuesAt returns strings as they are, and other values as JSON.
func valuesAt(template string, object map[string]any) (values []string, err error) {
	err = evaluate(template, func(path *jsonpath.JSONPath) error {
		results, err := path.FindResults(object)
		for _, result := range slices.Concat(results...) {
			if s, ok := result.Interface().(string); ok {
				values = append(values, s)
			} else if encoded, _ := json.Marshal(result.Interface()); string(encoded) != "null" { // It came from JSON.
				values = append(values, string(encoded))
			}
		}
		return err
	})
	return values, err
}

// Text returns what the query's template makes of an object.
func (q *Query) Text(object map[string]any) (string, error) {
	if strings.Contains(q.GetJsonpath(), ".items") && !strings.Contains(q.GetJsonpath(), "..items") {
		object = map[string]any{"apiVersion": "v1", "kind": "List", "items": []any{object}}
	}
	var out boundedText
	err := evaluate(q.GetJsonpath(), func(path *jsonpath.JSONPath) error { return path.Execute(&out, object) })
	return out.String(), err
}

type boundedText struct{ strings.Builder }

func (b *boundedText) Write(p []byte) (int, error) {
	if b.Len()+len(p) > MaxRow {
		return 0, ErrRowTooLarge
	}
	return b.Builder.Write(p)
}
