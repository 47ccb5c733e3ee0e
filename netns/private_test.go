package netns

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

// The addresses in this file are only looked up in lists. Nothing is sent to them.

func prefixes(text string) (all []netip.Prefix) {
	for field := range strings.FieldsSeq(text) {
		all = append(all, netip.MustParsePrefix(field))
	}
	return all
}

var opening = Config{Allow: prefixes("10.0.0.0/9 10.128.0.0/9 100.64.0.0/10 192.168.1.0/24"), Deny: prefixes("10.66.0.0/16")}

func TestWithout(t *testing.T) {
	for _, tt := range [][3]string{
		{"10.0.0.0/24", "", "[10.0.0.0/24]"},
		{"10.0.0.0/24", "10.0.0.0/8", "[]"},
		{"10.0.0.0/24", "10.0.0.0/25 10.0.0.128/25", "[]"},
		{"10.0.0.0/30 10.0.0.0/30", "10.0.0.2/32", "[10.0.0.0/31 10.0.0.3/32]"},
		{"0.0.0.0/0", "64.0.0.0/2", "[0.0.0.0/2 128.0.0.0/1]"},
	} {
		if got := fmt.Sprint(without(prefixes(tt[0]), prefixes(tt[1]))); got != tt[2] {
			t.Errorf("%s without %s is %s, want %s", tt[0], tt[1], got, tt[2])
		}
	}
}

func TestWhatIsNeverOpened(t *testing.T) {
	config := opening
	config.Allow = append(prefixes("0.0.0.0/0 127.0.0.0/8 169.254.0.0/16 192.0.0.0/24 168.63.129.16/32"), opening.Allow...)
	for address, want := range map[string]bool{
		"10.9.9.9": true, "100.100.100.199": true, "100.100.100.201": true, "192.168.1.1": true,
		"100.100.100.200": false, "168.63.129.16": false, "192.0.0.192": false, "169.254.169.254": false, "127.0.0.1": false,
		"100.96.0.96": false, "100.100.100.100": false, "10.66.0.1": false, "10.213.0.4": false, "192.168.2.1": false,
	} {
		if got := contains(config.opened(testSubnet.Prefix), netip.MustParseAddr(address)); got != want {
			t.Errorf("%s is opened: %t, want %t", address, got, want)
		}
	}
}

func TestOnlyANamedRangeIsOpened(t *testing.T) {
	for entry, want := range map[string]string{
		"10.9.9.9": "reached", "10.9.0.0/16": "reached", "10.0.0.0/8": "reached",
		"0.0.0.0/0": "closed", "10.0.0.0/7": "closed", "10.8.0.0/16": "closed", "100.64.0.0/10": "closed",
		"192.168.0.0/16": "refused", "172.16.0.1": "refused", "10.66.1.0/24": "refused", "100.100.100.200": "refused",
		"169.254.0.0/16": "refused", "fd00::/8": "refused", "::ffff:10.9.9.9": "refused",
	} {
		got := "closed"
		if list, err := opening.ParseAllowList([]string{entry}); err != nil {
			got = "refused"
		} else if contains(list.ranges, netip.MustParseAddr("10.9.9.9")) {
			got = "reached"
		}
		if got != want {
			t.Errorf("with %s, 10.9.9.9 is %s, want %s", entry, got, want)
		}
	}
	if list := opening.StoredAllowList(nil); !list.equal(AllowList{open: true}) {
		t.Errorf("no list is %+v", list)
	}
}

func TestAStoredListLosesOnlyWhatIsNoLongerOpened(t *testing.T) {
	entries := []string{"10.9.9.9", "a.example", "0.0.0.0/0"}
	list := Config{}.StoredAllowList(entries)
	if !list.equal(listOf(t, entries[1:]...)) || list.hasAddress(netip.MustParseAddr("10.9.9.9")) {
		t.Errorf("without the right: %+v", list)
	}
	list = Config{Allow: prefixes("192.168.1.0/24")}.StoredAllowList(entries)
	if list.hasAddress(netip.MustParseAddr("10.9.9.9")) || !list.hasAddress(netip.MustParseAddr("192.0.2.7")) {
		t.Errorf("without the range: %+v", list)
	}
	if list = opening.StoredAllowList(append(entries, "a b")); !list.equal(AllowList{}) {
		t.Errorf("with a damaged entry: %+v", list)
	}
}

