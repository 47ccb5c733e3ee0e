// Package netns gives sandboxes the public internet and nothing else.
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
	"log/slog"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// checkInterval is how long damage to the host's side can go unmended.
	checkInterval = 2 * time.Second
	// commandTimeout bounds nft, a CNI plugin and the like.
	commandTimeout = 20 * time.Second
)

// Config says how one daemon's network is laid out.
type Config struct {
	// Owner tells apart the daemons of one host. It has eight characters.
	Owner string
	// RunDir holds the gateway's pin and the leases.
	RunDir string
	// PluginDir holds the CNI plugins.
	PluginDir string
	// Subnet is that of the sessions. If it is zero, a free one is picked.
	Subnet netip.Prefix
	// Deny adds to the ranges that are always denied.
	Deny []netip.Prefix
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

	// byAddress lets the DNS forwarder find a session without waiting for mu.
	byAddress sync.Map
	// hostRanges are the host's own addresses, as the fence has them.
	hostRanges atomic.Pointer[[]netip.Prefix]

	// mu puts changes to the kernel in order, and guards what follows.
	mu       sync.Mutex
	gateway  *namespace // nil until it is needed
	subnet   subnet
	sessions map[string]*session
	dns      *forwarder
	// fenceGeneration is that of the gateway's ruleset after the last change made here.
	fenceGeneration uint32
	host            hostState
}

// New gives a network that does nothing until Start.
func New(config Config, log *slog.Logger) *Network {
	return &Network{config: config, log: log, sessions: map[string]*session{}, stop: func() {}}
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
	_ = n.tend(ctx)
	n.work.Go(func() { n.keepInRepair(ctx) })
}

// Close stops the repairs and DNS. The fence and the sessions' links stay.
func (n *Network) Close() {
	n.stop()
	n.work.Wait()
	n.mu.Lock()
	forwarder := n.dns
	n.mu.Unlock()
	if forwarder != nil {
		forwarder.close()
	}
}

func (n *Network) keepInRepair(ctx context.Context) {
	changed := n.watchAddresses(ctx)
	for lastFault := ""; ; {
		fault := ""
		if err := n.tend(ctx); err != nil && ctx.Err() == nil {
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

func (n *Network) tend(ctx context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.gateway == nil {
		return nil
	}
	n.collectDenials(ctx)
	return n.repair(ctx)
}

// repair makes the kernel's state what it should be, from nothing if need be.
// What denies comes before what connects.
func (n *Network) repair(ctx context.Context) error {
	if err := n.openGateway(); err != nil {
		return err
	}
	if err := n.gateway.do(routeOnlyMarked); err != nil {
		return fmt.Errorf("set up routing in the gateway: %w", err)
	}
	routes, err := hostRoutes()
	if err != nil {
		return err
	}
	if err := errors.Join(n.repairFence(ctx, localRanges(routes)), n.repairHost(ctx, routes)); err != nil {
		return err
	}
	if err := n.repairUplink(); err != nil {
		return fmt.Errorf("connect the gateway to the host: %w", err)
	}
	if n.dns == nil {
		if n.dns, err = n.startForwarder(); err != nil {
			return fmt.Errorf("start the DNS forwarder: %w", err)
		}
	}
	return nil
}

// openGateway makes sure that the gateway exists and is pinned, and has a subnet.
func (n *Network) openGateway() error {
	if n.gateway != nil {
		return n.gateway.pin(n.config.path(pinName))
	}
	gateway, err := ensureNamespace(n.config.path(pinName))
	if err != nil {
		return fmt.Errorf("make the gateway namespace: %w", err)
	}
	if n.subnet, err = n.settleSubnet(); err != nil {
		return errors.Join(err, gateway.close())
	}
	n.gateway = gateway
	return nil
}
