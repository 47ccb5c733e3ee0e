package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

func (c *Call) control(control link.Control) (object, error) {
	return object{}, c.Core.Control(c.ctx(), c.Session, control)
}

type input struct {
	Input struct {
		Stdin []byte `json:"stdin"`
		PTY   []byte `json:"pty"`
	} `json:"input"`
}

func (i input) to(control link.Control) link.Control {
	if control.Input, control.Typed = i.Input.Stdin, i.Input.PTY != nil; control.Typed {
		control.Input = i.Input.PTY
	}
	return control
}

type inputRequest struct {
	selection
	input
}

func sendInput(c *Call, req inputRequest) (object, error) { return c.control(req.to(req.control())) }

func streamInput(c *Call) error {
	c.Header.Set("Connection", "close") // Or a refusal would wait for the end of the request.
	if err := c.checkEncoding(streamType); err != nil {
		return err
	}
	return c.streamReplies(nil, func(replies *stream) error {
		err := c.Core.ControlStream(c.ctx(), c.Session, c.passInput)
		return cmp.Or(err, replies.hold(object{}))
	})
}

// passInput passes on the messages of a caller's stream until that or ctx ends.
func (c *Call) passInput(ctx context.Context, send func(link.Control) error) (err error) {
	defer context.AfterFunc(ctx, func() { c.Upload.Cut(context.Cause(ctx)) })()
	for target := new(link.Control); err == nil; {
		err = c.receive(func(data []byte) error {
			var message struct {
				Start     *selection `json:"start"`
				Data      *input     `json:"data"`
				Keepalive *noBody    `json:"keepalive"`
			}
			switch err := decode(data, &message); {
			case err == nil && message.Start != nil:
				*target = message.Start.control()
				return send(*target)
			case err == nil && message.Data != nil:
				return send(message.Data.to(*target))
			default:
				return err
			}
		})
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func closeStdin(c *Call, req selection) (object, error) {
	control := req.control()
	control.EOF = true
	return c.control(control)
}

type resizeRequest struct {
	selection
	PTY *terminal `json:"pty"`
}

func resize(c *Call, req resizeRequest) (object, error) {
	control := req.control()
	if req.PTY != nil {
		control.Size = &req.PTY.Size
	}
	return c.control(control)
}

type signalRequest struct {
	selection
	// Signal is a name or a number, as an enum may be.
	Signal any `json:"signal"`
}

func sendSignal(c *Call, req signalRequest) (object, error) {
	control := req.control()
	switch fmt.Sprint(req.Signal) {
	case "SIGNAL_SIGKILL", "9":
		control.Signal = int(syscall.SIGKILL)
	case "SIGNAL_SIGTERM", "15":
		control.Signal = int(syscall.SIGTERM)
	default:
		return nil, invalid("signal should be SIGNAL_SIGKILL or SIGNAL_SIGTERM")
	}
	return c.control(control)
}
