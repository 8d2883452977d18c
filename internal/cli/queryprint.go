package cli

import (
	"bytes"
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

// alignDelay is how long rows wait for others to be aligned with.
const alignDelay = 300 * time.Millisecond

// queryPrinter prints the answer to a query.
type queryPrinter struct {
	*app
	format output

	// mu guards the rest, since a timer flushes the table.
	mu      sync.Mutex
	table   table
	header  []string
	flusher *time.Timer // Nil while no row waits.
	err     error
}

func (p *queryPrinter) setForm(q *towlinev1.ResourceQuery, form string) error {
	if template, ok := strings.CutPrefix(form, "jsonpath="); ok && template != "" {
		q.Format = towlinev1.QueryFormat_QUERY_FORMAT_JSONPATH
		q.Jsonpath = braced(template)
		return nil
	}
	if (choice[output]{&p.format, outputs}).Set(form) != nil {
		return errors.New("use one of wide, name, json, yaml or jsonpath=TEMPLATE")
	}
	q.Format = queryFormats[p.format]
	q.Jsonpath = ""
	return nil
}

// queryFormats has the values of -o that need more than a query's default columns.
var queryFormats = map[output]towlinev1.QueryFormat{
	outputWide: towlinev1.QueryFormat_QUERY_FORMAT_WIDE,
	outputJSON: towlinev1.QueryFormat_QUERY_FORMAT_OBJECT,
	outputYAML: towlinev1.QueryFormat_QUERY_FORMAT_OBJECT,
}

// queryTotals is how a query has gone so far.
type queryTotals struct {
	asked, rows int
	// failures says, by cluster, why there was no answer.
	failures map[string]string
}

func (t *queryTotals) count(part *towlinev1.QueryResponse) {
	t.rows += len(part.GetRows().GetRows())
	end := part.GetEnd()
	if end == nil {
		return
	}
	t.asked++
	if end.GetOutcome() != towlinev1.QueryOutcome_QUERY_OUTCOME_ANSWERED {
		t.failures[part.GetCluster()] = text.Words(end.GetOutcome()) + ": " + end.GetMessage()
	}
}

func (p *queryPrinter) print(req *towlinev1.QueryRequest, parts iter.Seq2[*towlinev1.QueryResponse, error]) error {
	totals := &queryTotals{failures: map[string]string{}}
	readErr := p.addAll(req.GetQuery(), parts, totals)
	// What has arrived is printed even if the stream has broken.
	flushErr := p.flush()
	for _, cluster := range slices.Sorted(maps.Keys(totals.failures)) {
		p.say("%s: %s", cluster, totals.failures[cluster])
	}
	switch failed := len(totals.failures); {
	case readErr != nil:
		return readErr
	case flushErr != nil:
		return flushErr
	case totals.asked == 0 && req.GetClusterSelector() == "":
		return errors.New("there is no cluster to ask; `towline join` adds one")
	case totals.asked == 0:
		return noMatch(req.GetClusterSelector())
	case failed == totals.asked:
		return errors.New("no cluster has answered")
	case failed > 0:
		return fmt.Errorf("%w: %d of %d clusters did not answer", errPartial, failed, totals.asked)
	case totals.rows == 0:
		p.say("No %s found on %s.", req.GetQuery().GetResource(), text.Count(totals.asked, "cluster"))
	}
	return nil
}

func (p *queryPrinter) addAll(q *towlinev1.ResourceQuery, parts iter.Seq2[*towlinev1.QueryResponse, error], totals *queryTotals) error {
	for part, err := range parts {
		if err != nil {
			return err
		}
		if err := p.add(q, part.GetCluster(), part.GetRows()); err != nil {
			return err
		}
		totals.count(part)
	}
	return nil
}

func (p *queryPrinter) add(q *towlinev1.ResourceQuery, cluster string, part *towlinev1.QueryRows) error {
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
func (p *queryPrinter) printText(cluster, lines string) error {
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

func (p *queryPrinter) printObject(cluster, object string) error {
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
func (p *queryPrinter) addRow(cluster string, columns []string, row *towlinev1.QueryRow, namespaced bool) {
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
	p.table.add(append(cells, row.GetCells()...)...)
	if p.flusher == nil {
		p.flusher = time.AfterFunc(alignDelay, func() { _ = p.flush() }) // The next call has its error.
	}
}

func (p *queryPrinter) flush() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.flusher == nil {
		return p.err
	}
	p.flusher.Stop()
	p.flusher = nil
	if p.err == nil {
		p.err = p.table.flush()
	}
	return p.err
}
