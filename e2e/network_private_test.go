package e2e

import (
	"fmt"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestPrivateRangesTakeAKeysRight(t *testing.T) {
	t.Parallel()
	const denied, onHost, unnamed, beside = "10.9.9.200", "10.9.9.100", "192.168.9.9", "172.20.0.2"
	w := harness.NewWorld(t)
	w.Mock(w.Outside, denied)
	w.Mock(w.Host, onHost)
	// A second link of the host, with no route to any public address.
	w.AddLink("172.20.0.1/24", "172.20.0.3/24")
	w.Mock(w.Router, beside)
	d := w.Start("SANDBOX_ALLOW_CIDRS=10.0.0.0/8,172.20.0.0/24,192.168.9.0/24", "SANDBOX_DENY_CIDRS="+denied, "SANDBOX_NETWORK_SUBNET=10.213.0.0/24")
	team, other := d.Key("team", "--network", "private"), d.Key("other")
	s := team.Create(api.CreateRequest{Network: true, AllowHosts: []string{"10.0.0.0/8", beside, "0.0.0.0/0"}})
	neighbour := other.Create(api.CreateRequest{Network: true, AllowHosts: []string{"private.example", "0.0.0.0/0"}})

	w.Step("a named range opens, but for what wins over it", func(t *testing.T) {
		expect(t, s, answered, echoes(harness.Private, beside, harness.Public)...)
		fenced(t, w, s, denied, onHost, unnamed)
		// The host would drop this in silence, so the refusal is the fence's.
		expect(t, s, refused, tcp(neighbour.Address().String(), 7))
	})
	w.Step("what the host translates stays closed", func(t *testing.T) {
		const rule = "ip daddr " + harness.Private + " tcp dport 8080 dnat to " + beside + ":7"
		w.Host.Sh(`nft 'table ip published {
			chain arriving { type nat hook prerouting priority -100; ` + rule + `; }
			chain own { type nat hook output priority -100; ` + rule + `; }
		}'`)
		reachable(t, w.Host, tcp(harness.Private, 8080))
		expect(t, s, refused, tcp(harness.Private, 8080))
	})
	w.Step("others get nothing private", func(t *testing.T) {
		expect(t, neighbour, unresolved, tcp("private.example", 80))
		fenced(t, w, neighbour, harness.Private)
		const list = `"allow_hosts":["10.9.9.9"]}`
		other.Do("POST /sessions", `{"network":true,`+list).Refused(403, api.CodeNotAllowed, "--network")
		other.Do("POST /run", `{"code":"1","network":true,`+list).Refused(403, api.CodeNotAllowed, "--network")
		neighbour.Do("PATCH ", "{"+list).Refused(403, api.CodeNotAllowed, "--network")
		d.Do("POST /sessions", `{"network":true,`+list).Refused(422, api.CodeInvalidRequest, "allow_hosts")
		s.Do("PATCH ", `{"allow_hosts":["172.16.9.9"]}`).Refused(422, api.CodeInvalidRequest, "SANDBOX_ALLOW_CIDRS")
		neighbour.Delete()
	})
	hold := func(t *testing.T) {
		t.Helper()
		evaluate(t, s, holdFlows+fmt.Sprintf("\nflows += [socket.create_connection((to, 443), 30) for to in ['private.example', %q]]", beside))
	}
	fates := func(t *testing.T, want string) {
		t.Helper()
		equal(t, "the connections", evaluate(t, s, "print(*map(fate, flows))"), want)
	}
	awaitPrivate := func(t *testing.T, outcome string) {
		t.Helper()
		eventually(t, "a private address to be "+outcome, func() bool {
			return s.Run(probeSource+fmt.Sprintf("print(probe(%q, 5))", tcp(beside, 7))).Stdout == outcome+"\n"
		})
	}
	w.Step("a name opens its ports alone", func(t *testing.T) {
		s.Do("PATCH ", `{"allow_hosts":["public.example","other.example","private.example","`+beside+`"]}`).OK()
		hold(t)
		expect(t, s, refused, echoes(harness.Private)...)
		fates(t, "kept kept kept kept")
	})
	w.Step("the key loses the right and gets it back", func(t *testing.T) {
		d.EditKey("update", "team", "--network", "public")
		awaitPrivate(t, refused)
		fates(t, "kept kept cut cut")
		expect(t, s, unresolved, tcp("private.example", 443))
		d.EditKey("update", "team", "--network", "private")
		awaitPrivate(t, answered)
	})
	w.Step("the operator closes a range", func(t *testing.T) {
		hold(t)
		d.Set("SANDBOX_ALLOW_CIDRS=10.0.0.0/8")
		d.Restart()
		fates(t, "kept kept kept cut")
	})
	w.Step("the key loses the right while the session is hibernated", func(t *testing.T) {
		s.Do("POST /hibernate", "").OK()
		d.EditKey("update", "team", "--network", "public")
		expect(t, s, refused, tcp(harness.Private, 443))
		expect(t, s, answered, tcp("public.example", 443))
	})
}
