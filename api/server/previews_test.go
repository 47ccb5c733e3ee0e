package server

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

const testDomain = "preview.example"

// Each name that begins with "live" is a preview, in a session of its own.
func (sleeper) FindPreview(name string) (string, daemon.Preview, error) {
	if !strings.HasPrefix(name, "live") {
		return "", daemon.Preview{}, api.Errorf(api.CodeRouteNotFound, "none")
	}
	return "of " + name, daemon.Preview{Name: name, Port: 8000}, nil
}

// Visit is Dial, for a preview that is revoked after a minute.
func (s sleeper) Visit(ctx context.Context, id string, p daemon.Preview, use func(context.Context, net.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return s.Dial(ctx, id, p.Port, func(conn net.Conn) error { return use(ctx, conn) })
}

func (sleeper) CreatePreview(_ context.Context, _ string, port uint16, _ bool) (daemon.Preview, error) {
	return daemon.Preview{ID: testID, Name: "live", Port: port}, nil
}

func (sleeper) Previews(context.Context, string) ([]daemon.Preview, error) { return nil, nil }
func (sleeper) DeletePreview(context.Context, string, string) error        { return nil }

// visit asks a preview for that reply, whose lines end in "|".
func (p *pipes) visit(name, reply string, headers ...string) net.Conn {
	return p.open("GET / HTTP/1.1\r\nHost: " + name + "." + testDomain + "\r\n" + strings.Join(append(headers, "X-Reply: "+reply), "\r\n") + "\r\n\r\n")
}

func TestPreviewURLs(t *testing.T) {
	const refused = ""
	for _, tt := range []struct {
		scheme, port, host, listen, want string
		tls                              bool
	}{
		{host: "127.0.0.1:8900", want: "http://live.preview.example:8900/"},
		{host: "[::1]:9000", tls: true, want: "https://live.preview.example:9000/"},
		{host: "api.example", want: "http://live.preview.example/"},
		{scheme: "https", host: "api.example:8900", want: "https://live.preview.example/"},
		{scheme: "http", port: "81", host: "api.example:8900", tls: true, want: "http://live.preview.example:81/"},
		{port: "81", host: "api.example:8900", want: "http://live.preview.example:81/"},
		{listen: "unix:80,127.0.0.1:8901", host: "localhost", want: "http://live.preview.example:8901/"},
		{listen: "unix:/run/api.sock", scheme: "https", want: "https://live.preview.example/"},
		{listen: "unix:/run/api.sock,127.0.0.1:0", want: refused},
	} {
		s, w, r := sleeper{newRecorder()}, httptest.NewRecorder(), request(t, "POST "+session+"/previews", `{"port":"8000"}`)
		s.settings.PreviewDomain, r.Host = config.PreviewDomain{Scheme: tt.scheme, Name: testDomain, Port: tt.port}, tt.host
		if tt.tls {
			s.settings.TLSCert = "cert.pem"
		}
		if s.settings.Listen = strings.Split(tt.listen, ","); tt.listen != "" {
			r = r.WithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, &net.UnixAddr{}))
		}
		New(s, slog.New(slog.DiscardHandler)).ServeHTTP(w, r)
		checkAgainstSpec(t, r, w)
		var got api.Preview
		if tt.want == refused {
			wantRefusal(t, w, 400, api.CodeNotSupported)
		} else if err := json.Unmarshal(w.Body.Bytes(), &got); err != nil || got.URL != tt.want {
			t.Errorf("%+v: got %s", tt, w.Body)
		}
	}
}

func TestNoHostUnderTheDomainServesTheAPI(t *testing.T) {
	s := newRecorder()
	s.settings.PreviewDomain.Name, s.settings.ExposeDocs = testDomain, true
	for _, host := range []string{"a.preview.example", "A.PREVIEW.Example:8900", "a.preview.example.:", "a.b.preview.example..", ".preview.example", "a.preview.example:x:1", "[:a.preview.example"} {
		for _, rt := range routes {
			r := request(t, rt.method+" "+strings.ReplaceAll(rt.pattern, "{id}", testID), "")
			r.Host = host
			if w := s.serve(r); w.Code != http.StatusNotFound || w.Body.String() != "Not Found\n" || s.got != nil {
				t.Fatalf("%s %s at %s: got %d %s", rt.method, rt.pattern, host, w.Code, w.Body)
			}
		}
	}
	for _, host := range []string{"preview.example", "Preview.Example.:8900", "apreview.example", "a.preview.example.org", "[::1]:8900", ""} {
		r := request(t, "GET /healthz", "")
		if r.Host = host; s.serve(r).Code != http.StatusOK {
			t.Errorf("%q does not serve the API", host)
		}
		if r.Header.Set(visitorHeader, "1"); s.serve(r).Code != http.StatusNotFound {
			t.Errorf("%q serves the API to a visitor", host)
		}
	}
}

