package ingress

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// HasToken reports whether the request bears the token. No request bears an empty one.
func HasToken(r *http.Request, token string) bool {
	return isToken(Bearer(r), token)
}

// Bearer gives the token or the key that a request bears, or "".
func Bearer(r *http.Request) string {
	if scheme, sent, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(sent)
	}
	return ""
}

func isToken(sent, token string) bool {
	// Digests have one length, so the comparison does not give away the token's.
	got, want := sha256.Sum256([]byte(strings.TrimSpace(sent))), sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && token != ""
}

// DropTokens removes Authorization and X-Api-Key if they bear one of the tokens or what looks like a key, under any scheme or none.
func DropTokens(header http.Header, tokens ...string) {
	for _, name := range []string{"Authorization", "X-Api-Key"} {
		for _, value := range header.Values(name) {
			_, sent, _ := strings.Cut(value, " ")
			if tenant.MayHoldSecret(value) || slices.ContainsFunc(tokens, func(token string) bool { return isToken(sent, token) || isToken(value, token) }) {
				header.Del(name)
			}
		}
	}
}

// RefuseBrowser guards a daemon with no token, which any web page could
// otherwise reach on loopback. Sec-Fetch-Mode is no sign: Node's fetch sends it.
func RefuseBrowser(r *http.Request) error {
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
