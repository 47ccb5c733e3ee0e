package server

import (
	"math"
	"regexp"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

func execCommand(c *call) action {
	id, req := c.sessionID(), c.body().command()
	return c.replyResult(func(emit daemon.Emit) (api.Result, error) { return c.service.Exec(c.ctx(), id, req, emit) })
}

func runScript(c *call) action {
	id, req := c.sessionID(), c.body().script()
	return c.replyResult(func(emit daemon.Emit) (api.Result, error) { return c.service.Run(c.ctx(), id, req, emit) })
}

func deleteContext(c *call) action {
	id, name := c.sessionID(), c.param("name").contextName()
	return func() error { return c.replyOK(c.service.DeleteContext(c.ctx(), id, name)) }
}

func runOnce(c *call) action {
	body := c.body()
	box := body.sandbox()
	req := api.OneShotRequest{
		RunRequest: body.script(),
		Image:      box.Image, Network: box.Network, MemoryMB: box.MemoryMB, CPUs: box.CPUs, DiskMB: box.DiskMB,
		Profile: box.Profile, AllowHosts: box.AllowHosts, Labels: box.Labels, Snapshot: box.Snapshot,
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
	return func() error { return c.reply(c.service.RunOnce(c.ctx(), req, uploads)) }
}

// The kernel takes 128 KiB in one argument, and 2 MiB in all with the environment.
const (
	maxArguments     = 4096
	maxArgumentBytes = 120 << 10
	maxArgvBytes     = 512 << 10
)

func (o object) command() api.ExecRequest {
	req := o.program()
	req.TimeoutSeconds = o.optional("timeout_seconds").positive()
	req.Workdir = o.nullable("workdir").cString(api.MaxPathBytes)
	req.CallOptions = o.callOptions()
	return req
}

// program reads what is to run: command, or else argv.
func (o object) program() (req api.ExecRequest) {
	argv := o.nullable("argv")
	if argv.kind == kindAbsent {
		req.Command = o.required("command").cString(math.MaxInt) // the body's limit bounds it
		return req
	}
	size := 0
	for _, item := range argv.list(maxArguments) {
		req.Argv, size = append(req.Argv, item.cString(maxArgumentBytes)), size+len(item.text)
	}
	if len(req.Argv) == 0 || req.Argv[0] == "" || size > maxArgvBytes || o.nullable("command").string() != "" {
		argv.fault("value_error", "argv should begin with a program, have at most 512 KiB, and come without command")
	}
	return req
}

func (o object) script() api.RunRequest {
	return api.RunRequest{
		Language:       oneOf(o.optional("language"), api.Python),
		Code:           o.required("code").string(),
		TimeoutSeconds: o.optional("timeout_seconds").positive(),
		Workdir:        o.nullable("workdir").cString(api.MaxPathBytes),
		Context:        o.nullable("context").contextName(),
		CallOptions:    o.callOptions(),
	}
}

func (o object) callOptions() api.CallOptions {
	return api.CallOptions{
		Env:            o.nullable("env").environment(),
		Stdin:          o.nullable("stdin").string(),
		StdinEncoding:  oneOf(o.nullable("stdin_encoding"), api.UTF8, api.Base64),
		MaxOutputBytes: int64(o.nullable("max_output_bytes").positive()),
		Truncate:       oneOf(o.nullable("truncate"), api.TruncateEnd, api.TruncateMiddle),
	}
}

var contextName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$`)

func (f field) contextName() string {
	return f.matching(contextName.MatchString, "Name should have 1 to 64 letters, digits, '_', '.' or '-'")
}
