package server

import (
	"context"
	"regexp"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// contextService is what the routes of contexts need beyond Service.
type contextService interface {
	Contexts(ctx context.Context, id string) (api.ContextList, error)
	Interrupt(ctx context.Context, id, name string) (api.Context, error)
}

func listContexts(c *call, service contextService) action { return onSession(c, service.Contexts) }

func interruptContext(c *call, service contextService) action {
	id, name := c.sessionID(), c.param("name").contextName()
	return func() error { return c.reply(service.Interrupt(c.ctx(), id, name)) }
}

func deleteContext(c *call) action {
	id, name := c.sessionID(), c.param("name").contextName()
	return func() error { return c.replyOK(c.service.DeleteContext(c.ctx(), id, name)) }
}

var contextName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$`)

func (f field) contextName() string {
	return f.matching(contextName.MatchString, "Name should have 1 to 64 letters, digits, '_', '.' or '-', and begin with neither '.' nor '-'")
}
