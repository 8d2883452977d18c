package proxy

import (
	"io"
	"net/http"
	"strings"
	"time"
)

// wantsPadding reports whether an answer is a watch in JSON, for a client that is known to read it
// as a stream of values and not of lines.
func wantsPadding(r *http.Request, resp *http.Response) bool {
	isStream := resp.StatusCode == http.StatusOK && resp.ContentLength < 0
	isPlainJSON := resp.Header.Get("Content-Encoding") == "" && strings.HasPrefix(resp.Header.Get("Content-Type"), "application/json")
	fromClientGo := strings.Contains(r.UserAgent(), " kubernetes/")
	if !isStream || !isPlainJSON || !fromClientGo {
		return false
	}
	return r.URL.Query().Get("watch") == "true" && !strings.Contains(r.URL.Path, "/proxy")
}

// padder is the body of a watch that gives a space whenever it has been silent between two events
// for an interval, so that a load balancer in front of the hub does not take it for idle.
type padder struct {
	io.ReadCloser
	interval time.Duration

	// While reading is not nil, a goroutine owns the next three.
	reading chan struct{}
	buffer  []byte
	unread  []byte
	err     error

	midEvent bool
}

func newPadder(body io.ReadCloser, interval time.Duration) *padder {
	return &padder{ReadCloser: body, interval: interval, buffer: make([]byte, 8<<10)}
}

func (p *padder) Read(into []byte) (int, error) {
	if p.reading == nil && len(p.unread) == 0 && p.err == nil {
		done := make(chan struct{})
		p.reading = done
		go func() { // Close ends it.
			defer close(done)
			n, err := p.ReadCloser.Read(p.buffer)
			p.unread, p.err = p.buffer[:n], err
		}()
	}
	if p.reading != nil {
		var silent <-chan time.Time
		if !p.midEvent {
			silent = time.After(p.interval)
		}
		select {
		case <-silent:
			return copy(into, " "), nil
		case <-p.reading:
			p.reading = nil
		}
	}
	n := copy(into, p.unread)
	p.unread = p.unread[n:]
	if n == 0 {
		return 0, p.err
	}
	p.midEvent = into[n-1] != '\n' // JSON has no raw newline in a string.
	return n, nil
}
