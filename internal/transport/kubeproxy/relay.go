package kubeproxy

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"

	"github.com/towline-io/towline/internal/transport/socket"
	"github.com/towline-io/towline/internal/tunnel"
)

// Relay passes one request on, and its answer back as it comes. It sets no time limit.
type Relay struct {
	Transport http.RoundTripper
	// Rewrite addresses the outgoing request, which has been through [Anonymize].
	Rewrite func(out *http.Request)
	// Inspect, if set, may change the answer's header, or refuse the answer.
	Inspect func(*http.Response) error
	// Join is [Switch], or wraps it.
	Join func(w http.ResponseWriter, r *http.Request, header http.Header, backend io.ReadWriteCloser) error
	// Fail answers a request that got no answer.
	Fail func(error)
}

var errSwitched = errors.New("the connection has switched protocols")

// quiet drops ReverseProxy's own complaints, which are about clients that went away.
var quiet = log.New(io.Discard, "", 0)

func (relay Relay) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	(&httputil.ReverseProxy{
		Transport: relay.Transport, BufferPool: &copyBuffers, ErrorLog: quiet,
		Rewrite: func(p *httputil.ProxyRequest) {
			Anonymize(p.Out.Header)
			p.Out.Host, p.Out.Trailer = "", nil
			p.Out.URL.RawQuery = p.In.URL.RawQuery // Nothing here reads it, so it can go as it came.
			relay.Rewrite(p.Out)
		},
		ModifyResponse: func(resp *http.Response) error {
			if relay.Inspect != nil {
				if err := relay.Inspect(resp); err != nil {
					return err
				}
			}
			if resp.StatusCode != http.StatusSwitchingProtocols {
				return nil
			}
			// ReverseProxy would drop the end of an exec's output if its input failed first.
			backend, ok := resp.Body.(io.ReadWriteCloser)
			if asked := r.Header.Get("Upgrade"); !ok || asked == "" || !strings.EqualFold(asked, resp.Header.Get("Upgrade")) {
				return errors.New("the answer switches to a protocol that was not asked for")
			}
			if err := relay.Join(w, r, resp.Header, backend); err != nil {
				return err
			}
			return errSwitched
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if !errors.Is(err, errSwitched) {
				relay.Fail(err)
			}
		},
	}).ServeHTTP(w, r)
}

// Switch answers 101, and joins the client's connection to backend until either, or the request's
// context, ends. After an error the request is still to be answered.
func Switch(w http.ResponseWriter, r *http.Request, header http.Header, backend io.ReadWriteCloser) error {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		_ = backend.Close()
		return Errorf(http.StatusBadRequest, "an upgrade needs HTTP/1.1")
	}
	// From the moment that the client knows of the switch, the death of this process must be a reset.
	socket.Linger(conn, false)
	// If these fail, so does the splice.
	_, _ = fmt.Fprint(buffered, "HTTP/1.1 101 Switching Protocols\r\n")
	_ = header.Write(buffered)
	_, _ = fmt.Fprint(buffered, "\r\n")
	_ = buffered.Flush()
	tunnel.Splice(r.Context(), socket.Rewind(conn, buffered.Reader), backend)
	return nil
}

const copyBufferSize = 32 << 10

type bufferPool struct{ pool sync.Pool }

var copyBuffers bufferPool

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*[copyBufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, copyBufferSize)
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*[copyBufferSize]byte)(buffer)) }
