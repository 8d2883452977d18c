package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
)

// gatherTime is how long rows wait for others to be aligned with.
const gatherTime = 300 * time.Millisecond

// answerPrinter prints the answer to a query.
type answerPrinter struct {
	*app
	format output

	// mu guards the rest, since a timer flushes the table.
	mu      sync.Mutex
	table   table
	header  []string
	flusher *time.Timer // Nil while no row waits.
	err     error
}

func (p *answerPrinter) setForm(q *towlinev1.ResourceQuery, form string) error {
	if template, ok := strings.CutPrefix(form, "jsonpath="); ok && template != "" {
		q.Format, q.Jsonpath = towlinev1.QueryFormat_QUERY_FORMAT_JSONPATH, braced(template)
		return nil
	}
	if (choice[output]{&p.format, outputs}).Set(form) != nil {
		return errors.New("use one of wide, name, json, yaml or jsonpath=TEMPLATE")
	}
	q.Jsonpath, q.Format = "", map[output]towlinev1.QueryFormat{
		outputWide: towlinev1.QueryFormat_QUERY_FORMAT_WIDE, outputJSON: towlinev1.QueryFormat_QUERY_FORMAT_OBJECT, outputYAML: towlinev1.QueryFormat_QUERY_FORMAT_OBJECT,
	}[p.format]
	return nil
}

func (p *answerPrinter) print(req *towlinev1.QueryRequest, parts iter.Seq2[*towlinev1.QueryResponse, error]) error {
	var (
		asked, rows int
		failures    = map[string]string{}
		broken      error
	)
	for part, err := range parts {
		if broken = cmp.Or(err, p.add(req.GetQuery(), part.GetCluster(), part.GetRows())); broken != nil {
			break
		}
		rows += len(part.GetRows().GetRows())
		if end := part.GetEnd(); end != nil {
			if asked++; end.GetOutcome() != towlinev1.QueryOutcome_QUERY_OUTCOME_ANSWERED {
				failures[part.GetCluster()] = text.Words(end.GetOutcome()) + ": " + end.GetMessage()
			}
		}
	}
	broken = cmp.Or(broken, p.flush())
	for _, cluster := range slices.Sorted(maps.Keys(failures)) {
		p.say("%s: %s", cluster, failures[cluster])
	}
	switch {
	case broken != nil:
		return broken
	case asked == 0 && req.GetClusterSelector() == "":
		return errors.New("there is no cluster to ask; `towline join` adds one")
	case asked == 0:
		return noMatch(req.GetClusterSelector())
	case len(failures) == asked:
		return errors.New("no cluster has answered")
	case len(failures) > 0:
		return fmt.Errorf("%w: %d of %d clusters did not answer", errPartial, len(failures), asked)
	case rows == 0:
		p.say("No %s found on %s.", req.GetQuery().GetResource(), text.Count(asked, "cluster"))
	}
	return nil
}

func (p *answerPrinter) add(q *towlinev1.ResourceQuery, cluster string, part *towlinev1.QueryRows) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, row := range part.GetRows() {
		switch {
		case p.err != nil:
		case q.GetFormat() == towlinev1.QueryFormat_QUERY_FORMAT_JSONPATH:
			p.err = p.printText(cluster, row.GetText())
		case q.GetFormat() == towlinev1.QueryFormat_QUERY_FORMAT_OBJECT:
			p.err = p.printObject(cluster, row.GetObjectJson())
		case p.format == outputName:
			p.err = p.printText(cluster, strings.TrimPrefix(row.GetNamespace()+"/"+row.GetName(), "/"))
		default:
			p.addRow(cluster, part.GetColumns(), row, q.GetAllNamespaces() && row.GetNamespace() != "")
		}
	}
	return p.err
}

// printText starts each line with its cluster and a tab. Tabs in it stay, for cut and awk.
func (p *answerPrinter) printText(cluster, lines string) error {
	for line := range strings.Lines(lines) {
		cells := strings.Split(cluster+"\t"+strings.TrimSuffix(line, "\n"), "\t")
		for i := range cells {
			cells[i] = text.Printable(cells[i])
		}
		if _, err := fmt.Fprintln(p.stdout, strings.Join(cells, "\t")); err != nil {
			return err
		}
	}
	return nil
}

func (p *answerPrinter) printObject(cluster, object string) error {
	if !json.Valid([]byte(object)) {
		p.say("warning: %s sent an object that is not JSON", cluster)
		return nil
	}
	var document bytes.Buffer
	encoder := json.NewEncoder(&document)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(struct {
		Cluster string          `json:"cluster"`
		Object  json.RawMessage `json:"object"`
	}{cluster, json.RawMessage(object)}); err != nil {
		return err
	}
	if p.format == outputYAML {
		_, _ = fmt.Fprintln(p.stdout, "---")
	}
	return p.printJSON(p.format, bytes.TrimSpace(document.Bytes()))
}

// addRow starts with a header, and with another wherever a cluster has other columns.
func (p *answerPrinter) addRow(cluster string, columns []string, row *towlinev1.QueryRow, namespaced bool) {
	header, cells := []string{"CLUSTER"}, []string{cluster}
	if namespaced {
		header, cells = append(header, "NAMESPACE"), append(cells, row.GetNamespace())
	}
	for _, column := range columns {
		header = append(header, strings.ToUpper(column))
	}
	if !slices.Equal(header, p.header) {
		p.header = slices.Clone(header)
		p.table.add(header...)
	}
	if p.table.add(append(cells, row.GetCells()...)...); p.flusher == nil {
		p.flusher = time.AfterFunc(gatherTime, func() { _ = p.flush() }) // The next call has its error.
	}
}

func (p *answerPrinter) flush() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.flusher != nil {
		p.flusher.Stop()
		p.flusher, p.err = nil, cmp.Or(p.err, p.table.flush())
	}
	return p.err
}
