package e2e

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

var networked = api.CreateRequest{Network: true}

// A target reads "tcp host:port" or "udp host:port".
func tcp(host string, port int) string { return "tcp " + net.JoinHostPort(host, fmt.Sprint(port)) }
func udp(host string, port int) string { return "udp " + net.JoinHostPort(host, fmt.Sprint(port)) }

// echoes gives the TCP and the UDP target of each mock.
func echoes(hosts ...string) (targets []string) {
	for _, host := range hosts {
		targets = append(targets, tcp(host, 7), udp(host, 7))
	}
	return targets
}

// What comes of trying a target. Silence is none of these, so a refusal must be an answer.
const (
	answered   = "answered"
	refused    = "refused"
	unresolved = "unresolved"
	unroutable = "unroutable"
)

const probeSource = `
import errno, socket
def probe(target, patience):
    kind, address = target.split()
    host, port = address.rsplit(":", 1)
    family = socket.AF_INET6 if "[" in host else socket.AF_INET
    try:
        with socket.socket(family, socket.SOCK_STREAM if kind == "tcp" else socket.SOCK_DGRAM) as s:
            s.settimeout(patience)
            s.connect((host.strip("[]"), int(port)))
            s.send(b"GET / HTTP/1.0\r\n\r\n")
            return "answered" if s.recv(1) else "closed"
    except socket.gaierror:
        return "unresolved"
    except ConnectionRefusedError:
        return "refused"
    except OSError as error:
        return "unroutable" if error.errno in (errno.ENETUNREACH, errno.EHOSTUNREACH) else repr(error)
`

// expect tries each target from inside the session.
func expect(t *testing.T, s *harness.Session, outcome string, targets ...string) {
	t.Helper()
	result := s.RunFor(80, probeSource+fmt.Sprintf(`
for target in %q.split(","):
    if (got := probe(target, 15)) != %q:
        print(target, "is", got, flush=True)`, strings.Join(targets, ","), outcome))
	if result.ExitCode != 0 || result.Stdout != "" {
		t.Errorf("want %s, but (exit code %d):\n%s%s", outcome, result.ExitCode, result.Stdout, result.Stderr)
	}
}

// awaitService waits until the session reaches a public mock by name.
func awaitService(t *testing.T, s *harness.Session) {
	t.Helper()
	eventually(t, "public.example to answer", func() bool {
		return s.Run(probeSource+`print(probe("tcp public.example:80", 0.5))`).Stdout == answered+"\n"
	})
}

// reachable proves that the targets answer where no fence is in the way.
func reachable(t *testing.T, from *harness.Namespace, targets ...string) {
	t.Helper()
	for _, target := range targets {
		network, address, _ := strings.Cut(target, " ")
		if err := from.Reach(t.Context(), network, address); err != nil {
			t.Fatalf("%s does not answer even without the fence: %v", target, err)
		}
	}
}

// fenced expects that mocks which answer the host refuse the session, and hear nothing of it.
func fenced(t *testing.T, w *harness.World, s *harness.Session, mocks ...string) {
	t.Helper()
	reachable(t, w.Host, echoes(mocks...)...)
	before := w.Contacts(mocks...)
	expect(t, s, refused, echoes(mocks...)...)
	equal(t, "contacts through the fence", w.Contacts(mocks...)-before, 0)
}

// silent expects no answer. Nothing marks the end of a silence, so this one wait is for a time.
func silent(t *testing.T, from *harness.Namespace, target string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	if network, address, _ := strings.Cut(target, " "); from.Reach(ctx, network, address) == nil {
		t.Errorf("%s answers", target)
	}
}

func wasAsked(w *harness.World, name string) bool {
	return slices.ContainsFunc(w.Queries(), func(q harness.Query) bool { return q.Name == name })
}

// denials adds up what the log says that a session was denied.
func denials(d *harness.Daemon, s *harness.Session) (connections, lookups float64) {
	for _, record := range d.Records("network denied") {
		if record["session"] == s.ID {
			c, _ := record["connections"].(float64)
			l, _ := record["lookups"].(float64)
			connections, lookups = connections+c, lookups+l
		}
	}
	return connections, lookups
}

