package server

import (
	"cmp"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

// portPattern ends in all the rest of the path.
const portPattern = "/sessions/{id}/ports/{port}/{path}"

// blockedHeaders adds those that act on a whole origin, which here is the API's.
var blockedHeaders = slices.Concat(farReaching, blocklist{
	"Refresh", "Link", "Service-Worker-Allowed", "Access-Control-", "Www-Authenticate",
	"Content-Security-Policy", "X-Content-Type-Options", // confine sets these itself
})

// proxyPort passes a request to a server in the sandbox.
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

	rewrite := func(r *httputil.ProxyRequest) {
		r.Out.URL, r.Out.Host = inner, ""
		r.Out.Header.Del("Authorization")
		ingress.DropTokens(r.Out.Header, c.settings.Token, c.settings.PreviousToken)
		r.Out.Header.Del("Cookie")
		r.Out.Header.Set("X-Forwarded-Prefix", prefix)
	}
	var failure error
	err = c.service.Dial(c.ctx(), id, uint16(port), func(conn net.Conn) error {
		if err := c.forward(conn, blockedHeaders, rewrite, func(header http.Header) { confine(header, inner, prefix) }); err != nil {
			failure = api.Errorf(api.CodeBackend, "the server on port %d gave no HTTP reply: %.200q", port, err.Error())
		}
		return nil
	})
	return cmp.Or(err, failure)
}

// confine keeps the headers of a reply from reaching beyond the prefix.
func confine(header http.Header, inner *url.URL, prefix string) {
	location := header.Get("Location")
	blockedHeaders.drop(header)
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
