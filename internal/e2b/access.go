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

// keyPrefix may take the place of ours, since some SDKs send no key without it.
const keyPrefix = "e2b_"

type accessCore interface {
	FindE2B(id string) (owner string, _ daemon.E2B, _ error)
}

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

// AuthenticateKey gives the key of a request to the control plane, and a context that ends when that stops working.
func AuthenticateKey(r *http.Request, keys *tenant.Keyring) (*tenant.Key, context.Context, error) {
	secret := strings.TrimSpace(r.Header.Get(KeyHeader))
	if digits, ok := strings.CutPrefix(secret, keyPrefix); ok {
		secret = tenant.SecretPrefix + digits
	}
	if key, life := keys.Authenticate(secret); key != nil {
		return key, life, nil
	}
	return nil, nil, api.Errorf(api.CodeUnauthorized, "missing or wrong key: set E2B_API_KEY to what `llm-sandbox key create` has printed")
}

// AuthenticateToken is AuthenticateKey for the other planes, whose requests act as the owner of the sandbox id.
func (rt *Route) AuthenticateToken(r *http.Request, core Core, id string) (*tenant.Key, context.Context, error) {
	owner, e, err := core.FindE2B(id)
	if err != nil {
		return nil, nil, err
	}
	// The SDKs send no other token to the contexts.
	toContexts := strings.HasPrefix(rt.Pattern, "/contexts") && bears(r, trafficTokenHeader, trafficToken(e))
	if !toContexts && !bears(r, accessTokenHeader, accessToken(e)) {
		return nil, nil, api.Errorf(api.CodeUnauthorized, "missing or wrong %s: send the sandbox's envdAccessToken", accessTokenHeader)
	}
	keys := core.Settings().Keys
	_, _ = keys.Refresh() // After a fault the keys are as they were.
	if key, life := keys.Find(owner); key != nil {
		return key, life, nil
	}
	return nil, nil, tenant.ErrRevoked
}
