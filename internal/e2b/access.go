package e2b

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// The headers that name a sandbox, and that bear credentials.
const (
	SandboxHeader      = "E2b-Sandbox-Id"
	KeyHeader          = "X-Api-Key"
	accessTokenHeader  = "X-Access-Token"
	trafficTokenHeader = "E2b-Traffic-Access-Token"
)

// accessToken opens envd and the interpreter.
func accessToken(e daemon.E2B) string { return token(e, "access") }

// trafficToken opens the sandbox's ports and the interpreter's contexts, and runs no code.
func trafficToken(e daemon.E2B) string { return token(e, "traffic") }

func token(e daemon.E2B, use string) string {
	mac := hmac.New(sha256.New, []byte(e.Secret))
	mac.Write([]byte(use))
	return hex.EncodeToString(mac.Sum(nil))
}

func bears(r *http.Request, header, token string) bool {
	return hmac.Equal([]byte(r.Header.Get(header)), []byte(token))
}

// Secret gives the key that a request to the control plane bears, as our own API takes it.
func Secret(r *http.Request) string {
	secret := strings.TrimSpace(r.Header.Get(KeyHeader))
	if digits, ok := strings.CutPrefix(secret, tenant.E2BPrefix); ok {
		return tenant.SecretPrefix + digits
	}
	return secret
}

// AuthenticateKey gives the key of a request to the control plane, and a context that ends when that stops working.
func AuthenticateKey(r *http.Request, keys *tenant.Keyring) (*tenant.Key, context.Context, error) {
	if key, life := keys.Authenticate(Secret(r)); key != nil {
		return key, life, nil
	}
	return nil, nil, api.Errorf(api.CodeUnauthorized, "missing or wrong key: set E2B_API_KEY to what `llm-sandbox key create` has printed")
}

// AuthenticateToken is AuthenticateKey for the other planes, whose requests act as the owner of the sandbox id.
func (rt *Route) AuthenticateToken(r *http.Request, core *daemon.Daemon, id string) (*tenant.Key, context.Context, error) {
	s, err := core.GetE2B(tenant.AsOperator(r.Context()), id)
	if err != nil {
		return nil, nil, err
	}
	// The SDKs send no other token to the contexts.
	toContexts := strings.HasPrefix(rt.Pattern, "/contexts") && bears(r, trafficTokenHeader, trafficToken(s.E2B))
	signature, isSigned := rt.Signature(r)
	if !toContexts && !bears(r, accessTokenHeader, accessToken(s.E2B)) && (!isSigned || !signature.madeBy(s.E2B)) {
		return nil, nil, api.Errorf(api.CodeUnauthorized, "missing or wrong %s: send the sandbox's envdAccessToken", accessTokenHeader)
	}
	keys := core.Settings().Keys
	_, _ = keys.Refresh() // After a fault the keys are as they were.
	if key, life := keys.Find(s.Owner); key != nil {
		return key, life, nil
	}
	return nil, nil, tenant.ErrRevoked
}
