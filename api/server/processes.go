package server

import (
	"cmp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

// processID has the form of a session's id.
func (c *call) processID() string {
	return c.param("process_id").matching(api.ValidSessionID, "Process id should be 16 lower-case hex digits")
}

func startProcess(c *call) action {
	id, body := c.sessionID(), c.body()
	req := body.process()
	req.TimeoutSeconds = body.optional("timeout_seconds").positive()
	return func() error { return c.reply(c.service.StartProcess(c.ctx(), id, req)) }
}

func listProcesses(c *call) action { return onSession(c, c.service.Processes) }

// pokeProcess makes the handler of a route that does to a process what read finds in the body.
func pokeProcess(read func(object) daemon.Poke) handler {
	return func(c *call) action {
		id, process, poke := c.sessionID(), c.processID(), read(c.body())
		return func() error { return c.reply(c.service.PokeProcess(c.ctx(), id, process, poke)) }
	}
}

func noPoke(object) daemon.Poke { return daemon.Poke{} }

func (o object) input() daemon.Poke {
	return daemon.Poke{Input: o.nullable("data").bytes(oneOf(o.nullable("encoding"), api.UTF8, api.Base64)), EOF: o.nullable("eof").boolean()}
}

func (o object) signal() daemon.Poke {
	f := o.nullable("signal")
	number, err := strconv.Atoi(f.text)
	if err != nil {
		number = int(unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(cmp.Or(f.text, "TERM")), "SIG")))
	}
	if number < 1 || number > 64 {
		f.fault("value_error", "Input should name a signal, such as 'TERM' or 'KILL'")
	}
	return daemon.Poke{Signal: number}
}

func processOutput(c *call) action {
	id, process, query := c.sessionID(), c.processID(), c.query()
	// Not whole(), which stops at 2 GiB.
	field := query.optional("offset")
	offset, err := strconv.ParseInt(cmp.Or(field.text, "0"), 10, 64)
	if err != nil || offset < 0 {
		field.fault("int_parsing", "Input should be a whole number, 0 or more")
	}
	if !query.optional("follow").boolean() {
		return func() error { return c.reply(c.service.ProcessOutput(c.ctx(), id, process, offset)) }
	}
	return func() error { return c.follow(id, process, offset) }
}

func (c *call) follow(id, process string, offset int64) error {
	out := &events{call: c}
	ended, err := c.service.FollowProcess(c.ctx(), id, process, offset, func(event api.Event) error {
		if event.Stream == "" && event.NextOffset <= offset {
			return out.begin()
		}
		return out.send(event)
	})
	return out.end(api.Event{Process: &ended}, err)
}
