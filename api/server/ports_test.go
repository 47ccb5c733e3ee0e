package server

import (
	"net/http"
	"net/url"
	"reflect"
	"testing"
)

const portPrefix = session + "/ports/8000"

var innerURL = &url.URL{Scheme: "http", Host: "127.0.0.1:8000", Path: "/dir/page"}

func TestConfineDropsHeadersThatActOnTheOrigin(t *testing.T) {
	header := http.Header{"Content-Type": {"text/html"}, "X-Own": {"a", "b"}}
	for _, name := range []string{
		"set-cookie", "Set-Cookie2", "Refresh", "Link", "Alt-Svc", "Clear-Site-Data", "Strict-Transport-Security",
		"Service-Worker-Allowed", "Access-Control-Allow-Origin", "WWW-Authenticate", "NEL", "Report-To", "Reporting-Endpoints",
		"Content-Security-Policy", "Content-Security-Policy-Report-Only", "X-Content-Type-Options", "X-Accel-Redirect", "X-Sendfile",
	} {
		header.Add(name, "hostile")
	}
	confine(header, innerURL, portPrefix)
	want := http.Header{
		"Content-Type": {"text/html"}, "X-Own": {"a", "b"},
		"Cache-Control": {"no-store"}, "Content-Security-Policy": {"sandbox"}, "X-Content-Type-Options": {"nosniff"},
	}
	if !reflect.DeepEqual(header, want) {
		t.Errorf("got %v, want %v", header, want)
	}
}

func TestConfineKeepsRedirectsBelowThePrefix(t *testing.T) {
	const dropped = ""
	for location, want := range map[string]string{
		"/a?b=c#d":                 portPrefix + "/a?b=c#d",
		"next":                     portPrefix + "/dir/next",
		"../../../../exec":         portPrefix + "/exec",
		"http://127.0.0.1:8000":    portPrefix + "/",
		"http://localhost:8000/a/": portPrefix + "/a/",
		portPrefix + "/a":          portPrefix + "/a",
		`/\..\..\exec`:             portPrefix + "/%5C..%5C..%5Cexec",
		"/a%2Fb%20c":               portPrefix + "/a%2Fb%20c",

		"":                                 dropped,
		"/%2e%2e/%2e%2e/exec":              dropped,
		"/..%2F..%2Fexec":                  dropped,
		"/a%2Fb%2Fc/%2e%2e/%2e%2e/9000":    dropped,
		portPrefix + "1/a":                 dropped,
		"//other.example/":                 dropped,
		"http://127.0.0.1:8900/sessions":   dropped,
		"http://127.0.0.1:8000@a.example/": dropped,
		"https://127.0.0.1:8000/":          dropped,
		"javascript:alert(1)":              dropped,
		"/%zz":                             dropped,
	} {
		header := http.Header{"Location": {location, "http://second.example/"}}
		confine(header, innerURL, portPrefix)
		if got := header.Values("Location"); header.Get("Location") != want || len(got) > 1 {
			t.Errorf("%q: got %q, want %q", location, got, want)
		}
	}
}
