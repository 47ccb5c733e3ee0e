package e2e

import (
	"fmt"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestAllowList(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	d := w.Start()
	s := d.Create(api.CreateRequest{Network: true, AllowHosts: []string{
		"public.example", "index.example", "*.wild.example:7", "private.example", "host.example",
	}})
	allow := func(t *testing.T, hosts ...string) {
		t.Helper()
		updated, err := s.API.Update(t.Context(), api.UpdateRequest{AllowHosts: append([]string{}, hosts...)})
		check(t, err)
		equal(t, "allow_hosts", fmt.Sprint(updated.AllowHosts), fmt.Sprint(hosts))
	}
	for _, mock := range []string{harness.Public, harness.Other, harness.Wild} {
		reachable(t, w.Host, tcp(mock, 7), udp(mock, 7), tcp(mock, 80), tcp(mock, 443))
	}

	w.Step("a name opens ports 80 and 443", func(t *testing.T) {
		expect(t, s, answered, tcp("public.example", 80), tcp("PUBLIC.example.", 443))
		expect(t, s, refused, echoes("public.example")...)
	})
	w.Step("a wildcard with a port", func(t *testing.T) {
		expect(t, s, answered, tcp("a.wild.example", 7), tcp("a.b.wild.example", 7))
		expect(t, s, refused, tcp("a.wild.example", 80))
	})
	w.Step("other names are not even looked up", func(t *testing.T) {
		for _, name := range []string{"other.example", "a.public.example", "notwild.example", "public.example.other.example"} {
			expect(t, s, unresolved, tcp(name, 80))
			equal(t, name+" was asked for", wasAsked(w, name), false)
		}
		equal(t, "an allowed name was asked for", wasAsked(w, "public.example"), true)
		expect(t, s, refused, tcp(harness.Other, 80), udp(harness.Other, 7))
	})
	w.Step("an allowed name with a denied address", func(t *testing.T) {
		expect(t, s, unresolved, tcp("private.example", 80), tcp("host.example", 80))
		equal(t, "it was asked for", wasAsked(w, "private.example"), true)
		targets := []string{tcp(harness.Private, 80), tcp(harness.HostAddress, 80)}
		reachable(t, w.Host, targets...)
		expect(t, s, refused, targets...)
	})
	w.Step("pip install", func(*testing.T) {
		const install = "pip install --quiet --retries 0 --trusted-host %[1]s --index-url http://%[1]s/simple greeting"
		s.ExecFor(80, fmt.Sprintf(install, "other.example")).Complains("No matching distribution")
		s.ExecFor(80, fmt.Sprintf(install, "index.example")).OK()
		s.Run("import greeting; print(greeting.TEXT)").Prints("hello from the index\n")
	})
	w.Step("one session's answers open nothing for another", func(t *testing.T) {
		empty := d.Create(api.CreateRequest{Network: true, AllowHosts: []string{}})
		expect(t, empty, unresolved, tcp("public.example", 80))
		expect(t, empty, refused, tcp(harness.Public, 80))
		empty.Delete()
	})
	w.Step("a change cuts the flows that it does not allow", func(t *testing.T) {
		s.Write("hold.py", `
import os, socket, time
flows = [socket.create_connection(to, 30) for to in [("public.example", 443), ("a.wild.example", 7)]]
open("held", "w").close()
while not os.path.exists("changed"):
    time.sleep(0.02)
for flow in flows:
    try:
        flow.send(b"x")
        print("kept" if flow.recv(1) else "closed")
    except ConnectionError:
        print("cut")`)
		outcome := s.Begin("python3 hold.py")
		s.Until("test -e held")
		allow(t, "*.wild.example:7", "other.example")
		s.Write("changed", "")
		result, err := outcome()
		check(t, err)
		result.Prints("cut\nkept\n")
		expect(t, s, refused, tcp(harness.Public, 443))
		expect(t, s, unresolved, tcp("public.example", 443))
		expect(t, s, answered, tcp("other.example", 80))
	})
	w.Step("a CIDR opens all ports, but no denied address", func(t *testing.T) {
		allow(t, harness.Other+"/32")
		expect(t, s, answered, echoes(harness.Other)...)
		fenced(t, w, s, harness.Public, harness.Wild)
		allow(t, "0.0.0.0/0")
		expect(t, s, answered, echoes(harness.Public)...)
		fenced(t, w, s, harness.Private, harness.HostAddress)
	})
	w.Step("the changed list outlives the daemon", func(t *testing.T) {
		allow(t, "other.example")
		d.Kill()
		d.Restart()
		expect(t, s, answered, tcp("other.example", 80))
		expect(t, s, unresolved, tcp("public.example", 80))
		fenced(t, w, s, harness.Public)
		allow(t)
		expect(t, s, refused, tcp(harness.Other, 80))
	})
	w.Step("a one-shot run", func(t *testing.T) {
		code := probeSource + `print(probe("tcp public.example:80", 15), probe("tcp other.example:80", 15))`
		var result api.Result
		d.Do("POST /run", fmt.Sprintf(`{"network":true,"allow_hosts":["public.example"],"code":%q}`, code)).OK(&result)
		equal(t, "stdout", result.Stdout, "answered unresolved\n")
	})
	w.Step("bad lists", func(*testing.T) {
		for _, entry := range []string{"", "*", "a b", "http://a.example", "a.example:0", "a.example:65536", "a.*.example", "a.example; flush ruleset", "10.0.0.0/8", "203.0.113.0/33", "2001:db8::/32"} {
			list := fmt.Sprintf(`"allow_hosts":[%q]}`, entry)
			d.Do("POST /sessions", `{"network":true,`+list).Refused(422, api.CodeInvalidRequest, "allow_hosts")
			d.Do("PATCH /sessions/"+s.ID, "{"+list).Refused(422, api.CodeInvalidRequest, "allow_hosts")
		}
		const list = `{"allow_hosts":["public.example"]}`
		d.Do("POST /sessions", list).Refused(422, api.CodeInvalidRequest, "allow_hosts")
		d.Do("PATCH /sessions/"+d.Session().ID, list).Refused(422, api.CodeInvalidRequest, "allow_hosts")
	})
}

// holdFlows connects by name, and later says what has become of each connection.
const holdFlows = `
import socket
flows = [socket.create_connection((name, 443), 30) for name in ["public.example", "other.example"]]
def fate(flow):
    try:
        flow.send(b"x")
        return "kept" if flow.recv(1) else "closed"
    except ConnectionError:
        return "cut"`

func TestAListKnowsEarlierLookups(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	d := w.Start()
	const both = `{"allow_hosts":["public.example","other.example"]}`
	narrow := func(t *testing.T, s *harness.Session) {
		t.Helper()
		s.Do("PATCH ", `{"allow_hosts":["public.example"]}`).OK()
		equal(t, "the connections", evaluate(t, s, "print(*map(fate, flows))"), "kept cut")
	}
	onlyPublic := func(t *testing.T, s *harness.Session) {
		t.Helper()
		expect(t, s, answered, tcp(harness.Public, 443))
		expect(t, s, refused, tcp(harness.Public, 7), tcp(harness.Other, 443))
	}
	s := d.Create(api.CreateRequest{Network: true, MemoryMB: 128, DiskMB: 16})

	w.Step("on a session that had no list", func(t *testing.T) {
		evaluate(t, s, holdFlows)
		narrow(t, s)
	})
	w.Step("after a crash of the daemon", func(t *testing.T) {
		s.Do("PATCH ", both).OK()
		evaluate(t, s, holdFlows)
		d.Kill()
		d.Restart()
		narrow(t, s)
		onlyPublic(t, s)
	})
	w.Step("after a wake", func(t *testing.T) {
		expect(t, s, answered, tcp("public.example", 443))
		s.Do("POST /hibernate", "").OK()
		onlyPublic(t, s)
	})
	w.Step("in a fork, within its own list", func(t *testing.T) {
		expect(t, s, answered, tcp("public.example", 443))
		snapshot := snapshotOf(t, d, s)
		onlyPublic(t, d.Create(api.CreateRequest{Snapshot: snapshot, Network: true, AllowHosts: []string{"public.example"}}))
		closed := d.Create(api.CreateRequest{Snapshot: snapshot, Network: true, AllowHosts: []string{}})
		expect(t, closed, refused, tcp(harness.Public, 443))
	})
}
