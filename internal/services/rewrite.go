package services

import (
	"errors"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

// steering holds the beginnings of the headers from which servers take another host, path,
// method or client than the request's own.
var steering = []string{
	"forwarded", "x-forwarded-", "x-host", "x-original-", "x-rewrite-url", "x-override-url", "x-envoy-", "destination",
	"x-http-method", "x-method-override",
	"x-real-ip", "client-ip", "x-client-ip", "true-client-ip", "x-cluster-client-ip", "x-originating-ip", "sudo", "impersonate-",
}

func steers(name string) bool {
	name = config.FoldHeader(name)
	return slices.ContainsFunc(steering, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// CheckHeaders refuses headers that a caller may not add. Its error quotes none of them.
func CheckHeaders(headers map[string]string) error {
	seen := map[string]bool{}
	for name, value := range headers {
		if err := config.CheckHeader(name, value); err != nil {
			return err
		}
		if steers(name) {
			return errors.New("a header should not be X-Forwarded-*, or another that stands for the host, the path, the method or the client")
		}
		if seen[config.FoldHeader(name)] {
			return errors.New("a header should have one spelling only")
		}
		seen[config.FoldHeader(name)] = true
	}
	return nil
}

// checkRequest gives nil for a request that may go to the service.
func checkRequest(r *http.Request, service *config.Service) *refusal {
	switch {
	case !slices.Contains(service.Methods, r.Method):
		return &refusal{http.StatusMethodNotAllowed, "it takes only " + strings.Join(service.Methods, ", ")}
	case !strings.HasPrefix(r.RequestURI, "/"):
		return &refusal{http.StatusBadRequest, "it is not a proxy: use its URL as the base URL"}
	case strings.Contains(strings.ToLower(r.Header.Get("Upgrade")), "websocket"):
		return &refusal{http.StatusNotImplemented, "WebSockets are not passed on: use HTTP, whose replies may stream"}
	case r.ContentLength != 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead):
		return &refusal{http.StatusBadRequest, "a GET or a HEAD may have no body: use POST"}
	case !config.PlainPath(r.URL.Path):
		return &refusal{http.StatusBadRequest, "a path may have no dot segment, //, ; or backslash, however it is encoded"}
	case !below(r.URL, service):
		return &refusal{http.StatusForbidden, "it has only the paths below " + service.URL.EscapedPath() + "/"}
	}
	return nil
}

func below(target *url.URL, service *config.Service) bool {
	return strings.HasPrefix(target.EscapedPath()+"/", service.URL.EscapedPath()+"/")
}

// header is only removed if its value is empty.
type header struct{ name, value string }

// addedHeaders gives them by their folded names. The operator's win.
func addedHeaders(route Route, service *config.Service) map[string]header {
	added := map[string]header{}
	for _, headers := range []map[string]string{route.Headers, service.Headers} {
		for name, value := range headers {
			added[config.FoldHeader(name)] = header{name, value}
		}
	}
	return added
}

// direct sends a request to the service. ReverseProxy has already dropped the headers that
// Connection names, so that cannot strip an added one.
func direct(r *httputil.ProxyRequest, service *config.Service, added map[string]header) {
	in := r.In.URL
	r.Out.URL = &url.URL{Scheme: service.URL.Scheme, Host: service.URL.Host, Path: in.Path, RawPath: in.RawPath, RawQuery: in.RawQuery}
	r.Out.Host, r.Out.Trailer = "", nil
	// With other methods an upstream may leave the body unread, and take it for the start of the next request.
	r.Out.Close = r.In.ContentLength != 0 && !slices.Contains([]string{http.MethodPost, http.MethodPut, http.MethodPatch}, r.In.Method)
	maps.DeleteFunc(r.Out.Header, func(name string, _ []string) bool {
		_, replaced := added[config.FoldHeader(name)]
		return replaced || steers(name) || config.CheckHeader(name, "") != nil
	})
	for _, h := range added {
		if h.value != "" {
			r.Out.Header.Set(h.name, h.value)
		}
	}
}

// withheld are the headers of a reply that may stand in for a credential, or name another way to the upstream.
var withheld = []string{"set-cookie", "set-cookie2", "authentication-info", "alt-svc"}

// confine makes a reply's headers fit for the sandbox, which finds the service at origin.
func confine(reply *http.Response, service *config.Service, origin string, added map[string]header) {
	reply.Trailer = nil
	maps.DeleteFunc(reply.Header, func(name string, _ []string) bool {
		name = config.FoldHeader(name)
		_, echoed := added[name]
		return echoed && !strings.HasPrefix(name, "content-") || slices.Contains(withheld, name)
	})
	target, err := reply.Location()
	if err != nil || !sameServer(target, &service.URL) {
		return
	}
	target.User = nil
	location := target.String()
	if below(target, service) {
		target.Scheme, target.Host = "", ""
		location = origin + "/" + strings.TrimPrefix(target.String(), "/")
	}
	reply.Header.Set("Location", location)
}

// sameServer disregards the scheme, which a server behind a load balancer often gets wrong.
func sameServer(a, b *url.URL) bool {
	usual := func(u *url.URL) bool { return u.Port() == "" || u.Port() == "80" || u.Port() == "443" }
	return strings.EqualFold(a.Hostname(), b.Hostname()) && (a.Port() == b.Port() || usual(a) && usual(b))
}
