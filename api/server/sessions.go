package server

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const (
	// maxImageBytes is well above the longest reference that a registry takes.
	maxImageBytes = 1024
	// maxHostBytes holds the longest name, with a wildcard and a port.
	maxHostBytes = 300
)

func createSession(c *call) action {
	body := c.body()
	req := body.sandbox()
	req.TimeoutSeconds, req.Shell, req.DefaultUser = body.lifetime(), body.shell(), body.nullable("default_user").account()
	req.OnTimeout = oneOf(body.nullable("on_timeout"), api.OnTimeoutDelete, api.OnTimeoutHibernate)
	req.Env, req.RenewOnUse = body.nullable("env").environment(), body.nullable("renew_on_use").boolean()
	if req.IdempotencyKey = c.r.Header.Get(idempotencyHeader); req.IdempotencyKey != "" && len(req.IdempotencyKey) < api.MinIdempotencyKey {
		c.fault("string_too_short", "Key should have at least 32 characters, since it gives access to the session", "header", "Idempotency-Key")
	}
	return func() error {
		return c.place(req.Snapshot, req.IdempotencyKey, func() error {
			created, err := c.service.Create(c.ctx(), req)
			c.session = created.SessionID
			return c.reply(created, err)
		})
	}
}

// onSession serves a route that takes nothing but a session.
func onSession[Reply any](c *call, do func(context.Context, string) (Reply, error)) action {
	id := c.sessionID()
	return func() error { return c.reply(do(c.ctx(), id)) }
}

func getSession(c *call) action { return onSession(c, c.service.Get) }
func hibernate(c *call) action  { return onSession(c, c.service.Hibernate) }

// remove serves a route that deletes what id names.
func (c *call) remove(id string, do func(context.Context, string) error) action {
	return func() error { return c.replyOK(do(c.ctx(), id)) }
}

func deleteSession(c *call) action { return c.remove(c.sessionID(), c.service.Delete) }

func updateSession(c *call) action {
	id, body := c.sessionID(), c.body()
	req := api.UpdateRequest{
		TimeoutSeconds: body.lifetime(),
		AllowHosts:     body.allowHosts(),
		MemoryMB:       body.nullable("memory_mb").memoryMB(),
		CPUs:           body.nullable("cpus").cpus(),
	}
	return func() error {
		if req.AllowHosts == nil && body.optional("network").isFalse() {
			if err := c.requireOffline(id); err != nil {
				return err
			}
		}
		promised := time.Now().Add(time.Duration(min(req.TimeoutSeconds, c.settings.MaxSessionSeconds)-1) * time.Second)
		s, err := c.service.Update(c.ctx(), id, req)
		if req.TimeoutSeconds > 0 && !s.ExpiresAt.IsZero() && s.ExpiresAt.Before(promised) {
			c.warn("timeout_seconds was lowered because this host is draining: see expires_at")
		}
		return c.reply(s, err)
	}
}

// requireOffline refuses "network": false, which no update applies, unless it would narrow nothing.
func (c *call) requireOffline(id string) error {
	s, err := c.service.Get(c.ctx(), id)
	if s.Network && (s.AllowHosts == nil || len(s.AllowHosts) > 0) {
		c.fault("missing", "The field network would be ignored, and access left open: send an empty allow_hosts", "body", "allow_hosts")
	}
	return cmp.Or(err, c.invalid())
}

// sandbox reads the fields that a session and a one-shot run have in common.
func (o object) sandbox() api.CreateRequest {
	o.refuseNearMiss("profile")
	settings := o.call.settings
	return api.CreateRequest{
		Image:      o.nullable("image").cString(maxImageBytes),
		Network:    o.optional("network").boolean(),
		MemoryMB:   o.optional("memory_mb").memoryMB(),
		CPUs:       o.optional("cpus").cpus(),
		Profile:    oneOf(o.optional("profile"), api.ProfileDefault, api.ProfileStrict, api.ProfileFull),
		DiskMB:     capped(o.nullable("disk_mb"), max(settings.MaxDiskMB, settings.DiskMB), "SANDBOX_MAX_DISK_MB").wholeRaisedTo(1),
		Labels:     o.nullable("labels").labels(),
		AllowHosts: o.allowHosts(),
		Snapshot:   o.nullable("snapshot").snapshotID(),
		Datasets:   o.nullable("datasets").datasets(),
		Services:   o.nullable("services").services(),
	}
}

func (f field) datasets() (names []string) {
	for _, item := range f.list(api.MaxDatasets) {
		names = append(names, item.matching(api.ValidName, api.NameRule))
	}
	return names
}

func (o object) lifetime() int {
	return capped(o.optional("timeout_seconds"), o.call.settings.MaxSessionSeconds, "SANDBOX_MAX_SESSION_SECONDS").positive()
}

func (f field) memoryMB() int {
	return capped(f, f.parent.call.settings.MaxMemoryMB, "SANDBOX_MAX_MEMORY_MB").wholeRaisedTo(api.MinMemoryMB)
}

func (f field) cpus() float64 {
	return capped(f, f.parent.call.settings.MaxCPUs, "SANDBOX_MAX_CPUS").numberRaisedTo(api.MinCPUs)
}

// allowHosts keeps an empty list, which allows nothing, apart from no list.
// The daemon judges the entries.
func (o object) allowHosts() []string {
	o.refuseNearMiss("allow_hosts")
	list := o.nullable("allow_hosts")
	if list.kind == kindAbsent {
		return nil
	}
	hosts := []string{}
	for _, item := range list.list(api.MaxAllowHosts) {
		hosts = append(hosts, item.cString(maxHostBytes))
	}
	return hosts
}

// nearMisses are what callers write for the fields that narrow access, in lower case and with no
// separators. To ignore one, like any other unknown field, would give more than was asked for.
var nearMisses = map[string][]string{
	"allow_hosts": {
		"allowhosts", "allowedhosts", "allowhost", "allowedhost", "allowdomains", "alloweddomains",
		"allowips", "allowedips", "allowcidrs", "allowedcidrs", "allowlist", "whitelist",
	},
	"label":   {"label", "labels", "filter", "metadata"},
	"profile": {"profile", "profiles", "securityprofile", "strict"},
}

var withoutSeparators = strings.NewReplacer("_", "", "-", "", " ", "")

// refuseNearMiss notes a fault if the field name is absent, and one of its near misses is there.
func (o object) refuseNearMiss(name string) {
	meant := o.nullable(name)
	if meant.kind != kindAbsent {
		return
	}
	for key, v := range o.values {
		narrows := v.kind != kindNull && !v.isFalse() && v.text != string(cmp.Or(o.call.settings.Profile, api.ProfileDefault))
		if narrows && slices.Contains(nearMisses[name], withoutSeparators.Replace(strings.ToLower(key))) {
			meant.fault("missing", "A field of a similar name would be ignored, and access left open: spell it "+name)
			return
		}
	}
}
