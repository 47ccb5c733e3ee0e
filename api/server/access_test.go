package server

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func TestEverySessionRouteNeedsTheToken(t *testing.T) {
	for _, rt := range routes {
		if !strings.HasPrefix(rt.pattern, "/sessions") {
			continue
		}
		for _, header := range []string{"", "Bearer", "Bearer ", testToken, "Basic " + testToken, "Bearer " + testToken + "x"} {
			s := newRecorder()
			r := request(t, rt.method+" "+strings.ReplaceAll(rt.pattern, "{id}", testID), "not JSON")
			r.Header.Set("Authorization", header)
			w := s.serve(r)
			wantRefusal(t, w, 401, api.CodeUnauthorized)
			checkAgainstSpec(t, r, w)
		}
	}
}

func TestAdminRoutesRefuseAnUnknownPeer(t *testing.T) {
	handler := NewAdmin(nil, slog.New(slog.DiscardHandler))
	for _, rt := range (admin{}).routes() {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, request(t, rt.method+" "+rt.pattern, ""))
		wantRefusal(t, w, 403, api.CodePermissionDenied)
	}
}

func TestAccess(t *testing.T) {
	for _, tt := range []struct {
		name, token, line, host, header string
		unix, docs                      bool
		want                            int
	}{
		{name: "scheme in lower case", token: testToken, line: create, header: "Authorization: bearer " + testToken, want: 200},
		{name: "token and any host", token: testToken, line: create, host: "a.example", header: "Authorization: Bearer " + testToken, want: 200},
		{name: "liveness", token: testToken, line: "GET /healthz", want: 200},
		{name: "readiness", token: testToken, line: "GET /readyz", want: 200},
		{name: "hidden docs", token: testToken, line: "GET /docs", want: 404},
		{name: "hidden spec", token: testToken, line: "GET /openapi.json", want: 404},
		{name: "exposed spec", token: testToken, line: "GET /openapi.json", docs: true, want: 200},

		{name: "no token", line: create, want: 200},
		{name: "localhost", line: create, host: "LocalHost:8900", want: 200},
		{name: "IPv6", line: create, host: "[::1]:8900", want: 200},
		{name: "Node's fetch", line: create, header: "Sec-Fetch-Mode: cors", want: 200},
		{name: "any host on a socket", line: create, host: "sandbox", unix: true, want: 200},
		{name: "docs in a browser", line: "GET /docs", header: "Sec-Fetch-Site: none", docs: true, want: 200},
		{name: "Origin", line: create, header: "Origin: null", want: 403},
		{name: "Origin on a socket", line: create, header: "Origin: http://a.example", unix: true, want: 403},
		{name: "Sec-Fetch-Site", line: get + "/list", header: "Sec-Fetch-Site: same-origin", want: 403},
		{name: "rebound name", line: get + "/list", host: "localhost.a.example:8900", want: 403},
		{name: "rebound probe", line: "GET /readyz", host: "127.0.0.1.a.example", want: 403},
	} {
		s := newRecorder()
		s.settings.Token, s.settings.ExposeDocs = tt.token, tt.docs
		r := request(t, tt.line, "")
		r.Header.Del("Authorization")
		if name, text, ok := strings.Cut(tt.header, ": "); ok {
			r.Header.Set(name, text)
		}
		if tt.host != "" {
			r.Host = tt.host
		}
		if tt.unix {
			r = r.WithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, &net.UnixAddr{}))
		}
		w := s.serve(r)
		if w.Code != tt.want {
			t.Errorf("%s: got %d %.200s, want %d", tt.name, w.Code, w.Body, tt.want)
		}
		checkAgainstSpec(t, r, w)
	}
}
