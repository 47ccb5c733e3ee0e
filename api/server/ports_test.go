package server

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"testing"
)

// Dial reaches a server that answers with what its X-Reply header holds, and that reads no large body.
func (sleeper) Dial(ctx context.Context, _ string, _ uint16, use func(net.Conn) error) error {
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		if r, err := http.ReadRequest(bufio.NewReader(far)); err == nil && r.ContentLength <= largest {
			_, _ = io.Copy(io.Discard, r.Body)
			_, _ = io.WriteString(far, strings.ReplaceAll(r.Header.Get("X-Reply"), "|", "\r\n"))
		}
	}()
	if err := use(near); err != nil {
		return err
	}
	return ctx.Err()
}

// proxied gives the bytes that a caller gets when the sandbox's server sends reply, whose lines end in "|".
func (p *pipes) proxied(reply string) string {
	return p.whole(strings.Replace(head("GET "+portPrefix+"/", 0), "Host:", "Connection: close\r\nX-Reply: "+reply+"\r\nHost:", 1))
}

// whole gives all that comes in answer to a request.
func (p *pipes) whole(request string) string {
	near, far := net.Pipe()
	p.incoming <- far
	_, _ = io.WriteString(near, request)
	got, _ := io.ReadAll(near) // At once: the proxy writes under a mutex, which stops simulated time.
	return string(got)
}

func TestBlockedHeadersPassInNoPartOfAReply(t *testing.T) {
	const hostile = "Set-Cookie: hostile|x-accel-redirect: hostile|Location: //hostile|Cache-Control: hostile|"
	const chunked, body = "HTTP/1.1 200 OK|Transfer-Encoding: chunked|", "|2|hi|0|"
	for name, reply := range map[string]string{
		"an early hint":        "HTTP/1.1 103 Early Hints|" + hostile + "|" + chunked + body + "X-Sum: kept||",
		"a continue":           "HTTP/1.1 100 Continue|" + hostile + "|" + chunked + body + "X-Sum: kept||",
		"an announced trailer": chunked + "Trailer: X-Sum, Set-Cookie, X-Accel-Redirect, Location, Cache-Control|" + body + hostile + "X-Sum: kept||",
		"a sudden trailer":     chunked + body + hostile + "X-Sum: kept||",
	} {
		underLoad(t, func(t *testing.T, p *pipes) {
			got := p.proxied(reply)
			if strings.Contains(got, "hostile") || strings.Contains(got, "Set-Cookie") || !strings.Contains(got, "X-Sum: kept") {
				t.Errorf("%s: got %q", name, got)
			}
		})
	}
}

func TestAnInvalidStatusIsABadGateway(t *testing.T) {
	for status, want := range map[string]string{"000": "502", "099": "502", "+20": "502", "101": "502", "1000": "502", "600": "600", "999": "999"} {
		underLoad(t, func(t *testing.T, p *pipes) {
			if got := p.proxied("HTTP/1.1 " + status + " Odd|Content-Length: 0||"); !strings.HasPrefix(got, "HTTP/1.1 "+want) {
				t.Errorf("%s: got %q, want %s", status, got, want)
			}
		})
	}
}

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
