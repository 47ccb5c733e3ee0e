package server

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// described is a recorder that has one session.
type described struct {
	*recorder
	session api.Session
}

func (s described) Get(context.Context, string) (api.Session, error) { return s.session, nil }

func TestAnUpdateDoesNotIgnoreANetworkTurnedOff(t *testing.T) {
	offline, online := api.Session{}, api.Session{Network: true}
	for _, tt := range []struct {
		session api.Session
		body    string
		refused bool
	}{
		{online, `{"network":false,"timeout_seconds":5}`, true},
		{online, `{"network":"off","allow_hosts":null}`, true},
		{api.Session{Network: true, AllowHosts: []string{"a.example"}}, `{"network":0}`, true},
		{online, `{"network":false,"allow_hosts":[]}`, false},
		{api.Session{Network: true, AllowHosts: []string{}}, `{"network":false}`, false},
		{online, `{"network":null}`, false},
		{online, `{"network":{}}`, false},
		// The body of the create, sent again.
		{offline, `{"network":false,"timeout_seconds":5}`, false},
		{online, `{"network":true,"timeout_seconds":5}`, false},
	} {
		s, w := described{newRecorder(), tt.session}, httptest.NewRecorder()
		New(s, slog.New(slog.DiscardHandler)).ServeHTTP(w, request(t, update, tt.body))
		refused := w.Code == http.StatusUnprocessableEntity && strings.Contains(w.Body.String(), "allow_hosts")
		if updated := s.got != nil; refused != tt.refused || updated == tt.refused {
			t.Errorf("%s on %+v: got %d %s, and the update %v", tt.body, tt.session, w.Code, w.Body, s.got)
		}
	}
}
