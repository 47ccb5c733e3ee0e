package client

import (
	"net/http"
	"net/url"
	"strconv"
)

// Port gives an HTTP client whose requests all go to that port in the session,
// whatever their host: use it as with Get("http://localhost/path"). It follows no redirects.
func (s *Session) Port(port int) *http.Client {
	return &http.Client{Transport: portTransport{s, port}, CheckRedirect: s.client.http.CheckRedirect}
}

type portTransport struct {
	session *Session
	port    int
}

func (t portTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	c := t.session.client
	target, err := url.Parse(c.base + t.session.target("/ports/"+strconv.Itoa(t.port), nil) + req.URL.RequestURI())
	if err != nil {
		return nil, err
	}
	req = req.Clone(req.Context())
	req.URL, req.Host = target, ""
	c.authorize(req.Header)
	return c.http.Transport.RoundTrip(req)
}
