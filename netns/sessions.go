package netns

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

// session is a sandbox's end of the network.
type session struct {
	id      string
	link    string // in the gateway
	address netip.Addr
	file    string // for its answers

	queries, light *rate.Limiter
	deniedLookups  atomic.Uint64
	refusals       refusals

	// mu guards what follows, and keeps the session's scripts in the order of its changes.
	mu sync.Mutex
	// list is nil until Allow. Till then the fence drops all that the link brings.
	// It can be read without mu.
	list atomic.Pointer[AllowList]
	// applied is list, once the fence has it and the flows that it does not allow are cut.
	applied atomic.Pointer[AllowList]
	answers map[answer]bool
	// resolved is what the list makes of the answers, in order. The fence has it
	// all once opening is done.
	resolved []netip.AddrPort
	opening  *batch
	// detached keeps an Allow that overlaps Detach from bringing rules back.
	detached bool
}

func newSession(id, link string, address netip.Addr, file string) *session {
	return &session{id: id, link: link, address: address, file: file, queries: rate.NewLimiter(queryRate, queryBurst), light: rate.NewLimiter(lightRate, lightBurst), answers: map[answer]bool{}}
}

func (s *session) allowed() AllowList {
	if list := s.list.Load(); list != nil {
		return *list
	}
	return AllowList{}
}

// setList changes a session's list, and queues its rules. Nil takes it out of the fence.
func (n *Network) setList(s *session, list *AllowList, in subnet) *batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	template := "session"
	if s.detached = s.detached || list == nil; s.detached {
		template, list = "no session", nil
	}
	s.list.Store(list)
	if s.resolved = s.allowed().destinations(maps.Keys(s.answers)); len(s.resolved) > maxResolved {
		s.forgetAnswers()
	}
	s.opening = n.queue(render(template, n.config.rulesOf(s, in)))
	return s.opening
}

func (n *Network) register(s *session) {
	s.loadAnswers()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sessions[s.id], n.byAddress[s.address] = s, s
}

func (n *Network) session(id string) *session {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.sessions[id]
}

func (n *Network) allSessions() []*session {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.SortedFunc(maps.Values(n.sessions), func(a, b *session) int { return strings.Compare(a.id, b.id) })
}

func (n *Network) adopt(lists map[string]AllowList) error {
	inUse, _ := n.config.subnetInUse() // If it is needed, openGateway reports it.
	for address, id := range n.config.holders() {
		if id == "" {
			_ = os.Remove(filepath.Join(n.config.leasesDir(), address.String())) // The next daemon tries again.
		} else if s, err := n.config.attached(id); err == nil { // One with no result needs only Detach.
			n.register(s)
			if list, ok := lists[id]; ok {
				n.setList(s, &list, inUse)
			}
		}
	}
	// What an earlier daemon has changed on the host needs its guard kept up.
	if len(n.allSessions()) == 0 && len(n.config.guardedLinks()) == 0 {
		return nil
	}
	_, err := n.openGateway()
	return err
}

// Attach connects the network namespace of a process to the gateway, and gives
// the resolv.conf for it. Nothing passes until Allow.
func (n *Network) Attach(ctx context.Context, id string, pid int) (resolvConf string, err error) {
	if err := n.repair(ctx); err != nil {
		return "", err
	}
	g, path := n.gateway.Load(), fmt.Sprintf("/proc/%d/ns/net", pid)
	if err := raiseLoopback(path); err != nil {
		return "", fmt.Errorf("bring up the loopback of %s: %w", id, err)
	}
	if err := g.do(func() error { return n.config.attach(ctx, id, path, g.subnet) }); err != nil {
		return "", err
	}
	s, err := n.config.attached(id)
	if err != nil {
		return "", err
	}
	n.register(s)
	return fmt.Sprintf("nameserver %s\noptions edns0\n", g.subnet.gateway()), nil
}

// Allow sets what a sandbox may reach, and cuts its flows to anywhere else.
// The list that it has already changes nothing.
func (n *Network) Allow(ctx context.Context, id string, list AllowList) error {
	s, g := n.session(id), n.gateway.Load()
	if s == nil || g == nil {
		return fmt.Errorf("session %s has lost its network: make a new one", id)
	}
	before := s.list.Load()
	if before != nil && before == s.applied.Load() && before.equal(list) {
		return n.write(ctx, n.queue("")) // This only fixes a fence that others have changed.
	}
	// Trouble on the host's side must not keep a list from narrowing.
	err := n.write(ctx, n.setList(s, &list, g.subnet))
	if err == nil && before == nil {
		err = n.repair(ctx)
	} else if err == nil {
		err = s.cutFlows(g)
	}
	if err == nil {
		s.applied.Store(&list)
	}
	return err
}

// cutFlows ends the flows that the session's list does not allow. The fence
// passes what conntrack knows, and judges a flow anew once that has forgotten it.
func (s *session) cutFlows(g *gateway) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := s.allowed()
	if list.open {
		return nil
	}
	return g.do(func() error {
		return forgetFlows(s.address, func(to netip.AddrPort) bool { return s.isResolved(to) || list.hasAddress(to.Addr()) })
	})
}

// Detach removes whatever exists of a sandbox's network, and its lease last.
// The sandbox must be dead. After an error it can be called again.
func (n *Network) Detach(ctx context.Context, id string) error {
	address, found := n.Leases()[id]
	if !found {
		return nil
	}
	// The next holder of the address must not inherit its flows.
	forgetAll := func() error { return forgetFlows(address, func(netip.AddrPort) bool { return false }) }
	if g := n.gateway.Load(); g != nil {
		if err := errors.Join(n.disconnect(ctx, g, n.session(id)), g.do(forgetAll)); err != nil {
			return err
		}
	}
	if err := forgetAll(); err != nil {
		return err
	}
	n.mu.Lock()
	if s := n.sessions[id]; s != nil {
		delete(n.sessions, id)
		delete(n.byAddress, s.address)
	}
	n.mu.Unlock()
	return n.config.release(id, address)
}

// disconnect takes a session, if there is one, out of the fence and the gateway.
func (n *Network) disconnect(ctx context.Context, g *gateway, s *session) error {
	if s == nil {
		return nil
	}
	// One that never had rules must be removable while nft fails.
	hadRules := s.list.Load() != nil
	n.collectDenials(ctx)
	if err := n.write(ctx, n.setList(s, nil, g.subnet)); err != nil && hadRules {
		return err
	}
	// The kernel would remove it too, but only some time after the sandbox.
	return g.do(func() error { return deleteLink(s.link) })
}

type flowFilter func(*netlink.ConntrackFlow) bool

func (f flowFilter) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool { return f(flow) }

// forgetFlows removes an address's flows from the thread's namespace, but for those to keep.
func forgetFlows(from netip.Addr, keep func(to netip.AddrPort) bool) error {
	_, err := retryDump(func() (uint, error) {
		return netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, flowFilter(func(flow *netlink.ConntrackFlow) bool {
			return addrOf(flow.Forward.SrcIP) == from && !keep(netip.AddrPortFrom(addrOf(flow.Forward.DstIP), flow.Forward.DstPort))
		}))
	})
	// A flow may end by itself between the listing and its turn.
	if err != nil && !strings.Contains(err.Error(), unix.ENOENT.Error()) {
		return fmt.Errorf("forget the flows of %s: %w", from, err)
	}
	return nil
}
