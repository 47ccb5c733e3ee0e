package server

import (
	"math"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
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
	req := body.script()
	if err := c.invalid(); err != nil {
		return err
	}
	return c.reply(c.service.Run(c.ctx(), id, req))
}

func runOnce(c *call) error {
	body, err := c.body()
	if err != nil {
		return err
	}
	box := body.sandbox()
	req := api.OneShotRequest{
		RunRequest: body.script(),
		Image:      box.Image, Network: box.Network, MemoryMB: box.MemoryMB, CPUs: box.CPUs, Profile: box.Profile,
		AllowHosts: box.AllowHosts,
	}
	var uploads []daemon.Upload
	for _, item := range body.nullable("files").list(api.MaxOneShotFiles) {
		if file, ok := item.object(); ok {
			uploads = append(uploads, file.upload())
		}
	}
	for _, item := range body.nullable("outputs").list(api.MaxOneShotOutputs) {
		req.Outputs = append(req.Outputs, item.path())
	}
	if err := c.invalid(); err != nil {
		return err
	}
	return c.reply(c.service.RunOnce(c.ctx(), req, uploads))
}

func (o object) script() api.RunRequest {
	return api.RunRequest{
		Language:       oneOf(o.optional("language"), api.Python),
		Code:           o.required("code").string(),
		TimeoutSeconds: o.optional("timeout_seconds").positive(),
	}
}
