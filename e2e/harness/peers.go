package harness

import (
	"fmt"
	"strings"
	"testing"
)

// StartPeers runs n daemons that have the node ids from 1, one token and one keys file, and know each other.
func StartPeers(t testing.TB, n int, settings ...string) []*Daemon {
	t.Helper()
	nodes, peers := make([]*Daemon, n), make([]string, n)
	for i := range nodes {
		nodes[i] = New(t, settings...)
		peers[i] = fmt.Sprintf("%d=http://%s", i+1, nodes[i].Address)
	}
	for i, d := range nodes {
		d.Set("LLM_SANDBOX_TOKEN=fleet-token", "SANDBOX_KEYS_FILE="+nodes[0].KeysFile(), fmt.Sprint("SANDBOX_NODE_ID=", i+1))
		d.WriteEnv("SANDBOX_PEERS=" + strings.Join(peers, ",")) // There a test can change it, and reload.
		d.Start()
	}
	return nodes
}
