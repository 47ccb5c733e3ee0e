package contexts

import (
	_ "embed" // for nodeSource
	"encoding/json"
	"net"
	"os"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
)

//go:embed node.js
var nodeSource string

// node is a Node.js that runs cells. node.js has the other side.
type node struct {
	process *process.Process
	conn    *net.UnixConn
}

func startNode(p *process.Process, spec process.Spec, program string) (interpreter, error) {
	spec.Argv = []string{program, "--eval", nodeSource}
	conn, err := startConnected(p, spec, func(socket, null *os.File) []*os.File { return []*os.File{null, null, null, socket} })
	if err != nil {
		return nil, err
	}
	return node{p, conn}, nil
}

func (n node) begin(cell Step, changes changes) (progress, error) {
	order, said := orderOf(cell, changes), newProgress()
	order["file"] = cell.File
	go func() {
		_ = json.NewEncoder(n.conn).Encode(order)
		said.readReport(n.conn, cell)
	}()
	return said, nil
}

func (n node) interrupt() { n.process.Interrupt() }

func (n node) close() { _ = n.conn.Close() }
