package contexts

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"os"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/python"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// notebook is a Python that runs cells. python/_cell_loop.py has the other side.
type notebook struct {
	process *process.Process
	conn    *net.UnixConn
}

func startPython(runner *python.Runner, p *process.Process, spec process.Spec) (interpreter, error) {
	conn, err := runner.StartContext(p, spec)
	return notebook{p, conn}, err
}

func (n notebook) begin(cell Step, changes changes) (progress, error) {
	// It loads some of its own modules late, and a command may have removed them.
	if err := python.Install(); err != nil {
		return progress{}, err
	}
	code, err := os.Open(cell.File)
	if err != nil {
		return progress{}, err
	}
	size, _ := code.Seek(0, io.SeekEnd)
	order := map[string]any{
		"size": size, "env": cell.CallEnv, "room": min(cell.MaxOutput, link.MaxResultBytes),
		"reseed": changes.reseed, "lasting_env": changes.env,
	}
	if cell.Workdir != "" {
		order["workdir"] = cell.Dir
	}
	_ = process.SendFDs(n.conn, []byte{0}, cell.Stdio.FDs()...)
	said := newProgress()
	go func() {
		defer code.Close()
		_ = json.NewEncoder(n.conn).Encode(order)
		_, _ = io.Copy(n.conn, io.NewSectionReader(code, 0, size))
		lines := bufio.NewReader(io.LimitReader(n.conn, cell.MaxReport()))
		line, err := lines.ReadBytes('\n')
		if len(line) == 1 {
			said.begun <- struct{}{}
			line, err = lines.ReadBytes('\n')
		}
		if err == nil && json.Valid(line) {
			said.ended <- outcome{report: line}
		}
	}()
	return said, nil
}

func (n notebook) interrupt() { n.process.Interrupt() }

func (n notebook) close() { _ = n.conn.Close() }
