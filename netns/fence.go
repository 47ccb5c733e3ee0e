package netns

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// batchInterval bounds how often the lookups of all sessions together run nft.
const batchInterval = 100 * time.Millisecond

// fenceRules and sessionRules fill in fence.nft.
type fenceRules struct {
	Denied, Opened, Host []netip.Prefix
	Mark                 int
	Sessions             []sessionRules
}

type sessionRules struct {
	ID, Link         string
	Address, Gateway netip.Addr
	MaxFlows         int
	// Listed confines the session to Ranges and Resolved.
	Listed bool
	// Private lets those reach into the opened ranges.
	Private  bool
	Ranges   []netip.Prefix
	Resolved []netip.AddrPort
	// Afresh has Resolved replace what the fence has.
	Afresh bool
}

func (c Config) rulesOf(s *session, in subnet) sessionRules {
	list := s.allowed()
	return sessionRules{
		ID: s.id, Link: s.link, Address: s.address, Gateway: in.gateway(), MaxFlows: c.MaxFlows,
		Listed: !list.open, Ranges: list.ranges, Resolved: s.resolved,
		Private: len(list.private) > 0 && len(list.ranges)+len(list.names) > 0 && len(c.opened(in.Prefix)) > 0,
	}
}

// wholeFence may be ahead of the next batch, so every script must bear being applied twice.
func (n *Network) wholeFence(in subnet) string {
	fence := fenceRules{Denied: n.config.denied(), Opened: n.config.opened(in.Prefix), Host: *n.hostRanges.Load(), Mark: passMark}
	for _, s := range n.allSessions() {
		s.mu.Lock()
		if s.list.Load() != nil {
			fence.Sessions = append(fence.Sessions, n.config.rulesOf(s, in))
		}
		s.mu.Unlock()
	}
	return render("fence", fence)
}

func (n *Network) repairFence(ctx context.Context, host []netip.Prefix) error {
	script := ""
	if !slices.Equal(host, *n.hostRanges.Swap(&host)) {
		script = render("host addresses", host)
	}
	return n.write(ctx, n.queue(script))
}

// batch is the changes that one run of nft makes to the fence.
type batch struct {
	script strings.Builder
	// due is when a lookup may have it written. Other changes do not wait for that.
	due  time.Time
	done chan struct{}
	err  error
}

func newBatch() *batch { return &batch{due: time.Now().Add(batchInterval), done: make(chan struct{})} }

func (b *batch) isDone() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

// queue adds the script for what has just changed in the Network to the next batch.
func (n *Network) queue(script string) *batch {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.next.script.WriteString(script)
	return n.next
}

// write returns when a batch has been written, by this call or by another.
func (n *Network) write(ctx context.Context, b *batch) error {
	select {
	case <-b.done:
		return b.err
	case n.writer <- struct{}{}:
		defer func() { <-n.writer }()
	}
	if b.isDone() {
		return b.err
	}
	defer close(b.done)
	n.mu.Lock()
	n.next = newBatch()
	n.mu.Unlock()
	g := n.gateway.Load()
	if err := g.do(func() error { return n.commit(ctx, g.subnet, b.script.String()) }); err != nil {
		n.fenceGeneration, b.err = 0, fmt.Errorf("load the fence: %w", err)
	}
	return b.err
}

// commit applies a script in the thread's namespace. If anybody else has touched
// the ruleset, or an earlier commit failed, it writes the whole fence instead.
func (n *Network) commit(ctx context.Context, in subnet, script string) error {
	before, err := generation()
	if err != nil {
		return err
	}
	if before != n.fenceGeneration {
		if n.fenceGeneration != 0 {
			n.log.Warn("the fence was changed from outside: writing it anew")
		}
		script = n.wholeFence(in)
	}
	if script == "" {
		return nil
	}
	if err := load(ctx, script); err != nil {
		return err
	}
	after, err := generation()
	// A further step is somebody else's, which the next commit will see.
	n.fenceGeneration = min(after, before+1)
	return err
}

// collectDenials reports what sessions were refused since the last time.
func (n *Network) collectDenials(ctx context.Context) {
	n.counting.Lock()
	defer n.counting.Unlock()
	if len(n.allSessions()) == 0 {
		return
	}
	refused := map[string]uint64{}
	// A fence that is missing has counted nothing, and repair will say so.
	_ = n.gateway.Load().do(func() error {
		counters, err := listObjects(ctx, "counter", "reset", "counters", "table", "inet", "fence")
		for _, counter := range counters {
			refused[strings.TrimPrefix(counter.Name, "refused_")] = counter.Packets
		}
		return err
	})
	for _, s := range n.allSessions() {
		if refused[s.id] > 0 {
			s.readRefused(n.gateway.Load())
		}
		if denials := (Denials{refused[s.id], s.deniedLookups.Swap(0)}); denials != (Denials{}) {
			n.report(s.id, denials)
		}
	}
}
