package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// access says who may use a route.
type access int

const (
	private       access = iota // needs the token
	lasting                     // likewise, and may stay open for long
	probe                       // needs no token
	documentation               // open to all if the operator exposes it
	operator                    // needs root or the group, on the admin socket
	anyone
)

// public reports whether a route may be used without credentials. Such a route is quick, and takes no budget.
func (a access) public() bool { return a == probe || a == documentation || a == anyone }

func (a access) check(c *call) error {
	switch {
	case a == operator:
		return peerOf(c.r).check()
	case a == documentation && !c.settings.ExposeDocs:
		return noRoute(c)
	case a == documentation, a == anyone:
		return nil
	case c.settings.Token == "":
		return refuseBrowser(c.r)
	case a == probe, hasToken(c.r, c.settings.Token), hasToken(c.r, c.settings.PreviousToken):
		return nil
	default:
		return api.Errorf(api.CodeUnauthorized, "missing or wrong token: send the header Authorization: Bearer <LLM_SANDBOX_TOKEN>")
	}
}

func hasToken(r *http.Request, token string) bool {
	scheme, sent, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	// Digests have one length, so the comparison does not give away the token's.
	got, want := sha256.Sum256([]byte(strings.TrimSpace(sent))), sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && strings.EqualFold(scheme, "Bearer") && token != ""
}

// refuseBrowser guards a daemon with no token, which any web page could
// otherwise reach on loopback. Sec-Fetch-Mode is no sign: Node's fetch sends it.
func refuseBrowser(r *http.Request) error {
	if r.Header.Get("Origin") != "" || r.Header.Get("Sec-Fetch-Site") != "" {
		return api.Errorf(api.CodeBrowserRefused, "requests from browsers are refused while LLM_SANDBOX_TOKEN is empty: set a token")
	}
	// A page whose name was rebound to 127.0.0.1 sends neither header on a GET,
	// but Host still holds that name.
	_, overUnix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	if !overUnix && resolvedByDNS(r.Host) {
		return api.Errorf(api.CodeBrowserRefused, "while LLM_SANDBOX_TOKEN is empty the host must be localhost or an IP address: use one, or set a token")
	}
	return nil
}

func resolvedByDNS(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	if _, err := netip.ParseAddr(name); err == nil {
		return false
	}
	return host != "" && !strings.EqualFold(name, "localhost")
}
