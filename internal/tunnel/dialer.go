package tunnel

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

const (
	// answerTimeout is how long a stream may stay open without saying which Dial it answers.
	answerTimeout = 30 * time.Second
	// maxUnasked is how many such streams there may be, beyond the Dials that wait.
	maxUnasked = 64
	// lingerTimeout is how long a closed connection waits for its peer to take the last bytes.
	lingerTimeout = 2 * time.Minute
)

// RefusedError is the answer of a peer that made no connection.
type RefusedError struct {
	Refusal agentv1.DialRefusal
	// Message is the peer's own text.
	Message string
}

func (e *RefusedError) Error() string { return e.Message }

func refusalOf(answer *agentv1.DialAnswer) error {
	if answer.GetRefusal() == agentv1.DialRefusal_DIAL_REFUSAL_UNSPECIFIED {
		return nil
	}
	return &RefusedError{Refusal: answer.GetRefusal(), Message: answer.GetMessage()}
}

var errUnasked = status.Error(codes.NotFound, "the stream answers no Dial that is waiting for this caller")

// Dialer makes connections to one peer.
type Dialer struct {
	peer context.Context
	ask  func(context.Context, *agentv1.HubMessage) error

	mu      sync.Mutex
	pending map[string]chan dialled
	// unanswered counts the streams that have yet to say which Dial they answer.
	unanswered int
}

type dialled struct {
	conn *Conn
	err  error
}

// NewDialer returns a dialer that reaches its peer with ask. Its connections are cut when peer ends.
func NewDialer(peer context.Context, ask func(context.Context, *agentv1.HubMessage) error) *Dialer {
	return &Dialer{peer: peer, ask: ask, pending: map[string]chan dialled{}}
}

// Dial asks for a connection to a service. ctx bounds only the wait for it.
func (d *Dialer) Dial(ctx context.Context, service string) (*Conn, error) {
	id := rand.Text()
	answer := make(chan dialled, 1)
	d.mu.Lock()
	d.pending[id] = answer
	d.mu.Unlock()

	err := d.ask(ctx, &agentv1.HubMessage{Message: &agentv1.HubMessage_Dial{Dial: &agentv1.Dial{Id: id, Service: service}}})
	if err == nil {
		select {
		case result := <-answer:
			return result.conn, result.err
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-d.peer.Done():
			err = ErrReset
		}
	}
	if d.take(id) == nil { // An answer has come at this very moment.
		if result := <-answer; result.conn != nil {
			result.conn.Abort()
		}
	}
	return nil, err
}

func (d *Dialer) take(id string) chan<- dialled {
	d.mu.Lock()
	defer d.mu.Unlock()
	answer := d.pending[id]
	delete(d.pending, id)
	return answer
}

// Serve is the handler of a stream from this dialer's peer. It returns when the connection is over.
func (d *Dialer) Serve(ctx context.Context, stream Stream) error {
	c := newConn(ctx)
	c.stream = stream
	defer c.cut(nil)
	defer context.AfterFunc(d.peer, func() { c.cut(ErrReset) })()

	answer := d.awaitAnswer(c)
	waiting := d.take(answer.GetId())
	switch {
	case waiting == nil:
		return errUnasked
	case refusalOf(answer) != nil:
		waiting <- dialled{err: refusalOf(answer)}
		return nil
	}
	waiting <- dialled{conn: c}
	if c.waitUntilOver() {
		// If this fails, the peer is gone, or has ended the stream itself.
		_ = d.ask(c.ctx, &agentv1.HubMessage{Message: &agentv1.HubMessage_Hangup{Hangup: &agentv1.Hangup{Id: answer.GetId()}}})
	}
	return nil
}

// awaitAnswer returns the first frame of a stream, or nil if it is none, is late, or too many are awaited.
func (d *Dialer) awaitAnswer(c *Conn) *agentv1.DialAnswer {
	count := func(streams int) (allowed bool) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.unanswered += streams
		return d.unanswered <= len(d.pending)+maxUnasked
	}
	defer count(-1)
	if !count(1) {
		return nil
	}
	opening, cancel := context.WithTimeout(c.ctx, answerTimeout)
	defer cancel()
	first, _ := c.await(opening.Done(), nil)
	return first.control.GetAnswer()
}

// waitUntilOver keeps a server's handler from returning until its connection is over.
// It reports whether that was given up.
func (c *Conn) waitUntilOver() (givenUp bool) {
	select {
	case <-c.closed:
	case <-c.ctx.Done():
		return false
	}
	if c.aborted {
		return true
	}
	// Only the handler's return interrupts a send, so it must not make one itself.
	go func() {
		c.finish()
		c.cut(nil)
	}()
	select {
	case <-c.ctx.Done():
		return false
	case <-time.After(lingerTimeout):
		return true
	}
}
