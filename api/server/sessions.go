package server

import "github.com/llm-sandbox/llm-sandbox/api"

// maxImageBytes is well above the longest reference that a registry takes.
const maxImageBytes = 1024

func createSession(c *call) error {
	body, err := c.body()
	if err != nil {
		return err
	}
	req := api.CreateRequest{
		Image:          body.nullable("image").cString(maxImageBytes),
		TimeoutSeconds: body.optional("timeout_seconds").positive(),
		Network:        body.optional("network").boolean(),
		MemoryMB:       body.optional("memory_mb").wholeRaisedTo(api.MinMemoryMB),
		CPUs:           body.optional("cpus").numberRaisedTo(api.MinCPUs),
	}
	if err := c.invalid(); err != nil {
		return err
	}
	created, err := c.service.Create(c.ctx(), req)
	c.session = created.SessionID
	return c.reply(created, err)
}

func deleteSession(c *call) error {
	id := c.sessionID()
	if err := c.invalid(); err != nil {
		return err
	}
	return c.replyOK(c.service.Delete(c.ctx(), id))
}
