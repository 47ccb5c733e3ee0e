package e2b

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

// The templates that stand for the default image.
const baseTemplate, interpreterTemplate = "base", "code-interpreter-v1"

type createRequest struct {
	timeoutField
	TemplateID string            `json:"templateID"`
	Metadata   map[string]string `json:"metadata"`
	EnvVars    map[string]string `json:"envVars"`
	// Secure changes nothing for the SDKs, which send the token that they are given.
	Secure              bool  `json:"secure"`
	AllowInternetAccess *bool `json:"allow_internet_access"`
	Network             struct {
		egress
		AllowPublicTraffic *bool     `json:"allowPublicTraffic"`
		MaskRequestHost    string    `json:"maskRequestHost"`
		HTTPSPorts         refusable `json:"httpsPorts"`
	} `json:"network"`
	AutoPause       bool  `json:"autoPause"`
	AutoPauseMemory *bool `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	MCP          refusable `json:"mcp"`
	IAM          refusable `json:"iam"`
	VolumeMounts refusable `json:"volumeMounts"`
}

func (r createRequest) check() error {
	const maxTemplateBytes = 1024
	if mask := r.Network.MaskRequestHost; mask != "" && mask != "localhost:${PORT}" { // That is the Host of every visit.
		return unsupported("a network.maskRequestHost other than localhost:${PORT}")
	}
	return cmp.Or(
		r.MCP.refuse("mcp"), r.IAM.refuse("iam"), r.VolumeMounts.refuse("volumeMounts"), r.Network.HTTPSPorts.refuse("network.httpsPorts"),
		checkMemory(r.AutoPauseMemory), checkText("templateID", r.TemplateID, maxTemplateBytes),
		checkEnv("envVars", r.EnvVars), checkMap("metadata", r.Metadata, api.MaxLabels, api.MaxLabelBytes),
	)
}

func create(c *Call) error {
	var body createRequest
	if err := decode(c.Body, &body); err != nil {
		return err
	}
	req, err := c.sessionFor(body)
	if err != nil {
		return err
	}
	public := body.Network.AllowPublicTraffic
	e := daemon.E2B{Template: body.TemplateID, AutoResume: body.AutoResume.Enabled, Private: public != nil && !*public}
	place := func(req api.CreateRequest) error {
		return c.Server.Place(req.Snapshot, req.IdempotencyKey, func() error {
			s, err := c.Core.CreateE2B(c.ctx(), req, e)
			if c.Session = s.SessionID; err != nil {
				return err
			}
			return c.reply(http.StatusCreated, c.accessTo(s))
		})
	}
	if namesSnapshot(e.Template) {
		fromSnapshot := req
		fromSnapshot.Snapshot = e.Template
		if err := place(fromSnapshot); api.CodeOf(err) != api.CodeSnapshotNotFound {
			return err
		}
	}
	// The default user is the one whose Python is ready ahead, and cells run as root.
	switch {
	case e.Template == interpreterTemplate:
	case e.Template == baseTemplate:
		req.DefaultUser = defaultUser
	case c.Core.OffersImage(e.Template):
		req.Image, req.DefaultUser = e.Template, defaultUser
	default:
		return noTemplate(e.Template)
	}
	return place(req)
}

func namesSnapshot(template string) bool {
	return template != baseTemplate && template != interpreterTemplate && (api.ValidSnapshotID(template) || api.ValidSnapshotName(template))
}

func noTemplate(name string) error {
	return api.Errorf(api.CodeSnapshotNotFound, "template %.200q was not found: name %s, %s, a snapshot, or an image that the host allows",
		name, baseTemplate, interpreterTemplate)
}

// sessionFor translates all of a request but its template.
func (c *Call) sessionFor(body createRequest) (req api.CreateRequest, err error) {
	const maxKeyBytes = 255
	key := c.Request.Header.Get("Idempotency-Key")
	seconds, errTimeout := body.seconds(c.Core.Settings())
	hosts, errHosts := body.Network.allowList(body.AllowInternetAccess)
	if err := cmp.Or(body.check(), errTimeout, errHosts, checkText("Idempotency-Key", key, maxKeyBytes)); err != nil {
		return req, err
	}
	req = api.CreateRequest{Profile: api.ProfileFull, TimeoutSeconds: seconds, Labels: body.Metadata, Env: body.EnvVars}
	if body.AutoPause {
		req.OnTimeout = api.OnTimeoutHibernate
	}
	if key != "" {
		req.IdempotencyKey = "e2b:" + key
	}
	// Before /v2 the SDKs sent true by default. A closed sandbox has a network too, so that it can be opened later.
	asked := len(hosts) > 0 || (hosts == nil && body.AllowInternetAccess != nil && strings.HasPrefix(c.Request.URL.Path, "/v2/"))
	if asked || c.Core.OffersNetwork(c.ctx()) {
		req.Network, req.AllowHosts = true, hosts
	}
	return req, nil
}
