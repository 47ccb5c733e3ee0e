package server

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/e2b"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

// visitRoute takes every request whose host lies under the previews' domain. That host is a
// secret, and the session's id is one to the visitor.
var visitRoute = route{pattern: "preview", access: visitor, handle: extended(visit)}

// visitorHeader is how a proxy says that a request must not reach the API, whatever its host.
const visitorHeader = "X-Sandbox-Visitor"

func isVisit(r *http.Request, domain string) bool {
	_, under := previewName(r.Host, domain)
	return under || r.Header.Get(visitorHeader) != ""
}

// previewName gives what a host has before the domain, and whether it lies under that. A proxy
// may part a host from its port at another colon, so each part counts.
func previewName(host, domain string) (name string, under bool) {
	for part := range strings.SplitSeq(strings.ToLower(host), ":") {
		if name, under = strings.CutSuffix(strings.TrimRight(part, "."), "."+domain); under && domain != "" {
			return name, true
		}
	}
	return "", false
}

func visit(c *call, service previewService) action {
	name, _ := previewName(c.r.Host, c.settings.PreviewDomain.Name)
	return func() error {
		id, p, err := c.findPreview(service, name)
		if err != nil {
			return err
		}
		c.session = id
		if err := c.exchange.AdmitVisit(id); err != nil {
			return err
		}
		if c.r.Body != http.NoBody {
			c.r.Body = c.streamBody()
		}
		port := strconv.Itoa(int(p.Port))
		return service.Visit(c.ctx(), id, p, func(ctx context.Context, conn net.Conn) error {
			// A visitor that neither reads nor closes must not outlast the cut.
			defer context.AfterFunc(ctx, c.exchange.Abort)()
			err := c.forward(conn, blockedInPreviews,
				func(r *httputil.ProxyRequest) { c.makeLocal(r, name, port) },
				func(header http.Header) { confineToOrigin(header, port) })
			if err != nil { // Its text may quote the server or the visitor, and so the name.
				return api.Errorf(api.CodeBackend, "the server on port %s gave no HTTP reply", port)
			}
			return nil
		})
	}
}

func (c *call) findPreview(service previewService, name string) (id string, _ daemon.Preview, _ error) {
	if id, port, ok := e2b.ParsePortName(name); ok && c.daemon() != nil {
		return id, daemon.OpenPort(port), e2b.AdmitVisitor(c.r, c.daemon(), id)
	}
	return service.FindPreview(name)
}

// makeLocal makes a request look as if the browser ran in the sandbox, which is what a
// development server accepts. Another site's Origin stays, for the server to refuse.
func (c *call) makeLocal(r *httputil.ProxyRequest, name, port string) {
	local := "localhost:" + port
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery, r.Out.Host = "http", local, r.In.URL.RawQuery, ""
	for _, key := range []string{"Origin", "Referer"} {
		if from, err := url.Parse(r.Out.Header.Get(key)); err == nil {
			if fromName, under := previewName(from.Host, c.settings.PreviewDomain.Name); under && fromName == name {
				from.Scheme, from.Host = "http", local
				r.Out.Header.Set(key, from.String())
			}
		}
	}
	blocklist{"X-Forwarded-", visitorHeader}.drop(r.Out.Header) // Those of a proxy in front would contradict Host.
	ingress.DropTokens(r.Out.Header, c.settings.Token, c.settings.PreviousToken)
}

// blockedInPreviews adds those that confineToOrigin sets itself.
var blockedInPreviews = slices.Concat(farReaching, blocklist{"Referrer-Policy", "Origin-Agent-Cluster", "X-Robots-Tag"})

// confineToOrigin keeps the headers of a reply from reaching beyond the preview's origin.
func confineToOrigin(header http.Header, port string) {
	cookies, location := header.Values("Set-Cookie"), header.Get("Location")
	noStore := strings.Contains(strings.ToLower(strings.Join(header.Values("Cache-Control"), ",")), "no-store")
	blockedInPreviews.drop(header)
	setPreviewHeaders(header, noStore)
	for _, cookie := range cookies {
		header.Add("Set-Cookie", hostOnly(cookie))
	}
	if location != "" {
		header.Set("Location", withoutLoopback(location, port))
	}
}

func setPreviewHeaders(header http.Header, noStore bool) {
	// With no-referrer, a browser would send "Origin: null" with the page's own forms.
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Origin-Agent-Cluster", "?1") // It turns document.domain off.
	header.Set("X-Robots-Tag", "noindex")
	header.Set("Cache-Control", "private, no-cache") // No cache may answer for a preview that has ended.
	if noStore {
		header.Set("Cache-Control", "no-store")
	}
}

// cookieAttributes are all that browsers know but Domain.
var cookieAttributes = []string{"path", "expires", "max-age", "secure", "httponly", "samesite", "partitioned", "priority"}

func hostOnly(cookie string) string {
	parts := strings.Split(cookie, ";")
	kept := slices.DeleteFunc(parts[1:], func(attribute string) bool {
		name, _, _ := strings.Cut(attribute, "=")
		return !slices.Contains(cookieAttributes, strings.ToLower(strings.TrimSpace(name)))
	})
	return strings.Join(parts[:1+len(kept)], ";")
}

// withoutLoopback makes a redirect relative if it leads to the server's own port.
func withoutLoopback(location, port string) string {
	target, err := url.Parse(location)
	if err != nil || !slices.Contains([]string{"localhost", "127.0.0.1", "0.0.0.0", "::1"}, strings.ToLower(target.Hostname())) {
		return location
	}
	if target.Port() != port && (target.Port() != "" || port != "80") {
		return location
	}
	target.Scheme, target.User, target.Host = "", nil, ""
	switch relative := target.String(); {
	case target.Path == "":
		return "/" + relative
	case strings.HasPrefix(relative, "//"): // It would name a host.
		return "/." + relative
	default:
		return relative
	}
}

// refuseVisitor answers a person, who is told nothing of the session.
func (c *call) refuseVisitor(code api.Code) {
	status, text := http.StatusServiceUnavailable, "This preview is paused or busy. Try again later."
	switch statuses[code] {
	case http.StatusNotFound:
		status, text = http.StatusNotFound, "Not Found"
	case http.StatusForbidden:
		status, text = http.StatusForbidden, "This preview needs its traffic token."
	case http.StatusBadGateway:
		status, text = http.StatusBadGateway, "The server behind this preview is not running, or gave no reply."
	case http.StatusInternalServerError:
		status, text = http.StatusInternalServerError, "Internal Server Error"
	default:
		c.w.Header().Set("Retry-After", "5")
	}
	setPreviewHeaders(c.w.Header(), true)
	c.awaitNoBody()
	_ = c.send(status, "text/plain; charset=utf-8", []byte(text+"\n")) // Nobody is left to tell if this fails.
}

// awaitNoBody has the reply sent at once. To keep the connection, net/http would first read the rest of the request.
func (c *call) awaitNoBody() {
	if c.r.ContentLength != 0 {
		c.w.Header().Set("Connection", "close")
	}
}
