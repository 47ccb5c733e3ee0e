package netns

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func listOf(t *testing.T, entries ...string) AllowList {
	t.Helper()
	list, err := ParseAllowList(entries)
	if err != nil {
		t.Fatalf("ParseAllowList(%q): %v", entries, err)
	}
	return list
}

func TestOnlyNoListAllowsEverything(t *testing.T) {
	if !listOf(t).open || listOf(t, []string{}...).open || (AllowList{}).open {
		t.Error("want nil to be open, and the empty and the zero list to be closed")
	}
}

func TestNamesMatchByWholeLabels(t *testing.T) {
	list := listOf(t, " PyPI.example. ", "*.cdn.example", "git.example:22", "git.example", "*.git.example:8443")
	for name, want := range map[string][]uint16{
		"pypi.example.":       {80, 443},
		"a.cdn.example.":      {80, 443},
		"a.b.cdn.example.":    {80, 443},
		"git.example.":        {22, 80, 443},
		"a.git.example.":      {8443},
		"cdn.example.":        nil,
		"a.pypi.example.":     nil,
		"notpypi.example.":    nil,
		"a.notcdn.example.":   nil,
		"pypi.example.other.": nil,
		`a\.cdn.example.`:     nil,
		"example.":            nil,
		".":                   nil,
	} {
		if got := list.ports(name); !slices.Equal(got, want) {
			t.Errorf("%s has ports %v, want %v", name, got, want)
		}
	}
}

func TestAddressesBecomeRanges(t *testing.T) {
	list := listOf(t, "203.0.113.9/24", "192.0.2.1", "0.0.0.0/0")
	if got, want := fmt.Sprint(list.ranges), "[203.0.113.0/24 192.0.2.1/32 0.0.0.0/0]"; got != want || list.names != nil {
		t.Errorf("got ranges %s and names %v, want only %s", got, list.names, want)
	}
}

func TestBadEntriesAreRefusedByIndex(t *testing.T) {
	for _, entry := range []string{
		"", ".", "*", "*.", "*.*.echo", "a.*.echo", "*echo", "a..echo", "-a.echo", "é.echo", "a echo", "a.echo\nb.echo",
		"https://a.echo", "a.echo/path", "a.echo:", "a.echo:0", "a.echo:65536", "a.echo:+1", "a.echo:80:80",
		strings.Repeat("a", 64) + ".echo", strings.Repeat("a.", 126) + "echo",
		"10.0.0.1", "127.0.0.1", "169.254.0.0/16", "172.20.0.0/16", "2001:db8::/32", "::ffff:203.0.113.1", "fe80::1%echo",
		"203.0.113.1:443", "203.0.113.256", "203.0.113", "203.0.113.0/33", "0x7f000001",
	} {
		list, err := ParseAllowList([]string{"good.example", entry})
		if bad, ok := errors.AsType[*EntryError](err); !ok || bad.Index != 1 || strings.Contains(err.Error(), "echo") {
			t.Errorf("%q: %v; want an error for entry 1 that does not quote it", entry, err)
		}
		if list.open || list.names != nil {
			t.Errorf("%q: the refused list allows %+v", entry, list)
		}
	}
}

// TestNoEntryPutsTextInTheRuleset holds that a list changes a session's rules by lines of numbers alone.
func TestNoEntryPutsTextInTheRuleset(t *testing.T) {
	linesFor := func(list AllowList) []string {
		n := testNetwork()
		s := n.attach("a1", "10.213.0.3", list)
		for _, allowed := range list.names {
			for _, name := range []string{allowed.name, "sub." + allowed.name} {
				n.learn(s, name, []netip.Addr{netip.MustParseAddr("192.0.2.7")})
			}
		}
		return strings.Split(render("session", n.config.rulesOf(s, testSubnet)), "\n")
	}
	fixed := linesFor(AllowList{})
	numbers := regexp.MustCompile(`^add element inet fence (ranges|resolved)_a1 \{ [0-9./, ]+ \}$`)
	seeds := []string{"a.example", "*.a.example:8443", "203.0.113.0/24", "192.0.2.1", "fe80::1%a"}
	pieces := []string{"", "\n", " ", `"`, "}", ";", "#", "$a", "%", ":", "/", ".", "*", "1", "accept", `\`, "\x00", "\xff", "{{.}}"}

	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	for range 3000 {
		entry := seeds[random.IntN(len(seeds))]
		for range 1 + random.IntN(2) {
			at := random.IntN(len(entry) + 1)
			entry = entry[:at] + pieces[random.IntN(len(pieces))] + entry[min(len(entry), at+random.IntN(3)):]
		}
		list, err := ParseAllowList([]string{entry})
		if err != nil {
			continue
		}
		accepted++
		added := slices.DeleteFunc(linesFor(list), func(line string) bool { return slices.Contains(fixed, line) })
		if len(added) == 0 || slices.ContainsFunc(added, func(line string) bool { return !numbers.MatchString(line) }) {
			t.Fatalf("%q adds %q, want elements of numbers", entry, added)
		}
	}
	if accepted < 100 {
		t.Errorf("only %d entries were accepted, too few to show anything", accepted)
	}
}