func TestOnlyAnExactNameOpensPrivateAddresses(t *testing.T) {
	for _, tt := range []struct {
		config  Config
		entries []string
		answers int
		want    string
	}{
		{opening, []string{"a.example:22", "*.example:7"}, 2, "[10.9.9.9:22 192.0.2.7:7 192.0.2.7:22]"},
		{opening, []string{"*.example:7"}, 1, "[192.0.2.7:7]"},
		{opening, nil, 1, "[]"},
		{Config{}, []string{"a.example:22"}, 1, "[192.0.2.7:22]"},
	} {
		n := testNetwork()
		withGateway(t, n)
		n.config.Allow, n.config.Deny = opening.Allow, opening.Deny
		n.hostRanges.Store(new(prefixes("10.1.1.1/32")))
		mockResolver(t, n, dns.RcodeSuccess, "A 10.9.9.9", "A 192.0.2.7",
			"A 10.1.1.1", "A 10.66.0.1", "A 10.213.0.4", "A 100.100.100.200", "A 172.16.0.1", "A 169.254.7.7")
		s := n.attach("a1", "10.213.0.3", tt.config.StoredAllowList(tt.entries))
		_, records := n.resolve(t.Context(), s, question("a.example.", dns.TypeA))
		if got := fmt.Sprint(s.resolved); len(records) != tt.answers || got != tt.want {
			t.Errorf("%v: %v open %s, want %d that open %s", tt.entries, records, got, tt.answers, tt.want)
		}
		n.setList(s, new(Config{}.StoredAllowList(tt.entries)), testSubnet)
		if got := fmt.Sprint(s.resolved); strings.Contains(got, "10.9.9.9") {
			t.Errorf("%v opens %s without the right", tt.entries, got)
		}
	}
}

func TestTheSameListAgainChangesNothing(t *testing.T) {
	n := testNetwork()
	_, runs := withGateway(t, n)
	n.attach("a1", "10.213.0.3", AllowList{})
	for i, step := range []struct {
		entry string
		runs  int
	}{{"a.example", 1}, {"a.example", 1}, {"a.example:22", 2}, {"*.a.example:22", 3}, {"192.0.2.7", 4}, {"192.0.2.7", 4}} {
		if err := n.Allow(t.Context(), "a1", listOf(t, step.entry)); err != nil || runs() != step.runs {
			t.Fatalf("step %d: nft has run %d times (%v), want %d", i, runs(), err, step.runs)
		}
	}
}

func TestPickedSubnetAvoidsOpenedRanges(t *testing.T) {
	if got, err := chooseSubnet(netip.Prefix{}, nil, prefixes("10.0.0.0/8")...); err != nil || got.String() != "172.29.0.0/20" {
		t.Errorf("got %s, %v", got, err)
	}
	if got, err := chooseSubnet(netip.Prefix{}, nil, privateRanges...); err != nil || got.String() != "10.213.0.0/20" {
		t.Errorf("with all opened: got %s, %v", got, err)
	}
}

// verify compares the rules of a session whose list is empty with those of no rights.
func TestAnEmptyListHasTheSameRulesWithOrWithoutTheRight(t *testing.T) {
	private := func(list AllowList) bool {
		var s session
		s.list.Store(&list)
		return opening.rulesOf(&s, testSubnet).Private
	}
	if private(opening.StoredAllowList([]string{})) || !private(opening.StoredAllowList([]string{"10.9.9.9"})) {
		t.Error("the opened ranges should be in the rules of a list with an entry alone")
	}
}
