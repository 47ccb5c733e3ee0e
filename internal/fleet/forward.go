package fleet

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"sync"
	"sync/atomic"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

// Forwarding says how a request is passed on.
type Forwarding struct {
	// Body, unless it is nil, takes the place of a body that has been read.
	Body []byte
	// Header is set last, so that the caller cannot have it dropped as a header of its connection.
	Header http.Header
	// Accept sees the reply before the caller does. After an error the caller is sent nothing.
	Accept func(*http.Response) error
}

// Forward passes r to the peer, once, and the reply to w as it comes. After an error nothing has been written
// to w, and CodePeerUnavailable says that the peer has done nothing. If the reply breaks off, it panics
// with [http.ErrAbortHandler].
func (p *Peer) Forward(w http.ResponseWriter, r *http.Request, how Forwarding) (failure error) {
	proxy := httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = p.url.Scheme, p.url.Host, r.In.URL.RawQuery
			maps.Copy(r.Out.Header, how.Header)
			if how.Body != nil {
				setBody(r.Out, how.Body)
			}
		},
		Transport:      sendOnce{p},
		ModifyResponse: how.Accept,
		ErrorHandler:   func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
		ErrorLog:       unlogged,
		BufferPool:     buffers{},
	}
	proxy.ServeHTTP(pacedUpgrade{w}, r)
	switch {
	case failure == nil, api.CodeOf(failure) != "":
		return failure
	case r.Context().Err() != nil:
		return r.Context().Err()
	default:
		return api.Errorf(api.CodeBackend, "host %s of the fleet gave no reply to the call, which may have run: %.200q", p.Node, failure.Error())
	}
}

// setBody gives r a body that net/http knows to be in memory, and so sends in one write with the headers.
func setBody(r *http.Request, body []byte) {
	r.Header.Del("Expect")
	r.Body, r.ContentLength, r.TransferEncoding, r.Trailer = nil, int64(len(body)), nil, nil
	if len(body) > 0 {
		r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		r.Body, _ = r.GetBody()
	}
}

// sendOnce tells a request that the peer cannot have acted on from one that it may have.
type sendOnce struct{ *Peer }

func (p sendOnce) RoundTrip(r *http.Request) (reply *http.Response, err error) {
	ctx, sent := r.Context(), new(atomic.Bool)
	// This takes the place of ReverseProxy's own trace, which passes on a 100 Continue. net/http sends that
	// when the body is first read.
	*httptrace.ContextClientTrace(ctx) = httptrace.ClientTrace{WroteHeaderField: func(string, []string) { sent.Store(true) }}
	if err = p.reach(ctx); err == nil {
		reply, err = p.roundTrip(r.WithContext(context.WithValue(ctx, sentKey{}, sent)))
	}
	if _, misdirected := errors.AsType[wrongNode](err); err != nil && ctx.Err() == nil && (misdirected || !sent.Load()) {
		return nil, p.unavailable(err)
	}
	return reply, err
}

// pacedUpgrade gives an upgraded connection the deadline that other streams have.
type pacedUpgrade struct{ http.ResponseWriter }

func (w pacedUpgrade) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w pacedUpgrade) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	return pacedConn{conn, ingress.StreamTimeout}, buffered, err
}

// unlogged takes ReverseProxy's own messages, which may quote a request.
var unlogged = log.New(io.Discard, "", 0)

type buffer = [32 << 10]byte

var bufferPool = sync.Pool{New: func() any { return new(buffer) }}

type buffers struct{}

func (buffers) Get() []byte  { return bufferPool.Get().(*buffer)[:] }
func (buffers) Put(b []byte) { bufferPool.Put((*buffer)(b)) }
