// Package netns gives sandboxes the public internet, and no private range but those that the operator opens.
//
//	sandbox ── veth ── gateway namespace ── uplink ── host ── masquerade
//	                   (fence, DNS)
//
// The fence lies in a namespace of its own, out of reach of whatever manages the
// host's firewall, and outlives the daemon. The gateway routes only packets that
// the fence has marked, so without the fence it routes none.
package netns

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// checkInterval is how long damage to the host's side can go unrepaired.
	checkInterval = 2 * time.Second
	// commandTimeout bounds nft, a CNI plugin and the like.
	commandTimeout = 20 * time.Second
)

// Config says how one daemon's network is laid out.
type Config struct {
	// Owner tells apart the daemons of one host. It has eight characters.
	Owner string
	// RunDir holds the gateway's pin and the leases. It is the runtime's too.
	RunDir string
	// PluginDir holds the CNI plugins.
	PluginDir string
	// Subnet is that of the sessions. If it is zero, a free one is picked.
	Subnet netip.Prefix
	// Deny adds to the ranges that are always denied.
	Deny []netip.Prefix
	// DenyDomains are never looked up, nor is any name below them. They are in lower case, with no final dot.
	DenyDomains []string
	// Allow has the private ranges that a list from [Config.ParseAllowList] may name. Deny wins.
	Allow []netip.Prefix
	// DNSServers are asked in place of those in the host's resolv.conf.
	DNSServers []netip.AddrPort
	// MaxFlows bounds the open flows of one session.
	MaxFlows int
}

func (c Config) link() string            { return linkPrefix + c.Owner }
func (c Config) table() string           { return "llm-sandbox-" + c.Owner }
func (c Config) path(name string) string { return filepath.Join(c.RunDir, name) }

// Denials counts what a session tried and was refused.
type Denials struct {
	Connections, Lookups uint64
}

// Network is the gateway, and the sessions that are attached to it. It changes
// nothing on the host until the first one is.
type Network struct {
	config Config
	log    *slog.Logger
	report func(id string, denials Denials)

	stop context.CancelFunc
	work sync.WaitGroup

	gateway atomic.Pointer[gateway] // nil until it is needed
	// hostRanges are the host's own addresses, as the fence has them.
	hostRanges atomic.Pointer[[]netip.Prefix]

	// lightPackets and heavyPackets bound those to the host's resolvers: see hostPacketRate.
	lightPackets, heavyPackets *rate.Limiter

	// repairing lets one repair run at a time, and guards what follows.
	repairing  sync.Mutex
	dnsSockets []io.Closer
	host       hostState

	// counting lets one nft reset the counters at a time. Two at once would miscount.
	counting sync.Mutex

	// writer has room for the one caller that writes a batch, and guards what follows.
	writer chan struct{}
	// fenceGeneration is that of the gateway's ruleset after the last change made here.
	fenceGeneration uint32

	// mu guards what follows. It comes after every other lock, and nothing waits under it.
	mu        sync.Mutex
	sessions  map[string]*session
	byAddress map[netip.Addr]*session
	next      *batch
}

// gateway is the namespace that holds the fence.
type gateway struct {
	namespace
	subnet subnet
}

// New gives a network that does nothing until Start.
func New(config Config, log *slog.Logger) *Network {
	n := &Network{
		config: config, log: log, stop: func() {}, writer: make(chan struct{}, 1),
		sessions: map[string]*session{}, byAddress: map[netip.Addr]*session{}, next: newBatch(),
		lightPackets: rate.NewLimiter(hostPacketRate, hostPacketBurst), heavyPackets: rate.NewLimiter(hostPacketRate, hostPacketBurst),
	}
	n.hostRanges.Store(new([]netip.Prefix))
	return n
}

// Start takes over the sessions that an earlier daemon attached, with the lists
// that they had, and keeps the network in repair. report hears of denials.
func (n *Network) Start(ctx context.Context, lists map[string]AllowList, report func(id string, denials Denials)) {
	n.report = report
	ctx, n.stop = context.WithCancel(ctx)
	if err := n.adopt(lists); err != nil {
		n.log.Error("take over the network", "error", err)
	}
	// Names must resolve before any call is served. The next round logs what fails here.
	_ = n.check(ctx)
	// Nor may a call find a flow that the settings no longer allow. Each session's Allow reports what fails here.
	if g := n.gateway.Load(); g != nil {
		for _, s := range n.allSessions() {
			_ = s.cutFlows(g)
		}
	}
	n.work.Go(func() { n.keepInRepair(ctx) })
}

// Close stops the repairs and DNS. The fence and the sessions' links stay.
func (n *Network) Close() {
	n.stop()
	n.work.Wait()
	n.repairing.Lock()
	defer n.repairing.Unlock()
	for _, socket := range n.dnsSockets {
		_ = socket.Close()
	}
}

func (n *Network) keepInRepair(ctx context.Context) {
	changed := n.watchAddresses(ctx)
	for lastFault := ""; ; {
		fault := ""
		if err := n.check(ctx); err != nil && ctx.Err() == nil {
			if fault = err.Error(); fault != lastFault {
				n.log.Error("the network needs repair", "error", err)
			}
		}
		lastFault = fault
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(checkInterval):
		}
	}
}

// watchAddresses tells of each address that the host gains or loses. If netlink
// drops the subscription, the timer still finds the change.
func (n *Network) watchAddresses(ctx context.Context) <-chan struct{} {
	changed, updates := make(chan struct{}, 1), make(chan netlink.RouteUpdate)
	if err := netlink.RouteSubscribe(updates, ctx.Done()); err != nil {
		n.log.Warn("watch the host's addresses", "error", err)
		return nil
	}
	go func() {
		for update := range updates {
			if update.Family == unix.AF_INET && update.Type == unix.RTN_LOCAL {
				select {
				case changed <- struct{}{}:
				default:
				}
			}
		}
	}()
	return changed
}

func (n *Network) check(ctx context.Context) error {
	if n.gateway.Load() == nil {
		return nil
	}
	n.collectDenials(ctx)
	return n.repair(ctx)
}

// repair makes the kernel's state what it should be, from nothing if need be.
// What denies comes before what connects.
func (n *Network) repair(ctx context.Context) error {
	n.repairing.Lock()
	defer n.repairing.Unlock()
	g, err := n.openGateway()
	if err != nil {
		return err
	}
	if err := g.do(routeOnlyMarked); err != nil {
		return fmt.Errorf("set up routing in the gateway: %w", err)
	}
	routes, err := hostRoutes()
	if err != nil {
		return err
	}
	if err := errors.Join(n.repairFence(ctx, localRanges(routes)), n.repairHost(ctx, g.subnet, routes)); err != nil {
		return err
	}
	if err := g.repairUplink(n.config.link()); err != nil {
		return fmt.Errorf("connect the gateway to the host: %w", err)
	}
	if n.dnsSockets == nil {
		if err := g.do(func() error { return n.startForwarder(g.subnet.gateway()) }); err != nil {
			return fmt.Errorf("start the DNS forwarder: %w", err)
		}
	}
	return nil
}

// openGateway makes sure that the gateway exists and is pinned, and has a subnet.
func (n *Network) openGateway() (g *gateway, err error) {
	if g = n.gateway.Load(); g != nil {
		return g, g.pin(n.config.path(pinName))
	}
	g = new(gateway)
	if g.namespace, err = ensureNamespace(n.config.path(pinName)); err != nil {
		return nil, fmt.Errorf("make the gateway namespace: %w", err)
	}
	if g.subnet, err = n.settleSubnet(); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	n.gateway.Store(g)
	return g, nil
}
