package netns

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"
)

func numbered(i int) (string, []netip.Addr) {
	return fmt.Sprintf("n%d.wild.example.", i), []netip.Addr{netip.AddrFrom4([4]byte{192, 0, byte(2 + i/256), byte(i)})}
}

// withGateway gives a network a namespace that has no link, and counts the runs of nft.
func withGateway(t *testing.T, n *Network) (g *gateway, runs func() int) {
	t.Helper()
	tool, missing := findTool("nft")
	empty, err := ns.TempNetNS()
	if missing != nil || err != nil {
		t.Skipf("it takes nft and root: %v, %v", missing, err)
	}
	t.Cleanup(func() { _ = empty.Close() })
	g, dir := &gateway{namespace{empty}, testSubnet}, t.TempDir()
	n.gateway.Store(g)
	if err := os.WriteFile(dir+"/nft", fmt.Appendf(nil, "#!/bin/sh\necho >>%s/runs\nexec %s \"$@\"\n", dir, tool), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	return g, func() int {
		lines, _ := os.ReadFile(dir + "/runs") // There is none before the first.
		return len(lines)
	}
}

func TestLookupsOfAllSessionsShareRunsOfNft(t *testing.T) {
	const sessions, names = 4, 50
	n := testNetwork()
	g, runs := withGateway(t, n)
	began := time.Now()
	var lookups sync.WaitGroup
	for i := range sessions {
		s := n.attach(fmt.Sprint("a", i), fmt.Sprint("10.213.0.", 3+i), listOf(t, "*.wild.example:7"))
		for first := range names / 5 {
			lookups.Go(func() {
				for j := range 5 {
					name, addresses := numbered(5*first + j)
					if err := n.openFor(t.Context(), s, name, addresses); err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	lookups.Wait()
	if most := int(time.Since(began)/batchInterval) + 1; runs() > most {
		t.Errorf("nft ran %d times, want at most %d", runs(), most)
	}

	before := runs()
	_, known := numbered(0)
	if err := n.openFor(t.Context(), n.session("a0"), "new.wild.example.", known); err != nil || runs() != before {
		t.Errorf("a new name for an open address: %v, and %d runs", err, runs()-before)
	}
	opened := func() (count int) {
		if err := g.do(func() error {
			listing, err := listTable(t.Context(), "fence")
			count = strings.Count(listing, " . 7")
			return err
		}); err != nil {
			t.Fatal(err)
		}
		return count
	}
	if got := opened(); got != sessions*names {
		t.Errorf("the fence has %d destinations, want %d", got, sessions*names)
	}

	// The last of these is one too many, and starts afresh.
	var last *batch
	for i := names; i <= maxResolved; i++ {
		name, addresses := numbered(i)
		if last = n.learn(n.session("a1"), name, addresses); i%512 == 0 {
			if err := n.write(t.Context(), last); err != nil {
				t.Fatal(err)
			}
		}
	}
	if got, want := opened(), (sessions-1)*names+1; got != want {
		t.Errorf("past the bound the fence has %d destinations, want %d", got, want)
	}
}

func TestASecondLookupWaitsForTheFirstsBatch(t *testing.T) {
	n := testNetwork()
	s := n.attach("a1", "10.213.0.3", listOf(t, "*.wild.example"))
	name, addresses := numbered(1)
	if first := n.learn(s, name, addresses); first == nil || n.learn(s, name, addresses) != first {
		t.Error("a reply would come before the fence is open")
	}
}

func TestALookupAfterAFailedBatchWaitsForTheNext(t *testing.T) {
	n := testNetwork()
	s := n.attach("a1", "10.213.0.3", listOf(t, "*.wild.example"))
	name, addresses := numbered(1)
	failed := n.learn(s, name, addresses)
	failed.err, n.next = os.ErrDeadlineExceeded, newBatch()
	close(failed.done)
	if n.learn(s, name, addresses) != n.next {
		t.Error("a reply would come although the fence lacks its address")
	}
}

func TestAnswersOutliveTheDaemonAsFarAsTheyAreWhole(t *testing.T) {
	file := filepath.Join(t.TempDir(), "lookups")
	start := func() (*Network, *session) {
		n, s := testNetwork(), newSession("a1", "vetha1", netip.MustParseAddr("10.213.0.3"), file)
		n.register(s)
		return n, s
	}
	n, s := start()
	for i := range maxResolved + 3 {
		name, addresses := numbered(i)
		n.learn(s, name, addresses)
	}
	info, err := os.Stat(file)
	if err != nil || os.Truncate(file, info.Size()-4) != nil {
		t.Fatal(err)
	}
	if _, s := start(); len(s.answers) != 2 {
		t.Errorf("%d answers, want the two whole ones since the bound was reached", len(s.answers))
	}
}
