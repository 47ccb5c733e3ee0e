package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

const siteSource = `
import base64, hashlib, http.server, json, mimetypes, urllib.parse

class Handler(http.server.BaseHTTPRequestHandler):
    def reply(self, status, headers=()):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        path, _, query = self.path.partition("?")
        if path == "/headers":
            self.reply(302, urllib.parse.parse_qsl(query))
        elif path == "/junk":
            self.wfile.write(b"junk\r\n\r\n")
        elif path == "/raw":
            self.wfile.write(urllib.parse.unquote_to_bytes(query))
        elif path.startswith("/site/"):
            self.reply(200, [("Content-Type", mimetypes.guess_type(path)[0])])
            self.wfile.write(open(path[1:], "rb").read())
        elif path == "/flood":
            self.reply(200)
            while True:
                self.wfile.write(bytes(65536))
        elif path == "/endless":
            self.reply(200)
            self.wfile.write(b"first\n")
            self.rfile.read()
        elif path == "/socket":
            key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
            accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
            self.protocol_version = "HTTP/1.1"
            self.reply(101, [("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Accept", accept), ("Set-Cookie", "a=b")])
            while head := self.rfile.read(6):
                text = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(self.rfile.read(head[1] & 127)))
                self.wfile.write(bytes([head[0], len(text)]) + text.upper())
            open("hung-up", "w").close()
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            self.reply(200)
            self.wfile.write(json.dumps({"line": self.requestline, "headers": str(self.headers), "body": body}).encode())

    do_POST = do_GET

http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
`

// site is a web server in a session, as seen through the proxy.
type site struct {
	t *testing.T
	*http.Client
}

func serveSite(t *testing.T, d *harness.Daemon, s *harness.Session) site {
	t.Helper()
	given(s.API.Start(t.Context(), api.ExecRequest{Argv: []string{"python3", "-c", siteSource}}))(t)
	s.Until("curl -sf 127.0.0.1:8000")
	return site{t, unbuffered(t, d, s).Port(8000)}
}

// siteReply is a reply whose body is closed when the test ends.
type siteReply struct{ *http.Response }

func (w site) do(method, target, body string, header http.Header) siteReply {
	w.t.Helper()
	req := given(http.NewRequestWithContext(patiently(w.t), method, "http://localhost"+target, strings.NewReader(body)))(w.t)
	req.Header = header
	resp, err := w.Do(req)
	check(w.t, err)
	w.t.Cleanup(func() { _ = resp.Body.Close() })
	return siteReply{resp}
}

func (w site) get(target string) siteReply {
	w.t.Helper()
	return w.do(http.MethodGet, target, "", http.Header{})
}

func (w site) socket() *websocket.Conn {
	w.t.Helper()
	socket, resp, err := websocket.Dial(patiently(w.t), "ws://localhost/socket", &websocket.DialOptions{HTTPClient: w.Client}) //nolint:bodyclose // Dial has.
	check(w.t, err)
	w.t.Cleanup(func() { _ = socket.CloseNow() })
	equal(w.t, "the cookie of an upgrade", resp.Header.Get("Set-Cookie"), "")
	return socket
}

func TestProxyPassesHTTPAndWebSockets(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	w := serveSite(t, d, s)

	var seen struct{ Line, Headers, Body string }
	sent := strings.Repeat("x", 1<<20)
	reply := w.do(http.MethodPost, "/a%2Fb//c?q=1%202;r", sent, http.Header{"Cookie": {"login=secret"}, "X-Mine": {"kept"}})
	check(t, json.NewDecoder(reply.Body).Decode(&seen))
	equal(t, "request line", seen.Line, "POST /a%2Fb//c?q=1%202;r HTTP/1.1")
	equal(t, "body", seen.Body, sent)
	contains(t, "headers", seen.Headers, "X-Mine: kept", "Host: 127.0.0.1:8000")
	lacks(t, "headers", seen.Headers, d.Token, "secret")

	endless := w.get("/endless")
	equal(t, "a reply that has not ended", given(bufio.NewReader(endless.Body).ReadString('\n'))(t), "first\n")

	socket := w.socket()
	check(t, socket.Write(patiently(t), websocket.MessageText, []byte("ping")))
	_, answer, err := socket.Read(patiently(t))
	check(t, err)
	equal(t, "the answer", string(answer), "PING")
	check(t, socket.CloseNow())
	s.Until("test -e hung-up")

	s.Delete()
	if _, err := io.ReadAll(endless.Body); err == nil {
		t.Error("a reply that the session's end cut short passed for whole")
	}
}

