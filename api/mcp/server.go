// Package mcp gives a model one sandbox, as tools of the Model Context Protocol.
//
// No tool has an argument for the sandbox's network or limits: those are settled by the Opener.
package mcp

import (
	"context"
	"fmt"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/internal/escape"
)

// callSlack is what a tool call may take beyond its code's own time: a create, a wake, a queue.
const callSlack = 3 * time.Minute

const instructions = "These tools share one private Linux sandbox. Files and Python variables last from call to call, " +
	"until this server exits. A relative path starts at " + api.Workspace + ". Its limits and network access are fixed by the operator."

// Opener makes a session, which stays alive until release deletes it.
type Opener func(context.Context) (session *client.Session, release func(), err error)

// Config is what the operator has chosen.
type Config struct {
	Version string
	Open    Opener
	// TimeoutSeconds bounds each run of code.
	TimeoutSeconds int
	// MaxOutputBytes bounds each stream of output, and each piece of a file.
	MaxOutputBytes int64
}

type server struct {
	Config
	// stopping ends the calls in flight, which the SDK would wait for.
	stopping context.Context
	sandbox  sandbox
}

// Serve answers on standard input and output until the input or ctx ends, and then releases its session.
func Serve(ctx context.Context, config Config) error {
	s := &server{Config: config, stopping: ctx, sandbox: sandbox{open: config.Open}}
	defer s.sandbox.close()
	protocol := sdk.NewServer(&sdk.Implementation{Name: "llm-sandbox", Version: config.Version}, &sdk.ServerOptions{Instructions: instructions})
	s.addTools(protocol)
	if err := protocol.Run(ctx, &sdk.StdioTransport{}); err != nil && ctx.Err() == nil {
		return fmt.Errorf("serve MCP: %w", err)
	}
	return nil
}

// handler turns an action on the session into a tool. Its errors go to the model, which can often fix them.
func handler[In any](s *server, act func(context.Context, *client.Session, In, *reply) error) sdk.ToolHandlerFor[In, any] {
	return func(ctx context.Context, call *sdk.CallToolRequest, in In) (*sdk.CallToolResult, any, error) {
		ctx, cancel := context.WithTimeout(ctx, time.Duration(s.TimeoutSeconds)*time.Second+callSlack)
		defer cancel()
		defer context.AfterFunc(s.stopping, cancel)()
		defer reportProgress(ctx, call)()
		out := reply{maxBytes: s.MaxOutputBytes}
		session, lost, err := s.sandbox.get(ctx)
		if lost != "" {
			out.text("Notice: the sandbox had ended (reason: %s). This call ran in a new one: earlier files, variables and processes are gone.", lost)
		}
		if err == nil {
			err = act(ctx, session, in, &out)
		}
		if err != nil {
			out.IsError = true
			out.text("Error: %.2000s", escape.Text(err.Error()))
		}
		return &out.CallToolResult, nil, nil
	}
}
