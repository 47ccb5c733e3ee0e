package e2b

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

// Signature is the credential of a URL that reads or writes a file. It names no sandbox.
type Signature struct {
	// query has the parameters that are signed, the signature, and the operation.
	query url.Values
}

var signedParameters = []string{"path", "username", "signature", "signature_expiration"}

// ErrSignature is all that is said of a signature that no sandbox has made.
var ErrSignature = api.Errorf(api.CodeUnauthorized, "the signature is wrong or has expired, or its sandbox is gone")

// Signature gives that of a request which has one in place of a sandbox's id.
func (rt *Route) Signature(r *http.Request) (_ Signature, isSigned bool) {
	if rt.Pattern != filesPath || r.Header.Get(SandboxHeader) != "" {
		return Signature{}, false
	}
	query := r.URL.Query()
	if query.Set("operation", "read"); r.Method == http.MethodPost {
		query.Set("operation", "write")
	}
	return ParseSignature(query), query.Has("signature")
}

// ParseSignature is the inverse of Query.
func ParseSignature(query url.Values) Signature {
	own := url.Values{"operation": {query.Get("operation")}}
	for _, name := range signedParameters {
		own.Set(name, query.Get(name))
	}
	return Signature{own}
}

// Query gives the signature as a peer is asked about it.
func (s Signature) Query() string { return s.query.Encode() }

// Check refuses a signature that no sandbox can have made, or that has expired. A user has no colon,
// so what is signed can be read in only one way.
func (s Signature) Check() error {
	user, expiry := s.query.Get("username"), s.query.Get("signature_expiration")
	seconds, err := strconv.ParseInt(expiry, 10, 64)
	expired := expiry != "" && (err != nil || seconds < time.Now().Unix())
	if expired || (user != "" && !api.ValidUser(user)) || len(s.query.Get("path")) > api.MaxPathBytes || len(s.query.Get("operation")) > len("write") {
		return ErrSignature
	}
	return nil
}

func (s Signature) madeBy(e daemon.E2B) bool {
	parts := []string{s.query.Get("path"), s.query.Get("operation"), s.query.Get("username"), accessToken(e)}
	if expiry := s.query.Get("signature_expiration"); expiry != "" {
		parts = append(parts, expiry)
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return hmac.Equal([]byte(s.query.Get("signature")), []byte("v1_"+base64.RawStdEncoding.EncodeToString(sum[:])))
}

// searching lets one search run at a time, so that those who have no credentials can keep only one core busy.
var searching = make(chan struct{}, 1)

const searchWait = 5 * time.Second

// Search gives the id of the sandbox on this host that has made the signature, or "".
func (s Signature) Search(ctx context.Context, core *daemon.Daemon) (id string, _ error) {
	if err := s.Check(); err != nil {
		return "", err
	}
	select {
	case searching <- struct{}{}:
		defer func() { <-searching }()
		return core.MatchE2B(s.madeBy), nil
	case <-ctx.Done():
		return "", ctx.Err()
	case <-time.After(searchWait):
		return "", api.Errorf(api.CodeOverloaded, "too many signed URLs are waiting: try again")
	}
}