func TestProxyGuards(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	s := d.Session()
	w, prefix := serveSite(t, d, s), "/sessions/"+s.ID+"/ports/8000"

	blocked := url.Values{}
	for _, name := range []string{"set-cookie", "Refresh", "Clear-Site-Data", "Access-Control-Allow-Origin", "X-Accel-Redirect", "WWW-Authenticate"} {
		blocked.Set(name, "x")
	}
	header := w.get("/headers?X-Mine=kept&Content-Security-Policy=x&" + blocked.Encode()).Header
	for name := range blocked {
		equal(t, name, header.Get(name), "")
	}
	equal(t, "an ordinary header", header.Get("X-Mine"), "kept")
	equal(t, "the policy", strings.Join(header.Values("Content-Security-Policy"), ","), "sandbox")

	for location, want := range map[string]string{
		"/next?a=b": prefix + "/next?a=b", "next": prefix + "/next", "http://localhost:8000/x": prefix + "/x", prefix + "/x": prefix + "/x",
		"/a%2Fb": prefix + "/a%2Fb", "/../../exec": prefix + "/exec", `/\..\..`: prefix + "/%5C..%5C..",
		"/%2e%2e/%2e%2e/exec": "", "/a%2Fb/%2e%2e/%2e%2e/8001": "", "http://example.test/": "", "//example.test/": "", "http://127.0.0.1:8001/": "", "javascript:1": "",
	} {
		equal(t, "a redirect to "+location, w.get("/headers?Location="+url.QueryEscape(location)).Header.Get("Location"), want)
	}

	const cookie = "Set-Cookie: a=b\r\n"
	late := w.get("/raw?" + url.PathEscape("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"+cookie+"X-Mine: kept\r\n\r\n"))
	given(io.ReadAll(late.Body))(t)
	equal(t, "trailers", fmt.Sprint(late.Trailer), "map[X-Mine:[kept]]")
	s.Do("GET /ports/8000/raw?"+url.PathEscape("HTTP/1.1 000 None\r\n\r\n"), "").Refused(502, api.CodeBackend, "invalid status 000")

	s.Do("GET /ports/8000/echo", "", "Authorization:").Refused(401, api.CodeUnauthorized)
	s.Do("GET /ports/8000/junk", "").Refused(502, api.CodeBackend, "no HTTP reply")
	s.Do("GET /ports/8001/echo", "").Refused(502, api.CodePortNotListening, "8001")
	s.Do("GET /ports/65536/echo", "").Refused(422, api.CodeInvalidRequest, "port")
}

// openStreams opens one stream of each lasting kind, and gives for each a wait for its end.
func openStreams(t *testing.T, w site, live *client.Session) map[string]func() error {
	t.Helper()
	terminal, socket, endless := openConsole(t, live), w.socket(), w.get("/endless")
	p, ctx := background(t, live, "echo begun; sleep 600"), patiently(t)
	begun, followed := make(chan struct{}, 2), make(chan error, 1)
	go func() {
		followed <- errorOf(p.Follow(ctx, 0, func(api.Event) error { begun <- struct{}{}; return nil }))
		close(begun)
	}()
	<-begun
	return map[string]func() error{
		"terminal":  func() error { return errorOf(io.ReadAll(terminal)) },
		"reply":     func() error { return errorOf(io.ReadAll(endless.Body)) },
		"WebSocket": func() error { _, _, err := socket.Read(ctx); return err },
		"follow":    func() error { return <-followed },
	}
}

func TestStreamsAreCappedAndEndAtAStop(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_CONCURRENCY=2")
	s := d.Session()
	w, live := serveSite(t, d, s), unbuffered(t, d, s)
	streams := openStreams(t, w, live)
	var last siteReply
	for range api.MaxStreams - len(streams) {
		last = w.get("/endless")
		equal(t, "status", last.StatusCode, http.StatusOK)
	}
	s.Do("GET /files/raw?path=/etc/passwd", "").Refused(429, api.CodeLimitReached, "64 streams")
	refusedAs(t, "one more terminal", errorOf(live.OpenTerminal(t.Context(), api.TerminalSize{})), api.CodeLimitReached)
	s.Exec("echo commands go on").Prints("commands go on\n")
	check(t, last.Body.Close())
	eventually(t, "a hang-up to make room", func() bool { return s.Do("GET /files/raw?path=/etc/passwd", "").Status == http.StatusOK })

	d.Stop()
	for kind, awaitEnd := range streams {
		if awaitEnd() == nil {
			t.Errorf("the %s ended as if it were whole", kind)
		}
	}
	d.Start()
	s.Until("! pgrep -x bash")
	equal(t, "status after the restart", w.get("/echo").StatusCode, http.StatusOK)
}
