package server

import (
	"context"
	"math"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

// previewService is what previews need beyond Service.
type previewService interface {
	CreatePreview(ctx context.Context, id string, port uint16, wake bool) (daemon.Preview, error)
	Previews(ctx context.Context, id string) ([]daemon.Preview, error)
	DeletePreview(ctx context.Context, id, previewID string) error
	FindPreview(name string) (id string, _ daemon.Preview, _ error)
	Visit(ctx context.Context, id string, p daemon.Preview, use func(context.Context, net.Conn) error) error
}

func createPreview(c *call, service previewService) action {
	id, body := c.sessionID(), c.body()
	port, wake := body.required("port").port(), body.nullable("wake").boolean()
	return func() error {
		if _, err := c.previewBase(); err != nil {
			return err
		}
		p, err := service.CreatePreview(c.ctx(), id, port, wake)
		return c.reply(c.describePreview(p), err)
	}
}

func listPreviews(c *call, service previewService) action {
	id := c.sessionID()
	return func() error {
		previews, err := service.Previews(c.ctx(), id)
		list := api.PreviewList{Previews: []api.Preview{}}
		for _, p := range previews {
			list.Previews = append(list.Previews, c.describePreview(p))
		}
		return c.reply(list, err)
	}
}

var previewID = regexp.MustCompile(`^[0-9a-f]{16}$`)

func deletePreview(c *call, service previewService) action {
	id, preview := c.sessionID(), c.param("preview_id").matching(previewID.MatchString, "Preview id should be 16 lower-case hex digits")
	return func() error { return c.replyOK(service.DeletePreview(c.ctx(), id, preview)) }
}

func (f field) port() uint16 {
	n, ok := f.whole()
	if n >= 1 && n <= math.MaxUint16 {
		return uint16(n)
	}
	if ok {
		f.fault("value_error", "Port should be from 1 to 65535")
	}
	return 0
}

// describePreview gives no URL once the domain has been unset. The owner can still see the preview, and delete it.
func (c *call) describePreview(p daemon.Preview) api.Preview {
	described := api.Preview{PreviewID: p.ID, Port: int(p.Port), Wake: p.Wake}
	if base, err := c.previewBase(); err == nil {
		described.URL = base.Scheme + "://" + p.Name + "." + base.Host + "/"
	}
	return described
}

// previewBase gives the scheme, domain and port of previews. What the setting leaves out is as the caller
// has reached the daemon.
func (c *call) previewBase() (*url.URL, error) {
	domain := c.settings.PreviewDomain
	if domain.Name == "" {
		return nil, api.Errorf(api.CodeNotSupported, "this daemon serves no previews: its operator can set SANDBOX_PREVIEW_DOMAIN")
	}
	if domain.Scheme == "" {
		if domain.Scheme = "http"; c.settings.TLSCert != "" {
			domain.Scheme = "https"
		}
		if domain.Port == "" {
			var known bool
			if domain.Port, known = c.reachedPort(); !known {
				return nil, api.Errorf(api.CodeNotSupported, "no browser can reach a Unix socket: give SANDBOX_PREVIEW_DOMAIN the scheme and port of a proxy in front")
			}
		}
	}
	if domain.Port != "" {
		domain.Name += ":" + domain.Port
	}
	return &url.URL{Scheme: domain.Scheme, Host: domain.Name}, nil
}

// reachedPort is empty for the scheme's own. A caller on a Unix socket gets that of a TCP listener.
func (c *call) reachedPort() (port string, known bool) {
	if _, overUnix := c.ctx().Value(http.LocalAddrContextKey).(*net.UnixAddr); !overUnix {
		return (&url.URL{Host: c.r.Host}).Port(), true
	}
	for _, address := range c.settings.Listen {
		if _, port, _ := net.SplitHostPort(address); !strings.HasPrefix(address, "unix:") && port != "0" {
			return port, true
		}
	}
	return "", false
}
