//go:build linux

package cli

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/cmd/llm-sandbox/checks"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// findService connects to the daemon of this host as a caller would. through is the URL of a load balancer, or empty.
func findService(ctx context.Context, through string) (checks.Service, error) {
	settings, err := loadSettings()
	if err != nil {
		return checks.Service{}, err
	}
	// A daemon that has just been started may still be importing its image.
	ctx, cancel := context.WithTimeout(ctx, checks.Patience)
	defer cancel()
	admin := client.NewAdmin(settings.AdminSocket)
	status, err := admin.Status(ctx)
	if err != nil {
		return checks.Service{}, explain(err, settings.AdminSocket)
	}
	if err := settings.ReadTokenFile(); err != nil {
		return checks.Service{}, err
	}
	public, err := publicClient(settings, status.Listeners)
	if err != nil {
		return checks.Service{}, err
	}
	front := public
	if through != "" {
		if front, err = client.New(through, settings.Token, client.WithTransport(withoutReuse), withoutWarnings); err != nil {
			return checks.Service{}, fmt.Errorf("--through: %w", err)
		}
	}
	// Deleting what does not exist tries the token, and changes nothing.
	err = public.Session(strings.Repeat("0", api.SessionIDLength)).Delete(ctx)
	if api.CodeOf(err) == api.CodeUnauthorized {
		err = explainRefusal(settings)
	}
	return checks.Service{
		Public: public, Front: front, Admin: admin, Network: config.Network(settings), Secrets: []string{settings.Token, settings.PreviousToken},
	}, err
}

// explainRefusal says the fix for a daemon that does not take the settings' token, which may be a key.
func explainRefusal(settings *config.Settings) error {
	switch _, required, _ := settings.CountKeys(); { // Keys that cannot be read are required too.
	case strings.HasPrefix(settings.Token, tenant.SecretPrefix):
		return errors.New("the daemon does not know the key in LLM_SANDBOX_TOKEN: it may have been removed or rotated, see `llm-sandbox key ls`")
	case settings.Token == "" && required:
		return errors.New("this host takes keys, and the settings have no token: set LLM_SANDBOX_TOKEN to a key, which `llm-sandbox key create` makes")
	}
	return errors.New("the daemon has another token than the settings: run `llm-sandbox reload`, or set LLM_SANDBOX_TOKEN to the daemon's")
}

func publicClient(settings *config.Settings, listeners []string) (*client.Client, error) {
	if len(listeners) == 0 {
		return nil, errors.New("the daemon has no public listener: set SANDBOX_LISTEN")
	}
	address := listeners[0]
	scheme, hostPort, _ := strings.Cut(address, "://")
	if bound, err := netip.ParseAddrPort(hostPort); err == nil && bound.Addr().IsUnspecified() {
		address = fmt.Sprintf("%s://127.0.0.1:%d", scheme, bound.Port())
	}
	options := []client.Option{client.WithTransport(withoutProxy), withoutWarnings}
	if scheme == "https" {
		trust, err := trustOnly(settings.TLSCert)
		if err != nil {
			return nil, fmt.Errorf("read SANDBOX_TLS_CERT: %w", err)
		}
		options = append(options, client.WithTLS(trust))
	}
	return client.New(address, settings.Token, options...)
}

// The checks choose their own numbers, so a warning about one tells the operator nothing.
var withoutWarnings = client.WithWarnings(func(context.Context, string) {})

// withoutReuse makes a connection for each call, so that a load balancer spreads them over its hosts.
func withoutReuse(next http.RoundTripper) http.RoundTripper {
	if transport, ok := next.(*http.Transport); ok {
		transport.DisableKeepAlives = true
	}
	return next
}

// withoutProxy keeps the token on this host, whatever HTTP_PROXY says.
func withoutProxy(next http.RoundTripper) http.RoundTripper {
	if transport, ok := next.(*http.Transport); ok {
		transport.Proxy = nil
	}
	return next
}

// trustOnly accepts the first certificate of a file and no other. Its names are
// for other hosts, and need not cover the address that this one dials.
func trustOnly(file string) (*tls.Config, error) {
	rest, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	leaf, rest := pem.Decode(rest)
	for leaf != nil && leaf.Type != "CERTIFICATE" {
		leaf, rest = pem.Decode(rest)
	}
	if leaf == nil {
		return nil, fmt.Errorf("%s holds no certificate", file)
	}
	return &tls.Config{
		InsecureSkipVerify: true, // VerifyConnection takes the place of the usual check.
		VerifyConnection: func(state tls.ConnectionState) error {
			if !bytes.Equal(state.PeerCertificates[0].Raw, leaf.Bytes) {
				return fmt.Errorf("the daemon has another certificate than %s: run `llm-sandbox reload`", file)
			}
			return nil
		},
	}, nil
}
