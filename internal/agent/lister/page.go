package lister

import (
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/duration"
	kjson "k8s.io/apimachinery/pkg/util/json"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/query"
)

// page reads the pages of a list or of a table, one object at a time.
type page struct {
	query    *query.Query
	resource resource
	out      *query.Writer
	// shown has the indexes of the cells that are asked for.
	shown []int
	// next is the token of the page after the last that was read.
	next string
}

func (p *page) read(d *json.Decoder) error {
	p.next = ""
	_, err := d.Token()
	for err == nil && d.More() {
		var key json.Token
		if key, err = d.Token(); err != nil {
			break
		}
		switch key {
		case "metadata":
			var list metav1.ListMeta
			err = d.Decode(&list)
			p.next = list.Continue
		case "columnDefinitions":
			err = p.readColumns(d)
		case "rows":
			err = each(d, func(row metav1.TableRow) error { return p.add(row.Object.Raw, row.Cells) })
		case "items":
			err = each(d, func(item json.RawMessage) error { return p.add(item, nil) })
		default:
			err = d.Decode(&json.RawMessage{})
		}
	}
	if err == nil {
		_, err = d.Token() // More is also false for a body that is cut short.
	}
	return err
}

// each reads an array, or null.
func each[T any](d *json.Decoder, use func(T) error) error {
	if start, err := d.Token(); err != nil || start == nil {
		return err
	}
	for d.More() {
		var item T
		if err := d.Decode(&item); err != nil {
			return err
		} else if err := use(item); err != nil {
			return err
		}
	}
	_, err := d.Token()
	return err
}

func (p *page) readColumns(d *json.Decoder) error {
	var columns []metav1.TableColumnDefinition
	if err := d.Decode(&columns); err != nil || len(columns) == 0 {
		return err
	}
	p.shown, p.out.Columns = nil, nil
	for i, column := range columns {
		if column.Priority == 0 || p.query.GetFormat() == towlinev1.QueryFormat_QUERY_FORMAT_WIDE {
			p.shown, p.out.Columns = append(p.shown, i), append(p.out.Columns, column.Name)
		}
	}
	return nil
}

// add adds the row of an object, if that passes the filters. cells is nil unless it comes from a table.
func (p *page) add(data []byte, cells []any) (err error) {
	object := unstructured.Unstructured{Object: map[string]any{}}
	if len(data) > 0 {
		if err := kjson.Unmarshal(data, &object.Object); err != nil {
			return err
		}
	}
	object.SetGroupVersionKind(p.resource.version.WithKind(p.resource.Kind)) // The items of a list have none.
	object.SetManagedFields(nil)
	if passes, err := p.query.Passes(object.Object); !passes {
		return err
	}
	row := &towlinev1.QueryRow{Namespace: object.GetNamespace(), Name: object.GetName()}
	switch format := p.query.GetFormat(); {
	case format == towlinev1.QueryFormat_QUERY_FORMAT_OBJECT:
		data, err = json.Marshal(object.Object)
		row.ObjectJson = string(data)
	case format == towlinev1.QueryFormat_QUERY_FORMAT_JSONPATH:
		row.Text, err = p.query.Text(object.Object)
	case cells == nil: // An aggregated API may make no tables.
		p.out.Columns, row.Cells = []string{"Name", "Age"}, []string{row.GetName(), duration.HumanDuration(time.Since(object.GetCreationTimestamp().Time))}
	default:
		for _, i := range p.shown {
			cell := ""
			if i < len(cells) && cells[i] != nil {
				cell = fmt.Sprint(cells[i])
			}
			row.Cells = append(row.Cells, cell)
		}
	}
	if err != nil {
		return err
	}
	return p.out.Add(row)
}
