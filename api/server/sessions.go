package server

import "github.com/llm-sandbox/llm-sandbox/api"

// maxImageBytes is well above the longest reference that a registry takes.
const maxImageBytes = 1024

func createSession(c *call) error {
	body, err := c.body()
	if err != nil {
		return err
	}
	req := body.sandbox()
	req.TimeoutSeconds = body.optional("timeout_seconds").positive()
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

// sandbox reads the fields that a session and a one-shot run have in common.
func (o object) sandbox() api.CreateRequest {
	return api.CreateRequest{
		Image:    o.nullable("image").cString(maxImageBytes),
		Network:  o.optional("network").boolean(),
		MemoryMB: o.optional("memory_mb").wholeRaisedTo(api.MinMemoryMB),
		CPUs:     o.optional("cpus").numberRaisedTo(api.MinCPUs),
		Profile:  oneOf(o.optional("profile"), api.ProfileDefault, api.ProfileStrict),
	}
}
