package query

import (
	"bufio"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

const (
	// Header makes a request in the tunnel a query. Like every header of Towline's own, no user can send it.
	Header = "Towline-Query"
	// ContentType is that of an agent's answer. One that knows no queries passes the request on to its API.
	ContentType = "application/vnd.towline.query"

	// MaxRow has room for the largest object that Kubernetes stores.
	MaxRow = 3 << 20
	// partSize is when the rows so far are sent.
	partSize = 32 << 10
	// MaxPart is the size of the largest part.
	MaxPart = MaxRow + 4*partSize
)

// ErrRowTooLarge ends the answer of a cluster.
var ErrRowTooLarge = errors.New("an object's row is over the limit of 3 MiB")

// Encode returns the value of [Header].
func (q *Query) Encode() (string, error) {
	data, err := proto.Marshal(q.ResourceQuery)
	return base64.StdEncoding.EncodeToString(data), err
}

// Decode reverses [Query.Encode]. To ignore a part of the question would be to answer another.
func Decode(header string) (*Query, error) {
	q := &towlinev1.ResourceQuery{}
	data, err := base64.StdEncoding.DecodeString(header)
	if err != nil {
		return nil, err
	}
	if err := proto.Unmarshal(data, q); err != nil {
		return nil, err
	}
	if protocol.DiscardUnknown(q) {
		return nil, errors.New("the query has settings that its agent does not know; upgrade it")
	}
	return Compile(q)
}

// Writer writes one cluster's answer.
type Writer struct {
	// Columns go with every part.
	Columns []string

	to      *gzip.Writer
	flush   func() error
	waiting []*towlinev1.QueryRow
	size    int
}

// NewWriter returns a writer that calls flush after each part. It must be ended.
func NewWriter(to io.Writer, flush func() error) *Writer {
	return &Writer{to: gzip.NewWriter(to), flush: flush}
}

// Add adds a row, which is sent with others or by Flush.
func (w *Writer) Add(row *towlinev1.QueryRow) error {
	size := proto.Size(row)
	if size > MaxRow {
		return fmt.Errorf("%w: %s", ErrRowTooLarge, row.GetName())
	}
	w.waiting = append(w.waiting, row)
	w.size += size
	if w.size < partSize {
		return nil
	}
	return w.Flush()
}

// Flush sends the rows so far.
func (w *Writer) Flush() error {
	if len(w.waiting) == 0 {
		return nil
	}
	rows := &towlinev1.QueryRows{Columns: w.Columns, Rows: w.waiting}
	w.waiting, w.size = nil, 0
	if _, err := protodelim.MarshalTo(w.to, &towlinev1.QueryResponse{Part: &towlinev1.QueryResponse_Rows{Rows: rows}}); err != nil {
		return err
	}
	if err := w.to.Flush(); err != nil {
		return err
	}
	return w.flush()
}

// End sends the rest. It sends the end and closes the answer even if the last rows could not be sent.
func (w *Writer) End(end *towlinev1.QueryEnd) error {
	flushErr := w.Flush()
	_, endErr := protodelim.MarshalTo(w.to, &towlinev1.QueryResponse{Part: &towlinev1.QueryResponse_End{End: end}})
	closeErr := w.to.Close()
	switch {
	case flushErr != nil:
		return flushErr
	case endErr != nil:
		return endErr
	}
	return closeErr
}

// Parts yields the encoded parts of an answer, for as long as it is asked. To run out is an error, since the
// last part says that it is the last.
func Parts(from io.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		plain, err := gzip.NewReader(from)
		if err != nil {
			yield(nil, unexpectedEOF(err))
			return
		}
		parts := bufio.NewReader(plain)
		for {
			part, err := readPart(parts)
			if err != nil {
				yield(nil, unexpectedEOF(err))
				return
			}
			if !yield(part, nil) {
				return
			}
		}
	}
}

func readPart(from *bufio.Reader) ([]byte, error) {
	size, err := binary.ReadUvarint(from)
	if err != nil {
		return nil, err
	}
	if size > MaxPart {
		return nil, ErrRowTooLarge
	}
	part := make([]byte, size)
	_, err = io.ReadFull(from, part)
	return part, err
}

func unexpectedEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
