package contexts

import (
	_ "embed" // for nodeSource
	"encoding/json"
	"errors"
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
	conn, far, err := process.SocketPair()
	if err != nil {
		return nil, err
	}
	defer far.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err == nil {
		defer null.Close()
		err = p.Start(spec, &process.Stdio{Files: []*os.File{null, null, null, far}})
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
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