func TestNothingThatReachesBeyondAPreviewLeavesIt(t *testing.T) {
	const hostile = "Set-Cookie: a=b; Domain=hostile|Set-Cookie2: hostile|x-accel-redirect: hostile|X-Accel-Expires : hostile|Clear-Site-Data: hostile|" +
		"Alt-Svc: hostile|NEL: hostile|Strict-Transport-Security: hostile|Cache-Control: hostile|CDN-Cache-Control: hostile|" +
		"Referrer-Policy: hostile|Origin-Agent-Cluster: hostile|"
	const chunked, body = "HTTP/1.1 200 OK|Transfer-Encoding: chunked|", "|2|hi|0|"
	for name, reply := range map[string]string{
		"the headers":          chunked + hostile + body + "X-Sum: kept||",
		"an early hint":        "HTTP/1.1 103 Early Hints|" + hostile + "|" + chunked + body + "X-Sum: kept||",
		"an upgrade":           "HTTP/1.1 101 Go|Connection: upgrade|Upgrade: websocket|" + hostile + "X-Sum: kept||",
		"an announced trailer": chunked + "Trailer: X-Sum, Set-Cookie, X-Accel-Redirect, Referrer-Policy|" + body + hostile + "X-Sum: kept||",
		"a sudden trailer":     chunked + body + hostile + "X-Sum: kept||",
	} {
		underLoad(t, func(t *testing.T, p *pipes) {
			got := p.whole("GET / HTTP/1.1\r\nHost: live." + testDomain + "\r\nConnection: close, upgrade\r\nUpgrade: websocket\r\nX-Reply: " + reply + "\r\n\r\n")
			if strings.Contains(got, "hostile") || !strings.Contains(got, "X-Sum: kept") || !strings.Contains(got, "Referrer-Policy: same-origin") {
				t.Errorf("%s: got %q", name, got)
			}
		})
	}
}

func TestConfineToOrigin(t *testing.T) {
	for _, tt := range []struct{ name, sent, want string }{
		{"Set-Cookie", "a=b; Path=/; Max-Age=5; Secure; HttpOnly; SameSite=None", ""},
		{"Set-Cookie", "domain=b; Expires=Wed, 21 Oct 2037 07:28:00 GMT", ""},
		{"Set-Cookie", "a=b;\tdOmAiN = .example ; Path=/;Domain=example", "a=b; Path=/"},
		{"Set-Cookie", `a="b; Domain=example; c"`, `a="b`},
		{"Set-Cookie", "a=b; x, c=d; $Domain=example", "a=b"},
		{"Location", "http://localhost:8000/a%2Fb?c#d", "/a%2Fb?c#d"},
		{"Location", "http://127.0.0.1:8000?c", "/?c"},
		{"Location", "//[::1]:8000/", "/"},
		{"Location", "http://0.0.0.0:8000//a.example/", "/.//a.example/"},
		{"Location", "../next", ""},
		{"Location", "http://localhost:8001/", ""},
		{"Location", "https://login.example/?a=b", ""},
		{"Cache-Control", "public, s-maxage=999", "private, no-cache"},
		{"Cache-Control", "public, No-Store", "no-store"},
		{"Www-Authenticate", "Basic", ""},
		{"Content-Security-Policy", "default-src 'self'", ""},
		{"Access-Control-Allow-Origin", "*", ""},
	} {
		if tt.want == "" {
			tt.want = tt.sent
		}
		header := http.Header{tt.name: {tt.sent}}
		if confineToOrigin(header, "8000"); !slices.Equal(header[tt.name], []string{tt.want}) {
			t.Errorf("%s: %s: got %q, want %q", tt.name, tt.sent, header[tt.name], tt.want)
		}
	}
}

func TestVisitsAreBoundedApartFromCalls(t *testing.T) {
	const quick = "HTTP/1.1 204 None||"
	underLoad(t, func(_ *testing.T, p *pipes) {
		var last net.Conn
		for range ingress.MaxVisits {
			last = p.visit("live1", "")
		}
		p.expect(p.visit("live1", quick), 503, ingress.VisitWait)
		waiting := p.visit("live1", quick)
		_ = last.Close()
		p.expect(waiting, 204, 0)

		for _, name := range []string{"live1", "live2", "live3", "live4"} {
			p.expect(p.visit("live5", quick), 204, 0)
			for range ingress.MinRequests {
				p.visit(name, "")
			}
			p.expect(p.visit(name, quick), 503, 0)
		}
		p.expect(p.visit("live5", quick), 503, 0)
		p.expect(p.send(create, 0), 200, 0)
		p.expect(p.send("GET "+session+"/previews", 0), 200, 0)
		p.expect(p.open(strings.Replace(head("GET "+portPrefix+"/", 0), "Host:", "X-Reply: "+quick+"\r\nHost:", 1)), 204, 0)
	})
}

func TestACutClosesASilentVisitorsConnection(t *testing.T) {
	underLoad(t, func(t *testing.T, p *pipes) {
		start := time.Now()
		_, _ = io.ReadAll(p.visit("live", "HTTP/1.1 101 Go|Connection: upgrade|Upgrade: websocket||", "Connection: upgrade", "Upgrade: websocket"))
		if took := time.Since(start); took != time.Minute {
			t.Errorf("it ended after %v, and not with its preview", took)
		}
	})
}
