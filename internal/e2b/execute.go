package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

const (
	cellKeepalive = 5 * time.Second
	// outputDelay gathers a cell's output into few messages, as Jupyter does. Callers count on that: many take the
	// first for all of it, or join them with newlines.
	outputDelay = 200 * time.Millisecond
)

type executeRequest struct {
	Code      *string           `json:"code"`
	ContextID string            `json:"context_id"`
	Language  string            `json:"language"`
	EnvVars   map[string]string `json:"env_vars"`
}

func (r executeRequest) kernel() (daemon.Kernel, error) {
	language, err := languageOf(r.Language)
	switch {
	case r.Code == nil:
		err = invalid("code should be a string")
	case r.ContextID != "" && r.Language != "":
		err = unsupported("both context_id and language")
	}
	if err = cmp.Or(err, checkEnv("env_vars", r.EnvVars)); err != nil {
		return daemon.Kernel{}, err
	}
	return kernelOf(cmp.Or(r.ContextID, language))
}

// execute runs a cell. A caller that hangs up interrupts it.
func execute(c *Call) error {
	var req executeRequest
	if err := decode(c.Body, &req); err != nil {
		return err
	}
	k, err := req.kernel()
	if err != nil {
		return err
	}
	replies := &stream{call: c, contentType: api.NDJSON, keepalive: object{"type": "keepalive"}, idle: cellKeepalive}
	replies.frame = func(message []byte) []byte { return append(message, '\n') }
	replies.mu.Lock()
	replies.awaitIdle() // It may wait behind another cell.
	replies.mu.Unlock()
	defer replies.stop()

	// The caller's timeout of a cell runs from the start of the reply. The cell does not wait for that.
	accepted := sync.OnceFunc(func() { go replies.send(replies.keepalive) }) //nolint:errcheck // A hang-up ends the context.
	printed := &cellOutput{replies: replies, pending: map[string][]byte{}}
	exit, err := c.Core.RunCell(c.ctx(), c.Session, k, *req.Code, req.EnvVars, accepted, printed.add)
	begun := replies.stop()
	if exit.StdoutDropped+exit.StderrDropped > 0 {
		printed.add(api.Event{Stream: api.Stderr, Data: fmt.Sprintf("\nllm-sandbox: left out %d bytes of output (SANDBOX_MAX_OUTPUT_BYTES)\n", exit.StdoutDropped+exit.StderrDropped)})
	}
	printed.hold()
	messages := outcomeOf(exit)
	if err != nil {
		// The SDKs take a connection that is cut for a sandbox that has gone.
		refusal, ok := errors.AsType[*api.Error](err)
		if !ok || !begun || isGone(err) {
			return err
		}
		messages = []object{cellError(unexpectedEnd, refusal.Detail, "")}
	}
	for _, message := range append(messages, object{"type": "end_of_execution"}) {
		if err := replies.hold(message); err != nil {
			return err
		}
	}
	return replies.end(nil)
}

// cellOutput never holds a cell up. The cap on its output bounds what waits here.
type cellOutput struct {
	replies *stream
	// holding keeps pieces in their order. It is held while the caller is written to.
	holding sync.Mutex

	mu      sync.Mutex
	pending map[string][]byte
}

func (o *cellOutput) add(event api.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.pending) == 0 {
		time.AfterFunc(outputDelay, func() {
			o.hold()
			_ = o.replies.flush() // It fails once the cell has ended, and then the end sends all.
		})
	}
	o.pending[event.Stream] = append(o.pending[event.Stream], event.Data...)
}

func (o *cellOutput) hold() {
	o.holding.Lock()
	defer o.holding.Unlock()
	o.mu.Lock()
	pending := o.pending
	o.pending = map[string][]byte{}
	o.mu.Unlock()
	for _, name := range []string{api.Stdout, api.Stderr} {
		if text := pending[name]; text != nil {
			_ = o.replies.hold(object{"type": name, "text": string(text), "timestamp": time.Now().UTC()}) // It holds only plain values.
		}
	}
}

// unexpectedEnd is E2B's name for a cell that has neither finished nor raised.
const unexpectedEnd = "UnexpectedEndOfExecution"

func cellError(name, value, traceback string) object {
	return object{"type": "error", "name": name, "value": value, "traceback": traceback}
}

// outcomeOf gives the messages that follow a cell's output.
func outcomeOf(exit link.Exit) []object {
	messages := []object{{"type": "number_of_executions", "execution_count": exit.Step}}
	cell := cmp.Or(exit.Cell, &link.CellReport{})
	for _, display := range cell.RichResults {
		if display != nil {
			messages = append(messages, resultOf(display))
		}
	}
	switch {
	case exit.Status == api.StatusTimedOut:
		return append(messages, cellError("TimeoutError", "the cell ran for longer than the host allows (SANDBOX_MAX_EXEC_SECONDS)", ""))
	case exit.Status == api.StatusOutOfMemory:
		return append(messages, cellError("MemoryError", "the context ran out of memory, and has lost its variables", ""))
	case exit.Status == api.StatusSignaled:
		return append(messages, cellError(unexpectedEnd, "the context was killed or restarted, and has lost its variables", ""))
	case cell.Error != nil:
		return append(messages, cellError(cell.Error.Name, cell.Error.Message, cell.Error.Traceback))
	case cell.ExitCode != 0:
		return append(messages, cellError("SystemExit", strconv.Itoa(int(cell.ExitCode)), ""))
	case exit.Code != 0:
		return append(messages, cellError("ExitStatus", strconv.Itoa(exit.Code), ""))
	}
	return messages
}

func resultOf(d *link.RichDisplay) object {
	result := object{"type": "result", "is_main_result": d.Main, "text": unquoted(d.Text)}
	for name, form := range map[string]string{
		"html": d.HTML, "markdown": d.Markdown, "latex": d.LaTeX, "png": d.PNG, "jpeg": d.JPEG, "svg": d.SVG, "pdf": d.PDF, "javascript": d.JavaScript,
	} {
		if form != "" {
			result[name] = form
		}
	}
	for name, form := range map[string]string{"json": d.JSON, "data": d.Table, "chart": d.Chart} {
		if json.Valid([]byte(form)) {
			result[name] = json.RawMessage(form)
		}
	}
	return result
}

// unquoted takes the quotes off the text of a string, as E2B does.
func unquoted(text string) string {
	for _, quote := range []string{`'`, `"`} {
		if len(text) >= 2 && strings.HasPrefix(text, quote) && strings.HasSuffix(text, quote) {
			return text[1 : len(text)-1]
		}
	}
	return text
}
