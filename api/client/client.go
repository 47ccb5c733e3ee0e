// Package client calls an llm-sandbox daemon.
//
// A call lasts as long as its context allows, and is never retried. Cancelling
// the context of a command ends the command.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

const (
	connectTimeout = 10 * time.Second
	// idleTimeout is below the daemon's, so that no call is sent on a
	// connection that the daemon is just closing.
	idleTimeout   = 90 * time.Second
	maxIdleConns  = 64
	maxReplyBytes = 1 << 30
)

// Client calls one daemon. It is safe for concurrent use.
type Client struct {
	base      string
	token     string
	http      *http.Client
	transport *http.Transport
	// user is the account that calls act as, unless they name one.
	user string
	// warn is nil for slog. As a pointer it keeps a Client comparable.
	warn *func(ctx context.Context, warning string)
}

// Option changes a Client as it is made.
type Option func(*Client)

// WithTransport wraps the client's transport, say for tracing.
func WithTransport(wrap func(http.RoundTripper) http.RoundTripper) Option {
	return func(c *Client) { c.http.Transport = wrap(c.http.Transport) }
}

// WithTLS sets how an https address is checked, say against a private authority.
func WithTLS(config *tls.Config) Option {
	return func(c *Client) { c.transport.TLSClientConfig = config.Clone() }
}

// New makes a client of the daemon at address, which is an http or https URL,
// or unix:PATH. The token is a key or the shared token, or empty for a daemon that has neither.
func New(address, token string, opts ...Option) (*Client, error) {
	c := newClient(token)
	switch socket, unix := strings.CutPrefix(address, "unix:"); {
	case unix && socket != "":
		c.useSocket(socket)
	case isBaseURL(address):
		c.base = strings.TrimRight(address, "/")
		c.transport.DialContext = (&net.Dialer{Timeout: connectTimeout}).DialContext
		c.transport.Proxy = http.ProxyFromEnvironment
	default:
		return nil, fmt.Errorf("address %q: write http://HOST:PORT, https://HOST:PORT or unix:PATH", address)
	}
	for _, opt := range opts {
		opt(c)
	}
	return c, nil
}

// DefaultURL is where a daemon listens unless it is told otherwise.
const DefaultURL = "http://127.0.0.1:8900"

// FromEnv makes a client of the daemon that LLM_SANDBOX_URL and LLM_SANDBOX_TOKEN name.
func FromEnv(opts ...Option) (*Client, error) {
	c, err := New(cmp.Or(os.Getenv("LLM_SANDBOX_URL"), DefaultURL), os.Getenv("LLM_SANDBOX_TOKEN"), opts...)
	if err != nil {
		return nil, fmt.Errorf("LLM_SANDBOX_URL: %w", err)
	}
	return c, nil
}

func newClient(token string) *Client {
	transport := &http.Transport{
		ForceAttemptHTTP2:   true,
		TLSHandshakeTimeout: connectTimeout,
		IdleConnTimeout:     idleTimeout,
		MaxIdleConnsPerHost: maxIdleConns,
	}
	return &Client{token: token, transport: transport, http: &http.Client{
		Transport: transport,
		// Following a redirect could turn a POST into a GET that seems to succeed.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func (c *Client) useSocket(socket string) {
	c.base = "http://localhost"
	c.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "unix", socket)
	}
}

func isBaseURL(address string) bool {
	u, err := url.Parse(address)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && !strings.ContainsAny(address, "?#")
}

// CloseIdleConnections closes the connections that are kept for later calls.
func (c *Client) CloseIdleConnections() { c.transport.CloseIdleConnections() }

// Health returns nil if the daemon is alive.
func (c *Client) Health(ctx context.Context) error {
	return c.do(ctx, http.MethodGet, "/healthz", nil)
}

// Ready returns nil if the daemon can create sessions, and else the reason.
func (c *Client) Ready(ctx context.Context) error {
	return c.do(ctx, http.MethodGet, "/readyz", nil)
}

// call sends body, unless it is nil, as JSON and decodes the reply.
func call[Reply any](ctx context.Context, c *Client, method, target string, body any) (Reply, error) {
	return callWith[Reply](ctx, c, method, target, body, nil)
}

// do is call for a route that gives nothing back.
func (c *Client) do(ctx context.Context, method, target string, body any) error {
	_, err := call[struct{}](ctx, c, method, target, body)
	return err
}

func callWith[Reply any](ctx context.Context, c *Client, method, target string, body any, header http.Header) (reply Reply, err error) {
	resp, err := c.open(ctx, method, target, body, header)
	if err != nil {
		return reply, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes+1))
	switch {
	case len(data) > maxReplyBytes:
		err = errors.New("it is over 1 GiB")
	case err == nil:
		err = json.Unmarshal(data, &reply)
	}
	if err != nil {
		route, _, _ := strings.Cut(target, "?")
		return reply, fmt.Errorf("read the reply to %s %s: %w", method, route, err)
	}
	return reply, nil
}

// open gives a reply that is still to be read, or its refusal. It sends an io.Reader as it is, and
// any other body but nil as JSON.
func (c *Client) open(ctx context.Context, method, target string, body any, header http.Header) (*http.Response, error) {
	content, contentType := io.Reader(nil), ""
	switch body := body.(type) {
	case nil:
	case io.Reader:
		// net/http would close it, which is its owner's to do.
		content, contentType = struct{ io.Reader }{body}, "application/octet-stream"
	default:
		text := new(bytes.Buffer)
		encoder := json.NewEncoder(text)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(body); err != nil {
			return nil, fmt.Errorf("encode the request: %w", err)
		}
		content, contentType = text, "application/json"
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+target, content)
	if err != nil {
		return nil, err
	}
	if contentType != "" {
		req.Header.Set("Content-Type", contentType)
	}
	maps.Copy(req.Header, header)
	c.authorize(req.Header)
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, err
	}
	c.passWarnings(ctx, resp.Header)
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent {
		defer resp.Body.Close()
		return nil, refusal(resp)
	}
	return resp, nil
}

func (c *Client) authorize(header http.Header) {
	if c.token != "" {
		header.Set("Authorization", "Bearer "+c.token)
	}
}
