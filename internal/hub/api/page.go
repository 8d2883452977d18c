package api

import (
	"encoding/base64"
	"iter"
	"math"
	"strconv"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	// maxPageBytes ends a page early, well before the 4 MiB that a client will take.
	maxPageBytes = 2 << 20
)

var errPageToken = rpcerr.Invalid("page_token", "the page token is not valid; send a next_page_token as it is, or start again without one")

// paged is any List request.
type paged interface {
	GetPageSize() int32
	GetPageToken() string
}

// cursor is a place in a list: the key of the last item that the caller has, or empty.
type cursor struct {
	after string
	size  int
}

func cursorOf(req paged) (cursor, error) {
	after, err := base64.RawURLEncoding.DecodeString(req.GetPageToken())
	switch size := int(req.GetPageSize()); {
	case err != nil:
		return cursor{}, errPageToken
	case size < 0:
		return cursor{}, rpcerr.Invalid("page_size", "the page size cannot be negative")
	case size == 0:
		return cursor{string(after), defaultPageSize}, nil
	default:
		return cursor{string(after), min(size, maxPageSize)}, nil
	}
}

func pageToken(key string) string { return base64.RawURLEncoding.EncodeToString([]byte(key)) }

// numberedCursor is cursorOf for a list whose keys are numbers, where first stands before them all.
func numberedCursor(req paged, first int64) (cursor, int64, error) {
	at, err := cursorOf(req)
	if err != nil || at.after == "" {
		return at, first, err
	}
	n, err := strconv.ParseInt(at.after, 10, 64)
	if err != nil || n < 0 {
		return at, 0, errPageToken
	}
	return at, n, nil
}

// newest stands before every key of a list that runs from high numbers to low.
const newest = math.MaxInt64

// fill takes one page from rows, leaving out those that keep refuses, and returns it with the token
// of the next page. keep may be nil.
func fill[T proto.Message](c cursor, rows iter.Seq2[T, error], key func(T) string, keep func(T) bool) (page []T, next string, _ error) {
	bytes := 0
	for row, err := range rows {
		if err != nil {
			return nil, "", err
		}
		if keep != nil && !keep(row) {
			continue
		}
		bytes += proto.Size(row)
		if len(page) == c.size || len(page) > 0 && bytes > maxPageBytes {
			return page, pageToken(key(page[len(page)-1])), nil
		}
		page = append(page, row)
	}
	return page, "", nil
}

func selectorOf(field, selector string) (labels.Selector, error) {
	parsed, err := plan.ParseSelector(selector)
	if err != nil {
		return nil, rpcerr.Invalid(field, "%v", err)
	}
	return parsed, nil
}

func cursorAndSelector(req paged, field, selector string) (cursor, labels.Selector, error) {
	at, err := cursorOf(req)
	if err != nil {
		return cursor{}, nil, err
	}
	parsed, err := selectorOf(field, selector)
	return at, parsed, err
}

// allows reports whether a filter by name, which may be empty, lets a name through.
func allows(filter, name string) bool { return filter == "" || filter == name }

// numberKey is the key of an item in a list that runs by ID.
func numberKey[T interface{ GetId() int64 }](item T) string {
	return strconv.FormatInt(item.GetId(), 10)
}
