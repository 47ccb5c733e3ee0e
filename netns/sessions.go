package netns

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

// maxResolved bounds the destinations that one session's allow-list remembers.
const maxResolved = 4096

// session is a sandbox's end of the network.
type session struct {
	id      string
	link    string // in the gateway
	address netip.Addr
	// list is nil until Allow. Till then the fence drops all that the link brings.
	list atomic.Pointer[AllowList]

	queries       *rate.Limiter
	deniedLookups atomic.Uint64

	admitting sync.Mutex

	// resolved holds the answers for allowed names, and opened counts the
	// destinations that they have added. Network.mu guards both.
	resolved map[answer]struct{}
	opened   int
}

type answer struct {
	name    string
	address netip.Addr
}

func newSession(id, link string, address netip.Addr) *session {
	return &session{id: id, link: link, address: address, queries: rate.NewLimiter(queryRate, queryBurst), resolved: map[answer]struct{}{}}
}

func (s *session) allowed() AllowList {
	if list := s.list.Load(); list != nil {
		return *list
	}
	return AllowList{}
}

// destinations gives all that the session may reach by name.
func (s *session) destinations() []netip.AddrPort {
	all := s.allowed().destinations(slices.Collect(maps.Keys(s.resolved)))
	slices.SortFunc(all, netip.AddrPort.Compare)
	return slices.Compact(all)
}

func (n *Network) register(s *session) {
	n.sessions[s.id] = s
	n.byAddress.Store(s.address, s)
}

func (n *Network) adopt(lists map[string]AllowList) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	plugin, err := newCNI(n.config, subnet{netip.MustParsePrefix(candidates[0])}) // Reading a result takes no particular subnet.
	if err != nil {
		return err
	}
	for id := range n.Leases() {
		// One with no result was never attached, and Detach needs none.
		if s, err := plugin.cached(id); err == nil {
			if list, ok := lists[id]; ok {
				s.list.Store(&list)
			}
			n.register(s)
		}
	}
	// What an earlier daemon has changed on the host needs its guard kept up.
	if len(n.sessions) == 0 && len(n.config.guardedLinks()) == 0 {
		return nil
	}
	return n.openGateway()
}

// Attach connects the network namespace of a process to the gateway, and gives
// the resolv.conf for it. Nothing passes until Allow.
func (n *Network) Attach(ctx context.Context, id string, pid int) (resolvConf string, err error) {
	n.mu.Lock()
	err = n.repair(ctx)
	gateway, subnet := n.gateway, n.subnet
	n.mu.Unlock()
	if err != nil {
		return "", err
	}
	plugin, err := newCNI(n.config, subnet)
	if err != nil {
		return "", err
	}
	path := fmt.Sprintf("/proc/%d/ns/net", pid)
	if err := raiseLoopback(path); err != nil {
		return "", fmt.Errorf("bring up the loopback of %s: %w", id, err)
	}
	var s *session
	err = gateway.do(func() (err error) {
		s, err = plugin.add(ctx, id, path)
		return err
	})
	if err != nil {
		return "", err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.register(s)
	return fmt.Sprintf("nameserver %s\noptions edns0\n", subnet.gateway()), nil
}

// Allow sets what a sandbox may reach, and cuts its flows to anywhere else.
func (n *Network) Allow(ctx context.Context, id string, list AllowList) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := n.sessions[id]
	if s == nil || n.gateway == nil {
		return fmt.Errorf("session %s has lost its network: make a new one", id)
	}
	// Trouble on the host's side must not keep a list from narrowing.
	first := s.list.Swap(&list) == nil
	maps.DeleteFunc(s.resolved, func(a answer, _ struct{}) bool { return len(list.ports(a.name)) == 0 })
	if err := n.commit(ctx, render("session", n.rulesOf(s))); err != nil {
		return err
	}
	if first {
		return n.repair(ctx)
	} else if list.open {
		return nil
	}
	// The fence passes what conntrack knows. A flow that it has forgotten is judged anew.
	named := s.destinations()
	return n.gateway.do(func() error {
		return forgetFlows(s.address, func(to netip.AddrPort) bool {
			_, isNamed := slices.BinarySearchFunc(named, to, netip.AddrPort.Compare)
			return isNamed || contains(list.ranges, to.Addr())
		})
	})
}

// admit opens the fence for the answers to an allowed name.
func (n *Network) admit(ctx context.Context, s *session, answers []answer) error {
	// One at a time, so that a session has only one place in the queue for mu.
	s.admitting.Lock()
	defer s.admitting.Unlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.sessions[s.id] != s {
		return errors.New("the session has ended")
	}
	if !slices.ContainsFunc(answers, func(a answer) bool { _, known := s.resolved[a]; return !known }) {
		return nil
	}
	change, opened := "", s.allowed().destinations(answers)
	if s.opened += len(opened); s.opened > maxResolved {
		// Open flows go on, and names are looked up again.
		clear(s.resolved)
		change, s.opened = "flush set inet fence resolved_"+s.id+"\n", len(opened)
	}
	for _, a := range answers {
		s.resolved[a] = struct{}{}
	}
	return n.commit(ctx, change+render("resolved", sessionRules{ID: s.id, Resolved: opened}))
}

// Detach removes whatever exists of a sandbox's network, and its lease last.
// The sandbox must be dead. After an error it can be called again.
func (n *Network) Detach(ctx context.Context, id string) error {
	address, leased := n.Leases()[id]
	if !leased {
		return nil
	}
	gateway, link, err := n.unregister(ctx, id)
	if err != nil {
		return err
	}
	// The next holder of the address must not inherit its flows.
	forgetAll := func() error { return forgetFlows(address, func(netip.AddrPort) bool { return false }) }
	if link != "" {
		// The kernel would remove it too, but only some time after the sandbox.
		err = gateway.do(func() error { return deleteLink(link) })
	}
	if gateway != nil {
		err = errors.Join(err, gateway.do(forgetAll))
	}
	if err := errors.Join(err, forgetAll()); err != nil {
		return err
	}
	// Giving back a lease takes only some subnet that holds the address.
	plugin, err := newCNI(n.config, subnet{netip.PrefixFrom(address, 8).Masked()})
	if err == nil {
		err = plugin.release(ctx, id)
	}
	if err != nil {
		return fmt.Errorf("release the address of %s: %w", id, err)
	}
	return nil
}

// unregister takes a session out of the fence, and gives its link if it has one.
func (n *Network) unregister(ctx context.Context, id string) (gateway *namespace, link string, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := n.sessions[id]
	if s == nil {
		return n.gateway, "", nil
	}
	if n.gateway != nil && s.list.Load() != nil {
		n.collectDenials(ctx)
		s.list.Store(nil)
		if err := n.commit(ctx, render("no session", n.rulesOf(s))); err != nil {
			return nil, "", err
		}
	}
	delete(n.sessions, id)
	n.byAddress.Delete(s.address)
	if n.gateway == nil {
		return nil, "", nil
	}
	return n.gateway, s.link, nil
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
