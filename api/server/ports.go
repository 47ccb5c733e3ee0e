package server

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

// portPattern ends in all the rest of the path.
const portPattern = "/sessions/{id}/ports/{port}/{path}"

// blockedHeaders would let a sandbox's server act on the whole origin, or on a proxy in front.
var blockedHeaders = []string{
	"Set-Cookie", "Refresh", "Link", "Alt-Svc", "Clear-Site-Data", "Strict-Transport-Security", "Service-Worker-Allowed",
	"Access-Control-", "Content-Security-Policy", "Www-Authenticate", "Nel", "Report-To", "Reporting-Endpoints", "X-Accel-", "X-Sendfile",
	"Location", "Cache-Control", "X-Content-Type-Options", // confine sets these itself
}

// proxyPort passes a request to a server in the sandbox, which is as hostile as any code there.
func proxyPort(c *call) action {
	id, field := c.sessionID(), c.param("port")
	port, err := strconv.ParseUint(field.text, 10, 16)
	if err != nil || port == 0 {
		field.fault("int_parsing", "Port should be from 1 to 65535")
	}
	if c.r.Body != http.NoBody {
		c.r.Body = c.streamBody()
	}
	return func() error { return c.proxy(id, port, "/sessions/"+id+"/ports/"+field.text) }
}

func (c *call) proxy(id string, port uint64, prefix string) error {
	// What follows the port, as it was written.
	parts := strings.SplitN(c.r.URL.EscapedPath(), "/", 6)
	inner, err := url.Parse("http://127.0.0.1:" + strconv.FormatUint(port, 10) + "/" + parts[len(parts)-1])
	if err != nil || len(parts) < 6 {
		return noRoute(c)
	}
	inner.RawQuery = c.r.URL.RawQuery

	var failure error
	err = c.service.Dial(c.ctx(), id, uint16(port), func(conn net.Conn) error {
		proxy := httputil.ReverseProxy{
			Rewrite: func(r *httputil.ProxyRequest) {
				r.Out.URL, r.Out.Host = inner, ""
				r.Out.Header.Del("Authorization")
				r.Out.Header.Del("Cookie")
				r.Out.Header.Set("X-Forwarded-Prefix", prefix)
			},
			Transport: finalReplies{&http.Transport{
				DialContext:       func(context.Context, string, string) (net.Conn, error) { return pacedConn{conn}, nil },
				DisableKeepAlives: true, DisableCompression: true,
				MaxResponseHeaderBytes: maxHeaderBytes, ResponseHeaderTimeout: time.Duration(c.settings.MaxExecSeconds) * time.Second,
			}},
			ModifyResponse: func(reply *http.Response) error {
				if c.status = reply.StatusCode; c.status < 100 { // net/http would panic.
					return fmt.Errorf("invalid status %03d", c.status)
				}
				dropBlocked(reply.Trailer)
				confine(reply.Header, inner, prefix)
				return nil
			},
			ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
				c.status, failure = 0, api.Errorf(api.CodeBackend, "the server on port %d gave no HTTP reply: %.200q", port, err.Error())
			},
			ErrorLog: log.New(io.Discard, "", 0),
		}
		proxy.ServeHTTP(c.exchange.Reply, c.r)
		dropBlocked(c.w.Header()) // Trailers wait there until the handler returns.
		return nil
	})
	return cmp.Or(err, failure)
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

func dropBlocked(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		name = strings.TrimPrefix(name, http.TrailerPrefix)
		return slices.ContainsFunc(blockedHeaders, func(blocked string) bool { return strings.HasPrefix(name, blocked) })
	})
}

// confine keeps the headers of a reply from reaching beyond the prefix.
func confine(header http.Header, inner *url.URL, prefix string) {
	location := header.Get("Location")
	dropBlocked(header)
	header.Set("Content-Security-Policy", "sandbox")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store") // A shared cache would serve it without the token.
	target, err := inner.Parse(location)
	if location == "" || err != nil || target.Scheme != "http" || (target.Host != inner.Host && target.Host != "localhost:"+inner.Port()) {
		return
	}
	// A server that honours X-Forwarded-Prefix has added it already.
	below := func(path string) string { return prefix + strings.TrimPrefix(cmp.Or(path, "/"), prefix) }
	outer := &url.URL{Path: below(target.Path), RawPath: below(target.EscapedPath()), RawQuery: target.RawQuery, Fragment: target.Fragment}
	// Parse has resolved the plain dots. Any that are left were escaped, and a browser would follow them.
	if strings.HasPrefix(outer.Path+"/", prefix+"/") && !strings.Contains(outer.Path+"/", "/../") {
		header.Set("Location", outer.String())
	}
}
