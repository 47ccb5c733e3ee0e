package server

import (
	"math"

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

func runOnce(c *call) action {
	body := c.body()
	box := body.sandbox()
	req := api.OneShotRequest{
		Image: box.Image, Network: box.Network, MemoryMB: box.MemoryMB, CPUs: box.CPUs, DiskMB: box.DiskMB,
		Profile: box.Profile, AllowHosts: box.AllowHosts, Labels: box.Labels, Snapshot: box.Snapshot,
		Datasets: box.Datasets, Services: box.Services,
	}
	body.oneShotProgram(&req)
	var uploads []daemon.Upload
	for _, item := range body.nullable("files").list(api.MaxOneShotFiles) {
		if file, ok := item.object(); ok {
			uploads = append(uploads, c.track(file).upload())
		}
	}
	for _, item := range body.nullable("outputs").list(api.MaxOneShotOutputs) {
		req.Outputs = append(req.Outputs, item.path())
	}
	return func() error {
		return c.place(req.Snapshot, "", func() error { return c.reply(c.service.RunOnce(c.ctx(), req, uploads)) })
	}
}

// oneShotProgram reads what a one-shot runs: code, or else a command.
func (o object) oneShotProgram(req *api.OneShotRequest) {
	if o.nullable("command").text == "" && o.nullable("argv").kind == kindAbsent {
		req.RunRequest = o.script()
		return
	}
	if code := o.nullable("code"); code.string() != "" {
		code.fault("value_error", "Send either code or a command, not both")
	}
	exec := o.command()
	req.Command, req.Argv, req.Shell = exec.Command, exec.Argv, exec.Shell
	req.RunRequest = api.RunRequest{TimeoutSeconds: exec.TimeoutSeconds, Workdir: exec.Workdir, Context: exec.Context, CallOptions: exec.CallOptions}
}

// The kernel takes 128 KiB in one argument, and 2 MiB in all with the environment.
const (
	maxArguments     = 4096
	maxArgumentBytes = 120 << 10
	maxArgvBytes     = 512 << 10
)

func (o object) command() api.ExecRequest {
	req := o.process()
	req.TimeoutSeconds, req.Context = o.deadline(), o.nullable("context").contextName()
	req.CallOptions = o.outputOptions(req.CallOptions)
	if req.Context != "" && req.Argv != nil {
		o.optional("context").fault("value_error", "A context is a shell, and needs command in place of argv")
	}
	return req
}

// process reads what a command and a background process have in common.
func (o object) process() api.ExecRequest {
	req := o.program()
	req.Workdir, req.CallOptions = o.nullable("workdir").cString(api.MaxPathBytes), o.callOptions()
	return req
}

func (o object) deadline() int {
	return capped(o.optional("timeout_seconds"), o.call.settings.MaxExecSeconds, "SANDBOX_MAX_EXEC_SECONDS").positive()
}

// program reads what is to run: command, or else argv.
func (o object) program() (req api.ExecRequest) {
	argv := o.nullable("argv")
	if argv.kind == kindAbsent {
		req.Command = o.required("command").cString(math.MaxInt) // the body's limit bounds it
		req.Shell = o.shell()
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
		TimeoutSeconds: o.deadline(),
		Workdir:        o.nullable("workdir").cString(api.MaxPathBytes),
		Context:        o.nullable("context").contextName(),
		CallOptions:    o.outputOptions(o.callOptions()),
	}
}

func (o object) callOptions() api.CallOptions {
	return api.CallOptions{
		User:          o.user(),
		Env:           o.nullable("env").environment(),
		Stdin:         o.nullable("stdin").string(),
		StdinEncoding: oneOf(o.nullable("stdin_encoding"), api.UTF8, api.Base64),
	}
}

// outputOptions adds to options those of a call that waits for its command.
func (o object) outputOptions(options api.CallOptions) api.CallOptions {
	options.MaxOutputBytes = int64(capped(o.nullable("max_output_bytes"), o.call.settings.MaxOutputBytes, "SANDBOX_MAX_OUTPUT_BYTES").positive())
	options.Truncate = oneOf(o.nullable("truncate"), api.TruncateEnd, api.TruncateMiddle)
	options.OnOutputLimit = oneOf(o.nullable("on_output_limit"), api.OutputLimitTruncate, api.OutputLimitKill)
	options.CPUSeconds, options.KillDescendants = o.nullable("cpu_seconds").aboveZero(), o.nullable("kill_descendants").boolean()
	return options
}
