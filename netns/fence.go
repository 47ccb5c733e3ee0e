package netns

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// fenceRules and sessionRules fill in fence.nft.
type fenceRules struct {
	Denied, Host []netip.Prefix
	Mark         int
	Sessions     []sessionRules
}

type sessionRules struct {
	ID, Link         string
	Address, Gateway netip.Addr
	MaxFlows         int
	// Listed confines the session to Ranges and Resolved.
	Listed   bool
	Ranges   []netip.Prefix
	Resolved []netip.AddrPort
}

func (n *Network) rulesOf(s *session) sessionRules {
	list := s.allowed()
	return sessionRules{
		ID: s.id, Link: s.link, Address: s.address, Gateway: n.subnet.gateway(), MaxFlows: n.config.MaxFlows,
		Listed: !list.open, Ranges: list.ranges, Resolved: s.destinations(),
	}
}

func (n *Network) wholeFence() string {
	fence := fenceRules{Denied: n.config.denied(), Host: n.hostAddresses(), Mark: passMark}
	for _, id := range slices.Sorted(maps.Keys(n.sessions)) {
		if s := n.sessions[id]; s.list.Load() != nil {
			fence.Sessions = append(fence.Sessions, n.rulesOf(s))
		}
	}
	return render("fence", fence)
}

func (n *Network) hostAddresses() []netip.Prefix {
	if ranges := n.hostRanges.Load(); ranges != nil {
		return *ranges
	}
	return nil
}

func (n *Network) repairFence(ctx context.Context, host []netip.Prefix) error {
	change := ""
	if !slices.Equal(host, n.hostAddresses()) {
		n.hostRanges.Store(&host)
		change = render("host addresses", host)
	}
	return n.commit(ctx, change)
}

// commit brings the fence up to date with the Network, given the script for
// what has just changed there. If anybody else has touched the gateway's
// ruleset, or an earlier commit failed, it writes the whole fence instead.
func (n *Network) commit(ctx context.Context, change string) error {
	err := n.gateway.do(func() error {
		before, err := generation()
		if err != nil {
			return err
		}
		if before != n.fenceGeneration {
			if n.fenceGeneration != 0 {
				n.log.Warn("the fence was changed from outside: writing it anew")
			}
			change = n.wholeFence()
		}
		if change == "" {
			return nil
		}
		if err := load(ctx, change); err != nil {
			return err
		}
		after, err := generation()
		// A further step is somebody else's, which the next commit will see.
		n.fenceGeneration = min(after, before+1)
		return err
	})
	if err != nil {
		n.fenceGeneration = 0
		return fmt.Errorf("load the fence: %w", err)
	}
	return nil
}

// collectDenials reports what sessions were refused since the last time.
func (n *Network) collectDenials(ctx context.Context) {
	if len(n.sessions) == 0 {
		return
	}
	var listing struct {
		Nftables []struct {
			Counter struct {
				Name    string
				Packets uint64
			}
		}
	}
	// A fence that is missing has counted nothing, and repair will say so.
	_ = n.gateway.do(func() error {
		output, err := nft(ctx, "", "--json", "reset", "counters", "table", "inet", "fence")
		if err != nil {
			return err
		}
		return json.Unmarshal(output, &listing)
	})
	refused := map[string]uint64{}
	for _, item := range listing.Nftables {
		refused[strings.TrimPrefix(item.Counter.Name, "refused_")] = item.Counter.Packets
	}
	for id, s := range n.sessions {
		if denials := (Denials{refused[id], s.deniedLookups.Swap(0)}); denials != (Denials{}) {
			n.report(id, denials)
		}
	}
}
