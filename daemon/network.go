package daemon

import (
	"context"
	"errors"
	"net/netip"
	"strconv"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/netns"
)

// Network is what the daemon needs to give sandboxes the internet. See package
// netns for what each method promises.
type Network interface {
	Start(ctx context.Context, lists map[string]netns.AllowList, report func(id string, denials netns.Denials))
	Close()

	Attach(ctx context.Context, id string, pid int) (resolvConf string, err error)
	Allow(ctx context.Context, id string, list netns.AllowList) error
	Detach(ctx context.Context, id string) error
	Leases() map[string]netip.Addr
}

// checkNetwork refuses a wish for the network that cannot be met as it stands.
func checkNetwork(s *Settings, network bool, allowHosts []string) error {
	if network && !s.Network {
		return api.Errorf(api.CodeNetworkDisabled, "this host gives sessions no network: leave out network, or set SANDBOX_NETWORK=1")
	}
	fault := api.FieldError{Loc: []string{"body", "allow_hosts"}, Type: "value_error"}
	if allowHosts != nil && !network {
		fault.Msg = "allow_hosts needs a session with network:true"
		return api.Invalid(fault)
	}
	_, err := netns.ParseAllowList(allowHosts)
	if entry, ok := errors.AsType[*netns.EntryError](err); ok {
		fault.Loc, fault.Msg = append(fault.Loc, strconv.Itoa(entry.Index)), entry.Err.Error()
		return api.Invalid(fault)
	}
	return err
}

// allowList gives what a lease lets its session reach. If in doubt, that is nothing.
func allowList(s *Settings, l *lease) netns.AllowList {
	if !s.Network {
		return netns.AllowList{}
	}
	list, _ := netns.ParseAllowList(l.AllowHosts)
	return list
}

// fence applies a lease to a sandbox's network, if it has one.
func (d *Daemon) fence(ctx context.Context, sb *sandbox, l *lease) error {
	if !sb.Shape.Network {
		return nil
	}
	return d.network.Allow(ctx, sb.ID, allowList(d.Settings(), l))
}

func (d *Daemon) noteDenials(id string, denials netns.Denials) {
	if s, err := d.find(id); err == nil {
		s.deniedConnections.Add(denials.Connections)
		s.deniedLookups.Add(denials.Lookups)
	}
	d.metrics.denied.WithLabelValues("connection").Add(float64(denials.Connections))
	d.metrics.denied.WithLabelValues("lookup").Add(float64(denials.Lookups))
	d.log.Warn("network denied", "session", id, "connections", denials.Connections, "lookups", denials.Lookups)
}
