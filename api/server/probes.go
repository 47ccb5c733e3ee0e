package server

import "github.com/llm-sandbox/llm-sandbox/api"

var healthy = api.Health{OK: true, Provider: api.Provider}

func health(c *call) error { return c.reply(healthy, nil) }

func ready(c *call) error { return c.reply(healthy, c.service.Ready(c.ctx())) }
