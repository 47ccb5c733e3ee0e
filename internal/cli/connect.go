package cli

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/cmd/llm-sandbox/checks"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// adminTimeout bounds a call that has no long work to do.
const adminTimeout = 30 * time.Second

// noTimeout is for a command that bounds each of its calls instead.
const noTimeout time.Duration = math.MaxInt64

func loadSettings() (*config.Settings, error) {
	settings, _, err := config.Load(os.Environ(), config.Files()...)
	return settings, err
}

// adminAction does a command's work, and gives its reply, which it has also put in a table.
type adminAction func(ctx context.Context, admin *client.Admin, args []string, out *table) (reply any, err error)

// adminCommand is [printingCommand] for one that calls the admin API.
func adminCommand(cmd *cobra.Command, timeout time.Duration, action adminAction) *cobra.Command {
	socket := cmd.Flags().String("socket", "", "`path` of the admin socket (default: from the settings)")
	return printingCommand(cmd, func(ctx context.Context, args []string, out *table) (any, error) {
		if *socket == "" {
			settings, err := loadSettings()
			if err != nil {
				return nil, errors.Join(err, errors.New("mend the settings, or name the admin socket with --socket"))
			}
			*socket = settings.AdminSocket
		}
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		reply, err := action(ctx, client.NewAdmin(*socket), args, out)
		return reply, explain(err, *socket)
	})
}

// reportCommand is [adminCommand] for one quick call that takes no argument.
func reportCommand[Reply any](cmd *cobra.Command, call func(*client.Admin, context.Context) (Reply, error), show func(*table, Reply)) *cobra.Command {
	cmd.Args = cobra.NoArgs
	return adminCommand(cmd, adminTimeout, func(ctx context.Context, admin *client.Admin, _ []string, out *table) (any, error) {
		return shown(out, show)(call(admin, ctx))
	})
}

// shown turns what a call gives into what an [adminAction] gives.
func shown[Reply any](out *table, show func(*table, Reply)) func(Reply, error) (any, error) {
	return func(reply Reply, err error) (any, error) {
		if err != nil {
			return nil, err
		}
		show(out, reply)
		return reply, nil
	}
}

// peek makes a call that a command can do without. If the daemon is not reached, the reply is empty.
func peek[Reply any](ctx context.Context, call func(*client.Admin, context.Context) (Reply, error)) (reply Reply) {
	if settings, err := loadSettings(); err == nil {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		reply, _ = call(client.NewAdmin(settings.AdminSocket), ctx)
	}
	return reply
}

// explain says the fix for a call that did not get through to the admin API.
func explain(err error, socket string) error {
	refusal, _ := errors.AsType[*api.Error](err)
	switch onSocket := isNetworkError(err); {
	case refusal != nil && refusal.Reason != "":
		return explainPublic(err)
	case onSocket && errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("no permission to use %s: run this with sudo, or join the group llm-sandbox", socket)
	case onSocket && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)):
		return fmt.Errorf("the daemon is not running at %s: start it with `systemctl start llm-sandbox`, or ask `llm-sandbox doctor`", socket)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the daemon at %s did not answer in time: see `journalctl -u llm-sandbox`", socket)
	}
	return err
}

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
