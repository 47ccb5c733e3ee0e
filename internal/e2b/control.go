package e2b

import (
	"context"
	"net/http"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

// envdVersion tells the SDKs which features they may use.
const envdVersion = "0.6.4"

const defaultTimeoutSeconds = 300

type controlCore interface {
	CreateE2B(ctx context.Context, req api.CreateRequest, e daemon.E2B) (api.Created, error)
	Get(ctx context.Context, id string) (api.Session, error)
	Delete(ctx context.Context, id string) error
}

// fleet is what the control plane needs of a server that may have peers.
type fleet interface {
	// Place finds the host for a request that makes a sandbox. here answers it on this one.
	Place(snapshot, idempotencyKey string, here func() error) error
}

var controlRoutes = []Route{
	{Method: http.MethodPost, Pattern: "/sandboxes", Handle: create},
	{Method: http.MethodPost, Pattern: "/v2/sandboxes", Handle: create},
	{Method: http.MethodDelete, Pattern: "/sandboxes/{id}", Handle: kill},
	{Method: http.MethodGet, Pattern: "/health", Plane: Files, Handle: (*Call).replyEmpty},
}

type sandbox struct {
	SandboxID    string `json:"sandboxID"`
	TemplateID   string `json:"templateID"`
	ClientID     string `json:"clientID"`
	EnvdVersion  string `json:"envdVersion"`
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
}

func create(c *Call) error {
	var body struct {
		TemplateID          string            `json:"templateID"`
		Timeout             int               `json:"timeout"`
		Metadata            map[string]string `json:"metadata"`
		EnvVars             map[string]string `json:"envVars"`
		Secure              *bool             `json:"secure"`
		AllowInternetAccess *bool             `json:"allow_internet_access"`
		AutoPause           bool              `json:"autoPause"`
		AutoResume          struct {
			Enabled bool `json:"enabled"`
		} `json:"autoResume"`
	}
	body.Timeout = defaultTimeoutSeconds
	if err := decode(c.Body, &body); err != nil {
		return err
	}
	req := api.CreateRequest{Profile: api.ProfileFull, TimeoutSeconds: body.Timeout, Labels: body.Metadata, Env: body.EnvVars}
	if body.TemplateID == "base" {
		req.DefaultUser = defaultUser
	}
	return c.Server.Place("", "", func() error {
		created, err := c.Core.CreateE2B(c.ctx(), req, daemon.E2B{Template: body.TemplateID})
		if err != nil {
			return err
		}
		_, e, err := c.Core.FindE2B(created.SessionID)
		if err != nil {
			return err
		}
		return c.reply(http.StatusCreated, sandbox{created.SessionID, e.Template, api.Provider, envdVersion, accessToken(e), trafficToken(e)})
	})
}

func kill(c *Call) error {
	if _, err := c.Core.Get(c.ctx(), c.Session); err != nil {
		return err
	}
	if err := c.Core.Delete(c.ctx(), c.Session); err != nil {
		return err
	}
	return c.replyEmpty()
}
