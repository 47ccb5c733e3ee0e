package contexts

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"os"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
	"github.com/llm-sandbox/llm-sandbox/guest/internal/python"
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
	order := orderOf(cell, changes)
	order["size"], order["rich"] = size, cell.Notebook != nil
	_ = process.SendFDs(n.conn, []byte{0}, cell.Stdio.FDs()...)
	said := newProgress()
	go func() {
		defer code.Close()
		_ = json.NewEncoder(n.conn).Encode(order)
		_, _ = io.Copy(n.conn, io.NewSectionReader(code, 0, size))
		said.readReport(n.conn, cell)
	}()
	return said, nil
}

// orderOf gives what a Python and a Node are both told of a cell.
func orderOf(cell Step, changes changes) map[string]any {
	order := map[string]any{"env": cell.CallEnv, "room": cell.ResultRoom(), "reseed": changes.reseed, "lasting_env": changes.env}
	if cell.Workdir != "" {
		order["workdir"] = cell.Dir
	}
	return order
}

// readReport passes on an empty line, which says that the cell has begun, and then the line of its report.
func (p progress) readReport(from io.Reader, cell Step) {
	lines := bufio.NewReader(io.LimitReader(from, cell.MaxReport()))
	line, err := lines.ReadBytes('\n')
	if len(line) == 1 {
		p.begun <- struct{}{}
		line, err = lines.ReadBytes('\n')
	}
	if err == nil && json.Valid(line) {
		p.ended <- outcome{report: line}
	}
}

func (n notebook) interrupt() { n.process.Interrupt() }

func (n notebook) close() { _ = n.conn.Close() }
