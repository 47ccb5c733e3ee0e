package services

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
)

// pool names the requests that may share a connection. An upstream that leaves a body unread takes it
// for the start of the next request, which must not bring another key's or service's credentials.
type pool struct{ owner, service, ca string }

// transport follows no redirect and no proxy variable. It speaks HTTP/1.1, since on a shared
// HTTP/2 connection a sandbox that does not read would hold megabytes, and stall the others.
type transport struct{ base *http.Transport }

func (p *Proxy) transport(of pool) transport {
	if known, ok := p.transports.Load(of); ok {
		return known.(transport)
	}
	var trust tls.Config
	if of.ca != "" {
		trust.RootCAs = x509.NewCertPool()
		trust.RootCAs.AppendCertsFromPEM([]byte(of.ca))
	}
	plain := &net.Dialer{Timeout: dialTimeout}
	secure := &tls.Dialer{NetDialer: plain, Config: &trust}
	known, _ := p.transports.LoadOrStore(of, transport{&http.Transport{
		DialContext: withinRequest(plain.DialContext), DialTLSContext: withinRequest(secure.DialContext),
		ResponseHeaderTimeout: replyTimeout, MaxResponseHeaderBytes: maxHeaderBytes,
		IdleConnTimeout: headerTimeout, MaxIdleConnsPerHost: 32, DisableCompression: true,
	}})
	return known.(transport)
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	// ReverseProxy would pass 1xx replies on, with all their headers.
	httptrace.ContextClientTrace(r.Context()).Got1xxResponse = nil
	r = r.WithContext(context.WithValue(r.Context(), requestKey{}, r.Context()))
	if r.Body != nil {
		r.Body = requestBody{r.Body}
	}
	return t.base.RoundTrip(r)
}

// requestKey leads from the context of a dial to that of its request.
type requestKey struct{}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// withinRequest ends a dial with its request. net/http would let it go on, where no limit counts it.
func withinRequest(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		return dial(ctx.Value(requestKey{}).(context.Context), network, address)
	}
}

var errBadBody = errors.New("the request's body is malformed")

// requestBody fails with errBadBody, so that the upstream is not blamed.
type requestBody struct{ io.ReadCloser }

func (b requestBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = errBadBody
	}
	return n, err
}
