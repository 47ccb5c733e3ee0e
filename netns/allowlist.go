package netns

import (
	"errors"
	"iter"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/miekg/dns"
)

// AllowList is what a session may reach, within what the fence allows anybody.
// The zero value allows nothing.
type AllowList struct {
	open   bool
	ranges []netip.Prefix
	names  []allowedName
}

type allowedName struct {
	name string // lower case, with its final dot
	// below allows the names under name, and not name itself.
	below bool
	ports []uint16
}

// webPorts go with a name that has no port.
var webPorts = []uint16{80, 443}

// EntryError says which entry of a list is wrong, without quoting it.
type EntryError struct {
	Index int
	Err   error
}

func (e *EntryError) Error() string { return "entry " + strconv.Itoa(e.Index) + ": " + e.Err.Error() }

// ParseAllowList reads names and public CIDRs. Nil allows everything. Its error is an *EntryError.
func ParseAllowList(entries []string) (AllowList, error) {
	list := AllowList{open: entries == nil}
	for i, entry := range entries {
		if err := list.add(strings.ToLower(strings.TrimSpace(entry))); err != nil {
			return AllowList{}, &EntryError{i, err}
		}
	}
	return list, nil
}

// hostName has a last label that is no number, so a mistyped address is not taken for a name.
var hostName = regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9-]{0,62}\.$`)

func (l *AllowList) add(entry string) error {
	prefix, err := netip.ParsePrefix(entry)
	if addr, addrErr := netip.ParseAddr(entry); addrErr == nil {
		prefix, err = single(addr), nil
	}
	if err == nil {
		if !prefix.Addr().Is4() || within(alwaysDenied, prefix.Masked()) {
			return errors.New("an address should be public and IPv4")
		}
		l.ranges = append(l.ranges, prefix.Masked())
		return nil
	}

	host, port, hasPort := strings.Cut(entry, ":")
	allowed := allowedName{ports: webPorts}
	host, allowed.below = strings.CutPrefix(host, "*.")
	allowed.name = dns.Fqdn(host)
	number, err := strconv.ParseUint(port, 10, 16)
	if len(allowed.name) > 254 || !hostName.MatchString(allowed.name) || (hasPort && (err != nil || number == 0)) {
		return errors.New("should be a name such as pypi.org, *.example.com or example.com:8443 (ASCII, no scheme or path), or a CIDR with no port")
	}
	if hasPort {
		allowed.ports = []uint16{uint16(number)}
	}
	l.names = append(l.names, allowed)
	return nil
}

// ports gives the ports that the list names for a lower-case name with its final dot.
func (l AllowList) ports(name string) []uint16 {
	var ports []uint16
	for _, allowed := range l.names {
		// By labels: a dot within a label is no boundary.
		if dns.IsSubDomain(allowed.name, name) && (name != allowed.name) == allowed.below {
			ports = append(ports, allowed.ports...)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// destinations gives all that these answers let a session reach, in order.
func (l AllowList) destinations(answers iter.Seq[answer]) []netip.AddrPort {
	var all []netip.AddrPort
	for a := range answers {
		for _, port := range l.ports(a.Name) {
			all = append(all, netip.AddrPortFrom(a.Address, port))
		}
	}
	slices.SortFunc(all, netip.AddrPort.Compare)
	return slices.Compact(all)
}