// hostState gives all that networking may change on a host.
func hostState(w *harness.World) string {
	return w.Host.Sh(`ip -4 -brief address; ip route; ip rule; nft --stateless list ruleset 2>/dev/null
		grep . /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv4/conf/*/forwarding`)
}

const useOwnLoopback = `
import socket
server = socket.create_server(("", 8000))
for name in "localhost", socket.gethostname():
    socket.create_connection((name, 8000), 15)`

const serveOn8000 = `python3 -m http.server 8000 >/dev/null 2>&1 &`

func TestNetworkIsThePublicInternetAlone(t *testing.T) {
	t.Parallel()
	const listed = "203.0.113.200"
	w := harness.NewWorld(t)
	untouched := hostState(w)
	d := w.Start("SANDBOX_DENY_CIDRS=203.0.113.128/25", "SANDBOX_DENY_DOMAINS=Cluster.wild.example.")

	w.Step("without network nothing leaves and nothing is set up", func(t *testing.T) {
		s := d.Session()
		s.Run(useOwnLoopback).Prints("")
		expect(t, s, unresolved, tcp("public.example", 80))
		expect(t, s, unroutable, echoes(harness.Public)...)
		equal(t, "DNS queries", len(w.Queries()), 0)
		equal(t, "the host", hostState(w), untouched)
		s.Delete()
	})

	s := d.Create(networked)
	w.Step("public mocks answer, and see the host's address", func(t *testing.T) {
		expect(t, s, answered, echoes(harness.Public, "other.example")...)
		s.Exec("curl -sS http://public.example/peer").Prints(harness.HostAddress)
		equal(t, "the server that was asked", w.Queries()[0].Server, harness.StubResolver)
	})
	w.Step("loopback is the sandbox's own", func(t *testing.T) {
		s.Run(useOwnLoopback).Prints("")
		w.Host.Sh("ss -Hltn | grep " + harness.StubResolver + ":53")
		expect(t, s, refused, tcp(harness.StubResolver, 53), "tcp "+d.Address)
	})
	w.Step("denied ranges", func(t *testing.T) { fenced(t, w, s, harness.Denied...) })
	w.Step("SANDBOX_DENY_CIDRS", func(t *testing.T) {
		w.Mock(w.Outside, listed)
		fenced(t, w, s, listed)
	})
	w.Step("SANDBOX_DENY_DOMAINS", func(t *testing.T) {
		expect(t, s, answered, echoes("no-cluster.wild.example")...)
		before := len(w.Queries())
		expect(t, s, unresolved, tcp("cluster.wild.example", 80), tcp("api.CLUSTER.wild.example", 80))
		equal(t, "queries that have left", len(w.Queries()), before)
		expect(t, s, unresolved, tcp("api.cluster.wild.example.alias.example", 80))
		expect(t, s, answered, echoes("api.wild.example.alias.example")...)
	})
	w.Step("the kernel's set holds the real metadata addresses", func(t *testing.T) {
		gateway := d.Gateway()
		for address, want := range map[string]bool{
			"169.254.169.254": true, "169.254.170.2": true, "168.63.129.16": true, "100.100.100.200": true, "192.0.0.192": true,
			"0.0.0.1": true, "127.0.0.53": true, "224.0.0.1": true, "255.255.255.255": true, harness.Public: false,
		} {
			_, err := gateway.TrySh("nft get element inet fence denied '{ " + address + " }'")
			equal(t, address+" is denied", err == nil, want)
		}
	})
	w.Step("answers in denied ranges are dropped", func(t *testing.T) {
		expect(t, s, unresolved, tcp("private.example", 80), tcp("host.example", 80))
		s.Run("import socket; print(*socket.gethostbyname_ex('mixed.example')[2])").Prints(harness.Public + "\n")
	})
	w.Step("IPv6", func(t *testing.T) {
		reachable(t, w.Host, echoes(harness.PublicV6)...)
		before := w.Contacts(harness.PublicV6)
		expect(t, s, unroutable, echoes(harness.PublicV6)...)
		equal(t, "contacts", w.Contacts(harness.PublicV6), before)
	})
	w.Step("the host", func(t *testing.T) {
		fenced(t, w, s, harness.HostAddress)
		onLink := strings.Fields(w.Host.Sh("ip -4 -brief address | grep ^llmsbx"))[2]
		w.Mock(w.Host, onLink)
		fenced(t, w, s, onLink)
		w.Host.Sh("ip address del " + onLink + "/32 dev lo")
	})
	w.Step("an address that the host gains", func(t *testing.T) {
		const gained = "198.51.100.7"
		w.Mock(w.Host, gained)
		s.Run(probeSource + `probe("udp ` + gained + `:7", 0.2)`).OK()
		equal(t, "contacts before the fence can have learned it", w.Contacts(gained), 0)
		gateway := d.Gateway()
		eventually(t, "the fence to learn it", func() bool {
			_, err := gateway.TrySh("nft get element inet fence host '{ " + gained + " }'")
			return err == nil
		})
		fenced(t, w, s, gained)
	})
	w.Step("ports that the host translates", func(t *testing.T) {
		// The second address is not the host's own, like that of a Kubernetes load balancer.
		const rule = "ip daddr { " + harness.HostAddress + ", 198.51.100.8 } tcp dport 8080 dnat to " + harness.Other + ":7"
		w.Host.Sh(`nft 'table ip published {
			chain arriving { type nat hook prerouting priority -100; ` + rule + `; }
			chain own { type nat hook output priority -100; ` + rule + `; }
		}'`)
		published := []string{tcp(harness.HostAddress, 8080), tcp("198.51.100.8", 8080)}
		reachable(t, w.Host, published...)
		expect(t, s, refused, published...)
	})
	w.Step("another session", func(t *testing.T) {
		other := d.Create(networked)
		address := other.Address().String()
		other.Exec(serveOn8000).OK()
		other.Until("curl -s http://" + address + ":8000")
		expect(t, s, refused, tcp(address, 8000))
		w.Router.Sh("ip route add " + address + " via " + harness.HostAddress)
		silent(t, w.Router, tcp(address, 8000))
		other.Delete()
	})
	w.Step("the host routes for nobody else", func(t *testing.T) {
		// The router sends a mock's traffic to the host, whose own way there is a second link.
		w.Host.Sh(`ip link add side type veth peer name side-end; ip link set side up; ip link set side-end up
			ip route add 198.51.100.99 dev side; ip neighbour add 198.51.100.99 lladdr 02:00:00:00:00:01 dev side
			nft 'table ip watch { chain sent { type filter hook postrouting priority 0; ip daddr 198.51.100.99 counter; }; }'`)
		w.Router.Sh("ip route add 198.51.100.99 via " + harness.HostAddress)
		forwards := func() bool {
			silent(t, w.Router, udp("198.51.100.99", 7))
			return !strings.Contains(w.Host.Sh("nft list table ip watch"), "packets 0 ")
		}
		equal(t, "forwards for a neighbour", forwards(), false)
		w.Host.Sh("echo 1 >/proc/sys/net/ipv4/ip_forward")
		eventually(t, "forwarding, once the operator has turned it on", forwards)
	})
	w.Step("denials are logged by session", func(t *testing.T) {
		eventually(t, "a live session's denials", func() bool { connections, _ := denials(d, s); return connections > 0 })
		brief := d.Create(api.CreateRequest{Network: true, AllowHosts: []string{"public.example"}})
		expect(t, brief, refused, udp(harness.Private, 7), tcp(harness.Private, 7), tcp(harness.Other, 80))
		expect(t, brief, unresolved, tcp("other.example", 80))
		brief.Delete()
		eventually(t, "an ended session's denials", func() bool {
			connections, lookups := denials(d, brief)
			return connections >= 3 && lookups >= 1
		})
	})
}
