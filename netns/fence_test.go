package netns

import (
	"flag"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the rulesets in testdata")

var testSubnet = subnet{netip.MustParsePrefix("10.213.0.0/20")}

// testNetwork has no gateway, so it can decide and render but changes no kernel.
func testNetwork() *Network {
	config := Config{Owner: "0123abcd", Deny: []netip.Prefix{netip.MustParsePrefix("198.51.100.0/25")}, MaxFlows: 1024}
	n := New(config, slog.New(slog.DiscardHandler))
	n.hostRanges.Store(&[]netip.Prefix{netip.MustParsePrefix("198.51.100.200/32")})
	return n
}

func (n *Network) attach(id, address string, list AllowList) *session {
	s := newSession(id, "veth"+id, netip.MustParseAddr(address), "")
	n.register(s)
	n.setList(s, &list, testSubnet)
	return s
}

// TestRulesets makes every change to a rule show in review as the kernel will get it.
func TestRulesets(t *testing.T) {
	n := testNetwork()
	n.attach("a1", "10.213.0.3", listOf(t))
	listed := n.attach("b2", "10.213.0.4", listOf(t, "pypi.example", "203.0.113.0/24"))
	n.learn(listed, "pypi.example.", []netip.Addr{netip.MustParseAddr("192.0.2.7")})

	for file, got := range map[string]string{
		"fence.nft":  n.wholeFence(testSubnet),
		"detach.nft": render("no session", n.config.rulesOf(listed, testSubnet)),
		"host.nft":   n.config.hostTable(testSubnet, []string{"eth0"}),
	} {
		path := filepath.Join("testdata", file)
		if *update {
			if err := os.WriteFile(path, []byte(got), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if want, err := os.ReadFile(path); err != nil || got != string(want) {
			t.Errorf("%s differs (%v): run go test ./netns -run Rulesets -update, and read the diff", path, err)
		}
	}
}

func TestSessionWithoutAListIsNotInTheFence(t *testing.T) {
	n := testNetwork()
	without := n.wholeFence(testSubnet)
	n.register(newSession("a1", "vetha1", netip.MustParseAddr("10.213.0.3"), ""))
	if n.wholeFence(testSubnet) != without {
		t.Errorf("a session has rules before Allow:\n%s", n.wholeFence(testSubnet))
	}
}

func TestAnswersOpenOnlyWhatTheListStillNames(t *testing.T) {
	n := testNetwork()
	s := n.attach("a1", "10.213.0.3", listOf(t))
	n.learn(s, "kept.example.", []netip.Addr{netip.MustParseAddr("192.0.2.7")})
	n.learn(s, "gone.example.", []netip.Addr{netip.MustParseAddr("192.0.2.8")})
	n.setList(s, new(listOf(t, "kept.example:22")), testSubnet)
	if got := fmt.Sprint(s.resolved); got != "[192.0.2.7:22]" {
		t.Errorf("got %q", got)
	}
}

// These addresses are only looked up in a list. Nothing is sent.
func TestDeniedRanges(t *testing.T) {
	denied := testNetwork().config.denied()
	for address, want := range map[string]bool{
		"169.254.169.254": true, "169.254.170.2": true, "168.63.129.16": true, "100.100.100.200": true, "192.0.0.192": true,
		"0.0.0.0": true, "10.255.255.255": true, "127.0.0.53": true, "172.31.0.2": true, "192.168.0.1": true,
		"198.19.0.1": true, "224.0.0.1": true, "255.255.255.255": true, "198.51.100.127": true,
		"11.0.0.0": false, "100.128.0.0": false, "172.32.0.0": false, "223.255.255.255": false, "198.51.100.128": false,
	} {
		if got := contains(denied, netip.MustParseAddr(address)); got != want {
			t.Errorf("%s is denied: %t, want %t", address, got, want)
		}
	}
}
