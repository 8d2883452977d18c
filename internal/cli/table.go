package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/towline-io/towline/internal/text"
)

// column is one column of a table of T.
type column[T any] struct {
	title string
	value func(T) string
	// wide columns show only with -o wide.
	wide bool
}

// table aligns rows. It keeps its widths between flushes, so that the rows of a watch line up.
type table struct {
	out    io.Writer
	indent string
	widths []int
	rows   [][]string
}

// add adds a row, whose cells stay text whatever they hold.
func (t *table) add(cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(text.Printable(cell), "-")
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		t.widths[i] = max(t.widths[i], utf8.RuneCountInString(cells[i]))
	}
	t.rows = append(t.rows, cells)
}

func (t *table) flush() error {
	var b strings.Builder
	for _, row := range t.rows {
		b.WriteString(t.indent)
		for i, cell := range row[:len(row)-1] {
			fmt.Fprintf(&b, "%-*s", t.widths[i]+2, cell)
		}
		b.WriteString(row[len(row)-1] + "\n")
	}
	t.rows = nil
	_, err := io.WriteString(t.out, b.String())
	return err
}

func titles[T any](columns []column[T], wide bool) []string {
	return cells(columns, wide, func(c column[T]) string { return c.title })
}

func row[T any](columns []column[T], wide bool, item T) []string {
	return cells(columns, wide, func(c column[T]) string { return c.value(item) })
}

func cells[T any](columns []column[T], wide bool, cell func(column[T]) string) (out []string) {
	for _, c := range columns {
		if wide || !c.wide {
			out = append(out, cell(c))
		}
	}
	return out
}
