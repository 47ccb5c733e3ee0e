package e2e

import (
	"fmt"
	"net/netip"
	"sync"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestOneSessionCannotUseUpTheNetwork(t *testing.T) {
	t.Parallel()
	const maxFlows = 128
	w := harness.NewWorld(t)
	d := w.Start(fmt.Sprint("SANDBOX_NETWORK_MAX_FLOWS=", maxFlows))
	greedy, modest := d.Create(networked), d.Create(networked)

	w.Step("DNS queries are capped", func(t *testing.T) {
		greedy.RunFor(80, `
import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.settimeout(15)
s.connect((open("/etc/resolv.conf").read().split()[1], 53))
codes = []
while len(codes) < 900 and 5 not in codes:  # 5 is REFUSED
    for _ in range(20):
        s.send(b"\0\1\1\0\0\1\0\0\0\0\0\0\6public\7example\0\0\1\0\1")
    codes += [s.recv(512)[3] & 15 for _ in range(20)]
print(sorted(set(codes)), codes.count(0) >= 200)`).Prints("[0, 5] True\n")
		expect(t, modest, answered, tcp("public.example", 80))
	})
	w.Step("open connections are capped", func(*testing.T) {
		greedy.RunFor(80, fmt.Sprintf(`
import socket
held = []
try:
    while len(held) < 500:
        held.append(socket.create_connection((%q, 7), 15))
except ConnectionRefusedError:
    held[0].send(b"x")
    print(len(held), held[0].recv(1))`, harness.Public)).Prints(fmt.Sprint(maxFlows, " b'x'\n"))
	})
	greedy.Delete()

	w.Step("20,000 flows", func(t *testing.T) {
		flooder := d.Create(networked)
		address := flooder.Address()
		flooder.RunFor(80, fmt.Sprintf(`
import socket
s = socket.socket(type=socket.SOCK_DGRAM)
for port in range(10000, 30000):
    s.sendto(b"x", (%q, port))`, harness.Public)).Prints("")
		places := map[string]*harness.Namespace{"host": w.Host, "gateway": d.Gateway()}
		for place, ns := range places {
			if flows := ns.Flows(address); flows == 0 || flows > maxFlows {
				t.Errorf("the %s tracks %d flows, want 1 to %d", place, flows, maxFlows)
			}
		}
		expect(t, modest, answered, echoes("public.example")...)
		flooder.Delete()
		eventually(t, "its address to be free", func() bool { return !d.IsLeased(address) })
		for place, ns := range places {
			equal(t, "flows left in the "+place, ns.Flows(address), 0)
		}
	})
}

func TestNetworkedCreatesAtOnce(t *testing.T) {
	const count = 24
	d := harness.NewWorld(t).Start()
	c := d.Client()
	ids := make([]string, count)
	var creates sync.WaitGroup
	for i := range ids {
		creates.Go(func() {
			s, err := c.Create(t.Context(), api.CreateRequest{Network: true, MemoryMB: 128})
			if err != nil {
				t.Error(err)
				return
			}
			ids[i] = s.ID
		})
	}
	if creates.Wait(); t.Failed() {
		return
	}
	addresses := map[netip.Addr]bool{}
	for _, id := range ids {
		s := d.Attach(id)
		s.Exec("curl -sS http://public.example/peer").Prints(harness.HostAddress)
		addresses[s.Address()] = true
	}
	equal(t, "distinct addresses", len(addresses), count)
}
