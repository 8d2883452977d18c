package proxy

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/towline-io/towline/internal/transport/kubeproxy"
)

const (
	// A SPDY frame starts with a control bit and a stream's ID, flags, and the length of the rest.
	spdyHeader = 8
	spdyFin    = 1
	// spdyStatusStream is the first that a client of exec or attach opens.
	spdyStatusStream = 1
	// spdyBuffer is the largest frame that is held back until it is whole. Runtimes send 32 KiB.
	spdyBuffer = 64 << 10
	// statusGrace is how long a client that is slow to read has to get to the status.
	statusGrace = time.Minute
)

// isSPDYCommand reports whether an answer starts an exec or an attach that ends with a Status.
func isSPDYCommand(header http.Header) bool {
	version := header.Get("X-Stream-Protocol-Version")
	return strings.HasPrefix(header.Get("Upgrade"), "SPDY/") && (version == "v4.channel.k8s.io" || version == "v5.channel.k8s.io")
}

// spdyCommand is the cluster's side of such a session. client-go takes one that ends with no Status
// for a success, so a dump that was cut short would exit with 0. This adds a Status that says otherwise.
type spdyCommand struct {
	io.WriteCloser
	from *bufio.Reader
	// why explains the error that ended the session.
	why func(error) error

	// left is how much of the present frame is still to be read.
	left     int
	answered bool
	// last is the frame that was added, once the session has ended.
	last io.Reader
}

func newSPDYCommand(conn io.ReadWriteCloser, why func(error) error) *spdyCommand {
	return &spdyCommand{WriteCloser: conn, from: bufio.NewReaderSize(conn, spdyBuffer), why: why}
}

func (c *spdyCommand) Read(p []byte) (int, error) {
	if c.left == 0 && c.last == nil {
		if err := c.startFrame(); err != nil {
			if c.answered {
				return 0, err
			}
			c.last = bytes.NewReader(statusFrame(c.why(err)))
		}
	}
	if c.last != nil {
		return c.last.Read(p)
	}
	n, err := c.from.Read(p[:min(len(p), c.left)])
	c.left -= n
	return n, err
}

// startFrame waits for all of the next frame, since nothing can be added in the middle of one.
func (c *spdyCommand) startFrame() error {
	header, err := c.from.Peek(spdyHeader)
	if err != nil {
		return err
	}
	stream := binary.BigEndian.Uint32(header)
	length := int(binary.BigEndian.Uint32(header[4:]) & (1<<24 - 1))
	if _, err := c.from.Peek(min(spdyHeader+length, spdyBuffer)); err != nil {
		return err
	}
	c.left = spdyHeader + length
	if stream == spdyStatusStream {
		c.answered = true
	}
	return nil
}

func statusFrame(cause error) []byte {
	status, _ := json.Marshal(metav1.Status{Status: metav1.StatusFailure, Message: "towline: " + cause.Error()}) // It holds only text.
	frame := binary.BigEndian.AppendUint32(nil, spdyStatusStream)
	return append(binary.BigEndian.AppendUint32(frame, spdyFin<<24|uint32(len(status))), status...)
}

// join joins a client to a session that the cluster has agreed to.
func (req *request) join(w http.ResponseWriter, r *http.Request, header http.Header, session io.ReadWriteCloser) error {
	if !isSPDYCommand(header) {
		return kubeproxy.Switch(w, r, header, session)
	}
	// A cut ends the cluster's side at once, and the client's when it has heard of it.
	ctx := r.Context()
	stop := context.AfterFunc(ctx, func() { _ = session.Close() })
	defer stop()
	req.grace.Store(int64(statusGrace))
	command := newSPDYCommand(session, func(err error) error {
		return fmt.Errorf("the session ended before the command did: %w", req.explain(ctx, err))
	})
	return kubeproxy.Switch(w, r.WithContext(context.WithoutCancel(ctx)), header, command)
}
