package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/text"
)

// credential is the user's token. One in a file is read for each request, which costs far less than the request.
type credential struct {
	file string
	last atomic.Pointer[string]
}

func newCredential(config Config) (*credential, error) {
	c := &credential{file: config.TokenFile}
	switch {
	case c.file == "":
		return c, c.take("the configuration's token", config.Token)
	case config.Token != "":
		return nil, errors.New("the configuration has both token and tokenFile; keep one")
	}
	return c, c.read()
}

func (c *credential) take(source, raw string) error {
	user, err := token.ParseUser(raw)
	if err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	c.last.Store(new(user.Reveal()))
	return nil
}

func (c *credential) read() error {
	raw, err := text.ReadLine(c.file)
	if err != nil {
		return fmt.Errorf("the configuration's tokenFile: %w", err)
	}
	return c.take(c.file, raw)
}

// current returns the token. While its file is being replaced, that is the one before.
func (c *credential) current() string {
	if c.file != "" {
		_ = c.read()
	}
	return *c.last.Load()
}

func (c *credential) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + c.current()}, nil
}

func (*credential) RequireTransportSecurity() bool { return true }

// tokenTransport is a transport that gives each request the current token.
type tokenTransport struct {
	credential *credential
	next       http.RoundTripper
}

func (t tokenTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer "+t.credential.current())
	return t.next.RoundTrip(req)
}

// WrappedRoundTripper lets client-go find the connections underneath.
func (t tokenTransport) WrappedRoundTripper() http.RoundTripper { return t.next }
