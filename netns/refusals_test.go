package netns

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func hostsOf(list []Refusal) string {
	var hosts []string
	for _, r := range list {
		hosts = append(hosts, fmt.Sprintf("%s:%d", r.Host, r.Port))
	}
	return strings.Join(hosts, " ")
}

func TestRefusalsAreTheLatestFewEachOnce(t *testing.T) {
	var r refusals
	at := func(seconds int) time.Time { return time.Unix(int64(seconds), 0) }
	for i := range 100 {
		r.add(Refusal{Host: fmt.Sprint(i), At: at(i)})
	}
	r.add(Refusal{Host: "90", At: at(100)})
	r.add(Refusal{Host: "91", At: at(91).Add(time.Millisecond)})
	r.add(Refusal{Host: "old", At: at(1)})
	got := strings.ReplaceAll(hostsOf(r.list()), ":0", "")
	if want := "84 85 86 87 88 89 91 92 93 94 95 96 97 98 99 90"; got != want || len(r.list()) != api.MaxDenied {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestRefusedNamesArePlainAndBounded(t *testing.T) {
	for name, want := range map[string]string{
		"a-b_c.example.":                        "a-b_c.example",
		".":                                     ".",
		"\x1b[2j\n<é>\\027.example.":            "??2j??????027.example",
		strings.Repeat("x", 1000) + ".example.": strings.Repeat("x", 245) + ".example",
	} {
		var r refusals
		if r.addName(name); r.list()[0].Host != want {
			t.Errorf("%q became %q, want %q", name, r.list()[0].Host, want)
		}
	}
}

func TestOnlyALookupThatGetsNothingIsARefusal(t *testing.T) {
	for want, records := range map[string][]string{
		"b.example:0":             {"A 10.0.0.1", "A 192.0.2.7"},
		"a.example:0 b.example:0": {"A 10.0.0.1"},
	} {
		n := testNetwork()
		mockResolver(t, n, dns.RcodeSuccess, records...)
		s := n.attach("a1", "10.213.0.3", listOf(t))
		n.resolve(t.Context(), s, question("a.example.", dns.TypeA))
		n.setList(s, &AllowList{}, testSubnet)
		n.resolve(t.Context(), s, question("B.example.", dns.TypeA))
		if got := hostsOf(s.refusals.list()); got != want {
			t.Errorf("with %v: got %s, want %s", records, got, want)
		}
	}
}

func TestRefusedAddressesAreReadWithoutNft(t *testing.T) {
	n := testNetwork()
	g, runs := withGateway(t, n)
	if err := n.write(t.Context(), n.attach("a1", "10.213.0.3", listOf(t)).opening); err != nil {
		t.Fatal(err)
	}
	if got := n.Refusals("a1"); got != nil {
		t.Errorf("before any: %v", got)
	}
	const add = "add element inet fence tried_a1 { 192.0.2.7 . tcp . 443 expires 9s, 192.0.2.8 . icmp . 99 expires 7s, 192.0.2.9 . udp . 53 expires 8s }"
	if err := g.do(func() error { return load(t.Context(), add) }); err != nil {
		t.Fatal(err)
	}
	before := runs()
	if got, want := hostsOf(n.Refusals("a1")), "192.0.2.8:0 192.0.2.9:53 192.0.2.7:443"; got != want || runs() != before {
		t.Errorf("got %s with %d runs of nft, want %s with none", got, runs()-before, want)
	}
}
