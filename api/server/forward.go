package server

import (
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"slices"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/fleet"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

// blocklist holds the beginnings of header names.
type blocklist []string

// farReaching headers would let a sandbox's server act on other origins, or on a proxy or a cache in front.
var farReaching = blocklist{
	"Alt-Svc", "Clear-Site-Data", "Strict-Transport-Security", "Nel", "Report-To", "Reporting-Endpoints",
	fleet.NodeHeader, "Set-Login", "Sec-Session-", "Secure-Session-",
	"X-Accel-", "X-Sendfile", "X-Lighttpd-", "X-Reproxy-", "Surrogate-", "Cdn-Cache-Control", "Cloudflare-Cdn-Cache-Control",
	"Set-Cookie", "Location", "Cache-Control", // A safe form of these may be put back.
}

func (b blocklist) drop(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		name = strings.TrimPrefix(name, http.TrailerPrefix)
		return slices.ContainsFunc(b, func(blocked string) bool { return strings.HasPrefix(name, blocked) })
	})
}

// forward passes the request to a server in the sandbox, which is as hostile as any code there. confine edits
// the reply's headers, and its trailers lose those that are blocked. An error says why no reply came.
func (c *call) forward(conn net.Conn, blocked blocklist, rewrite func(*httputil.ProxyRequest), confine func(http.Header)) (failure error) {
	proxy := httputil.ReverseProxy{
		Rewrite: rewrite,
		Transport: finalReplies{&http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return pacedConn{conn}, nil },
			DisableKeepAlives: true, DisableCompression: true,
			MaxResponseHeaderBytes: maxHeaderBytes, ResponseHeaderTimeout: time.Duration(c.settings.MaxExecSeconds) * time.Second,
		}},
		ModifyResponse: func(reply *http.Response) error {
			if c.status = reply.StatusCode; c.status < 100 { // net/http would panic.
				return fmt.Errorf("invalid status %03d", c.status)
			}
			blocked.drop(reply.Trailer)
			confine(reply.Header)
			c.keepOneID(reply)
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { c.status, failure = 0, err },
		ErrorLog:     log.New(io.Discard, "", 0),
	}
	if proxy.ServeHTTP(c.exchange.Reply, c.r); failure == nil { // Otherwise the headers are this host's own, and unsent.
		blocked.drop(c.w.Header()) // Trailers wait there until the handler returns.
	}
	return failure
}

// pacedConn gives up on a server that stops reading. A caller's hang-up would wait behind the
// rest of its body, and never be seen.
type pacedConn struct{ net.Conn }

func (c pacedConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(ingress.StreamTimeout)) // If it is closed, Write says so.
	return c.Conn.Write(p)
}

// finalReplies skips 1xx replies, which ReverseProxy would pass on with all their headers.
type finalReplies struct{ *http.Transport }

func (t finalReplies) RoundTrip(r *http.Request) (*http.Response, error) {
	httptrace.ContextClientTrace(r.Context()).Got1xxResponse = nil
	return t.Transport.RoundTrip(r)
}
