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
	if _, err := d.Token(); err != nil {
		return err
	}
	for d.More() {
		key, err := d.Token()
		if err != nil {
			return err
		}
		if err := p.readField(d, key); err != nil {
			return err
		}
	}
	_, err := d.Token() // More is also false for a body that is cut short.
	return err
}

func (p *page) readField(d *json.Decoder, key json.Token) error {
	switch key {
	case "metadata":
		var list metav1.ListMeta
		err := d.Decode(&list)
		p.next = list.Continue
		return err
	case "columnDefinitions":
		return p.readColumns(d)
	case "rows":
		return each(d, func(row metav1.TableRow) error { return p.add(row.Object.Raw, row.Cells) })
	case "items":
		return each(d, func(item json.RawMessage) error { return p.add(item, nil) })
	}
	return d.Decode(&json.RawMessage{})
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
		}
		if err := use(item); err != nil {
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
	p.shown = nil
	p.out.Columns = nil
	for i, column := range columns {
		if column.Priority == 0 || p.query.GetFormat() == towlinev1.QueryFormat_QUERY_FORMAT_WIDE {
			p.shown = append(p.shown, i)
			p.out.Columns = append(p.out.Columns, column.Name)
		}
	}
	return nil
}

// add adds the row of an object, if that matches the filters. cells is nil unless it comes from a table.
func (p *page) add(data []byte, cells []any) error {
	object := unstructured.Unstructured{Object: map[string]any{}}
	if len(data) > 0 {
		if err := kjson.Unmarshal(data, &object.Object); err != nil {
			return err
		}
	}
	object.SetGroupVersionKind(p.resource.version.WithKind(p.resource.Kind)) // The items of a list have none.
	object.SetManagedFields(nil)
	matches, err := p.query.Matches(object.Object)
	if !matches {
		return err
	}
	row, err := p.rowOf(&object, cells)
	if err != nil {
		return err
	}
	return p.out.Add(row)
}

// rowOf returns an object in the format that is asked for.
func (p *page) rowOf(object *unstructured.Unstructured, cells []any) (*towlinev1.QueryRow, error) {
	row := &towlinev1.QueryRow{Namespace: object.GetNamespace(), Name: object.GetName()}
	switch p.query.GetFormat() {
	case towlinev1.QueryFormat_QUERY_FORMAT_OBJECT:
		data, err := json.Marshal(object.Object)
		row.ObjectJson = string(data)
		return row, err
	case towlinev1.QueryFormat_QUERY_FORMAT_JSONPATH:
		text, err := p.query.Text(object.Object)
		row.Text = text
		return row, err
	}
	if cells == nil { // An aggregated API may make no tables.
		p.out.Columns = []string{"Name", "Age"}
		row.Cells = []string{row.GetName(), duration.HumanDuration(time.Since(object.GetCreationTimestamp().Time))}
		return row, nil
	}
	for _, i := range p.shown {
		cell := ""
		if i < len(cells) && cells[i] != nil {
			cell = fmt.Sprint(cells[i])
		}
		row.Cells = append(row.Cells, cell)
	}
	return row, nil
}
