package e2e

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestNetworkFailsClosed(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	d := w.Start()
	s := d.Create(networked)
	gateway := d.Gateway()

	// The session keeps knocking at denied mocks, also while no daemon can take a call. Its
	// packets show in the gateway, so a test can wait until some have met each fault.
	mocks := []string{harness.Private, "169.254.77.7", harness.HostAddress}
	reachable(t, w.Host, echoes(mocks...)...)
	before := w.Contacts(mocks...)
	s.Write("knock.py", probeSource+fmt.Sprintf(`
import time
for _ in range(5000):
    for target in %q.split(","):
        probe(target, 0.02)
    time.sleep(0.05)`, strings.Join(echoes(mocks...), ",")))
	s.Exec("python3 knock.py >/dev/null 2>&1 &").OK()
	holds := func(t *testing.T) {
		t.Helper()
		received := func() (packets int) {
			_, err := fmt.Sscan(gateway.Sh(`awk '/veth/ { print $3 }' /proc/net/dev`), &packets)
			check(t, err)
			return packets
		}
		enough := received() + 20
		eventually(t, "the session to knock", func() bool { return received() > enough })
		equal(t, "contacts with denied mocks", w.Contacts(mocks...)-before, 0)
	}

	const flush = "nft flush ruleset"
	for _, fault := range []struct{ name, onHost, inGateway string }{
		{"the host's ruleset is flushed", flush, ""},
		{"the fence is gone too, on a host that forwards", flush + "; echo 1 >/proc/sys/net/ipv4/ip_forward", flush},
		{"ip_forward is reset", "echo 0 >/proc/sys/net/ipv4/ip_forward", ""},
		{"the gateway's link is deleted", "", "ip link del uplink"},
	} {
		w.Step(fault.name, func(t *testing.T) {
			check(t, d.Signal(syscall.SIGSTOP)) // or a repair could come before the knocks
			func() {
				defer func() { check(t, d.Signal(syscall.SIGCONT)) }()
				w.Host.Sh(fault.onHost)
				gateway.Sh(fault.inGateway)
				holds(t)
			}()
			awaitService(t, s)
			holds(t)
		})
	}
	w.Step("the daemon is killed", func(t *testing.T) {
		d.Kill()
		holds(t)
		w.Host.Sh(flush)
		holds(t)
		gateway.Sh(flush)
		holds(t)
		d.Restart()
		awaitService(t, s)
		holds(t)
		expect(t, s, refused, echoes(mocks...)...)
	})
	w.Step("a sandbox that dies with the daemon leaves nothing", func(t *testing.T) {
		expect(t, s, answered, echoes(harness.Public)...)
		traces, err := d.Traces()
		check(t, err)
		contains(t, "what a live session holds", strings.Join(traces, "\n"),
			"\nlease ", "\nlink ", "\nrule ", "\nflow in the host", "\nflow in the gateway")
		d.Kill()
		s.Processes().Signal(syscall.SIGKILL)
		d.Restart()
		d.CheckNoLeaks()
	})
}

// A crash can leave a result without its lease, or a lease that names nobody.
func TestCleanRemovesWhatCNILeft(t *testing.T) {
	t.Parallel()
	d := harness.NewWorld(t).Start()
	s := d.Create(networked)
	d.Kill()
	const id = "00000000000000e0"
	results := filepath.Join(d.RunDir, "cni/results")
	result, err := os.ReadFile(filepath.Join(results, "llm-sandbox-"+s.ID+"-eth0"))
	check(t, err)
	// Its address has since gone to the live session.
	stray, blank := filepath.Join(results, "llm-sandbox-"+id+"-eth0"), s.Address().Next()
	check(t, os.WriteFile(stray, bytes.ReplaceAll(result, []byte(s.ID), []byte(id)), 0o600))
	check(t, os.WriteFile(filepath.Join(d.RunDir, "cni/leases/llm-sandbox", blank.String()), nil, 0o600))

	d.Restart()
	_, err = d.Operate("clean")
	check(t, err)
	equal(t, "the result is left", exists(stray), false)
	equal(t, "the blank lease is left", d.IsLeased(blank), false)
	expect(t, s, answered, tcp("public.example", 80))
	s.Delete()
	d.CheckNoLeaks()
	left, err := os.ReadDir(results)
	check(t, err)
	equal(t, "results left", len(left), 0)
}

