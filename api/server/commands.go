package server

import (
	"math"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func execCommand(c *call) error {
	id := c.sessionID()
	body, err := c.body()
	if err != nil {
		return err
	}
	req := api.ExecRequest{
		Command:        body.required("command").cString(math.MaxInt), // the body's limit bounds it
		TimeoutSeconds: body.optional("timeout_seconds").positive(),
		Workdir:        body.nullable("workdir").cString(api.MaxPathBytes),
	}
	if err := c.invalid(); err != nil {
		return err
	}
	return c.reply(c.service.Exec(c.ctx(), id, req))
}

func runScript(c *call) error {
	id := c.sessionID()
	body, err := c.body()
	if err != nil {
		return err
	}
	req := api.RunRequest{
		Language:       oneOf(body.optional("language"), api.Python),
		Code:           body.required("code").string(),
		TimeoutSeconds: body.optional("timeout_seconds").positive(),
	}
	if err := c.invalid(); err != nil {
		return err
	}
	return c.reply(c.service.Run(c.ctx(), id, req))
}
