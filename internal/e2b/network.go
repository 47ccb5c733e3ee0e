package e2b

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

const allTraffic = "0.0.0.0/0"

// egress says where a sandbox may connect. AllowOut wins over DenyOut.
type egress struct {
	AllowOut    []string  `json:"allowOut"`
	DenyOut     []string  `json:"denyOut"`
	EgressProxy refusable `json:"egressProxy"`
	DNSServers  refusable `json:"dnsServers"`
	Rules       refusable `json:"rules"`
}

// allowList gives nil for the whole internet, and an empty list for none of it. The daemon judges the entries.
func (e egress) allowList(internet *bool) ([]string, error) {
	const maxHostBytes = 300
	err := cmp.Or(e.EgressProxy.refuse("network.egressProxy"), e.DNSServers.refuse("network.dnsServers"), e.Rules.refuse("network.rules"))
	for _, host := range e.AllowOut {
		err = cmp.Or(err, checkText("an entry of network.allowOut", host, maxHostBytes))
	}
	closed := slices.Contains(e.DenyOut, allTraffic) || (internet != nil && !*internet)
	switch {
	case err != nil:
		return nil, err
	case len(e.AllowOut) > api.MaxAllowHosts:
		return nil, invalid("network.allowOut should have at most %d entries", api.MaxAllowHosts)
	case closed && !slices.Contains(e.AllowOut, allTraffic):
		return append([]string{}, e.AllowOut...), nil
	case len(e.DenyOut) > 0 && !closed:
		return nil, unsupported("a network.denyOut without " + allTraffic)
	case slices.ContainsFunc(e.AllowOut, isPrivate):
		return nil, unsupported("a private range in network.allowOut beside the whole internet")
	}
	return nil, nil
}

func isPrivate(entry string) bool {
	text, _, _ := strings.Cut(entry, "/")
	address, err := netip.ParseAddr(text)
	return err == nil && entry != allTraffic && (address.IsPrivate() || !address.IsGlobalUnicast())
}

type networkRequest struct {
	egress
	AllowInternetAccess *bool `json:"allow_internet_access"`
}

// updateNetwork replaces all rules: what it leaves out is cleared.
func updateNetwork(c *Call, s daemon.E2BSession, body networkRequest) error {
	hosts, err := body.allowList(body.AllowInternetAccess)
	switch {
	case err != nil:
	case !s.Network && (hosts == nil || len(hosts) > 0):
		err = api.Errorf(api.CodeNetworkDisabled, "the sandbox has no network, since its host or its key allowed none when it was made")
	case hosts == nil:
		err = c.Core.AllowAll(c.ctx(), s.SessionID)
	case s.Network:
		_, err = c.Core.Update(c.ctx(), s.SessionID, api.UpdateRequest{AllowHosts: hosts})
	}
	return c.replyEmpty(err)
}