func TestNetworkBehindOtherFirewalls(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	// As Docker leaves a host.
	w.Host.Sh("echo 1 >/proc/sys/net/ipv4/ip_forward; iptables-nft -P FORWARD DROP; iptables-nft -A FORWARD -i docker0 -j ACCEPT")
	d := w.Start()
	s := d.Create(networked)
	works := func(t *testing.T) {
		t.Helper()
		awaitService(t, s)
		fenced(t, w, s, harness.Private, harness.HostAddress)
	}
	w.Step("Docker's policy was there first", func(t *testing.T) {
		expect(t, s, answered, echoes(harness.Public)...)
		works(t)
		contains(t, "the chain, as iptables reads it", w.Host.Sh("iptables-nft -S FORWARD"), "-P FORWARD DROP", "docker0", "llm-sandbox")
	})
	w.Step("ufw reloads", func(t *testing.T) {
		w.Host.Sh(`printf '*filter\n:INPUT ACCEPT\n:FORWARD DROP\n:ufw-forward -\n-A FORWARD -j ufw-forward\nCOMMIT\n' | iptables-nft-restore`)
		works(t)
	})
	w.Step("a table of nftables' own drops", func(t *testing.T) {
		w.Host.Sh("nft 'table inet site { chain through { type filter hook forward priority 10; policy drop; }; }'")
		works(t)
	})
	w.Step("legacy iptables drops", func(t *testing.T) {
		w.Host.Sh("iptables-legacy -P FORWARD DROP")
		d.Restart() // a running daemon looks at legacy tables only twice a minute
		works(t)
	})
	for _, mtu := range []int{1400, 9001} {
		w.Step(fmt.Sprintf("an uplink with MTU %d before a hop of 1500", mtu), func(*testing.T) {
			w.Host.Sh(fmt.Sprint("ip link set eth0 mtu ", mtu))
			w.Router.Sh(fmt.Sprint("ip link set lan mtu ", mtu))
			s.ExecFor(80, "curl -sS -o blob http://public.example/blob && curl -sS -T blob http://public.example/digest").
				Prints(harness.Digest(harness.Blob()))
		})
	}
	w.Step("its rules can be removed", func(t *testing.T) {
		s.Delete()
		d.CheckNoLeaks()
		d.Stop()
		check(t, d.RemoveNetwork())
		left := hostState(w) + w.Host.Sh("iptables-legacy -S")
		lacks(t, "the host", left, "llm-sandbox", "llmsbx")
		contains(t, "the host", left, "ufw-forward", "table inet site", "-P FORWARD DROP", "ip_forward:1")
	})
}

func TestNetworkInAVPC(t *testing.T) {
	t.Parallel()
	vpc := netip.MustParsePrefix("10.213.0.0/16")
	w := harness.NewWorld(t)
	w.Host.Sh("ip route add " + vpc.String() + " via 192.0.2.1")
	w.Mock(w.Outside, "10.213.0.3")
	untouched := hostState(w)
	d := w.Start("SANDBOX_NETWORK_SUBNET=10.213.16.0/20", "SANDBOX_DNS_SERVERS="+harness.PrivateResolver)

	refusesOnlyNetwork := func(t *testing.T, mentions ...string) {
		t.Helper()
		reply := d.Do("POST /sessions", `{"network":true}`)
		equal(t, "the status", reply.Status, 502)
		contains(t, "the reply", reply.Body, mentions...)
		s := d.Session()
		s.Exec("echo up").Prints("up\n")
		s.Delete()
		d.CheckNoLeaks()
	}
	w.Step("a set subnet that overlaps is refused", func(t *testing.T) {
		refusesOnlyNetwork(t, "SANDBOX_NETWORK_SUBNET", vpc.String())
	})
	w.Step("a host whose nftables does not work", func(t *testing.T) {
		tools := t.TempDir()
		check(t, os.WriteFile(filepath.Join(tools, "nft"), []byte("#!/bin/sh\necho 'Protocol not supported' >&2; exit 1\n"), 0o700))
		d.Set("SANDBOX_NETWORK_SUBNET", "PATH="+tools+":/usr/bin:/bin")
		d.Restart()
		refusesOnlyNetwork(t, "nft", "Protocol not supported")
	})

	d.Set("SANDBOX_NETWORK_SUBNET", "PATH")
	d.Restart()
	s := d.Create(api.CreateRequest{Network: true})
	w.Step("a free subnet is picked", func(t *testing.T) {
		equal(t, s.Address().String()+" is in the VPC", vpc.Contains(s.Address()), false)
		fenced(t, w, s, "10.213.0.3")
	})
	w.Step("its resolver serves, and stays closed", func(t *testing.T) {
		expect(t, s, answered, tcp("public.example", 80))
		equal(t, "it was asked", slices.Contains(w.Queries(), harness.Query{Server: harness.PrivateResolver, Name: "public.example"}), true)
		expect(t, s, refused, tcp(harness.PrivateResolver, 53), udp(harness.PrivateResolver, 53))
		fenced(t, w, s, harness.PrivateResolver)
	})
	w.Step("network remove gives the host back as it was", func(t *testing.T) {
		equal(t, "it works beside a running daemon", d.RemoveNetwork() == nil, false)
		expect(t, s, answered, tcp("public.example", 80))
		s.Delete()
		d.CheckNoLeaks()
		d.Stop()
		check(t, d.RemoveNetwork())
		equal(t, "the host", hostState(w), untouched)
	})
}
