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
	// private is what the operator has opened, for a list that has the right to it. If there
	// is any, ranges holds no private address but those that were named.
	private []netip.Prefix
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

var (
	errNotPublic = errors.New("an address should be public and IPv4")
	errNotOpened = errors.New("an address should be IPv4, and public or in what SANDBOX_ALLOW_CIDRS opens")
)

// ParseAllowList reads names and public CIDRs. Nil allows everything. Its error is an *EntryError.
func ParseAllowList(entries []string) (AllowList, error) { return Config{}.ParseAllowList(entries) }

// ParseAllowList reads the list of a session that has the right to the ranges in c.Allow.
func (c Config) ParseAllowList(entries []string) (AllowList, error) {
	list, errs := c.readList(entries)
	if len(errs) > 0 {
		return AllowList{}, errs[0]
	}
	return list, nil
}

// StoredAllowList reads a list that was once accepted, less the private ranges that c does
// not open. With any other fault, it allows nothing.
func (c Config) StoredAllowList(entries []string) AllowList {
	list, errs := c.readList(entries)
	if slices.ContainsFunc(errs, func(e *EntryError) bool { return !errors.Is(e.Err, errNotPublic) && !errors.Is(e.Err, errNotOpened) }) {
		return AllowList{}
	}
	return list
}

func (c Config) readList(entries []string) (list AllowList, errs []*EntryError) {
	if entries == nil {
		return AllowList{open: true}, nil
	}
	list.private = c.opened()
	for i, entry := range entries {
		if err := list.add(strings.ToLower(strings.TrimSpace(entry)), c.Allow); err != nil {
			errs = append(errs, &EntryError{i, err})
		}
	}
	return list, errs
}

func (l *AllowList) addRange(p netip.Prefix, allow []netip.Prefix) error {
	named := []netip.Prefix{p}
	switch public := p.Addr().Is4() && !within(alwaysDenied, p); {
	case len(l.private) == 0 && !public:
		return errNotPublic
	case len(l.private) > 0 && public:
		named = without(named, alwaysDenied)
	case !public && (!slices.ContainsFunc(l.private, p.Overlaps) || len(without(named, allow)) > 0):
		return errNotOpened
	}
	l.ranges = append(l.ranges, named...)
	return nil
}

// hasAddress reports whether the list's ranges let a session reach an address.
func (l AllowList) hasAddress(address netip.Addr) bool {
	return contains(l.ranges, address) && (!contains(alwaysDenied, address) || contains(l.private, address))
}

func (l AllowList) equal(other AllowList) bool {
	return l.open == other.open && slices.Equal(l.ranges, other.ranges) && slices.Equal(l.private, other.private) &&
		slices.EqualFunc(l.names, other.names, func(a, b allowedName) bool {
			return a.name == b.name && a.below == b.below && slices.Equal(a.ports, b.ports)
		})
}

// hostName has a last label that is no number, so a mistyped address is not taken for a name.
var hostName = regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9-]{0,62}\.$`)

func (l *AllowList) add(entry string, allow []netip.Prefix) error {
	prefix, err := netip.ParsePrefix(entry)
	if addr, addrErr := netip.ParseAddr(entry); addrErr == nil {
		prefix, err = single(addr), nil
	}
	if err == nil {
		return l.addRange(prefix.Masked(), allow)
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

// privatePorts is ports for a name's private addresses, which no wildcard opens.
func (l AllowList) privatePorts(name string) []uint16 {
	var ports []uint16
	for _, allowed := range l.names {
		if len(l.private) > 0 && !allowed.below && allowed.name == name {
			ports = append(ports, allowed.ports...)
		}
	}
	return ports
}

// destinations gives all that these answers let a session reach, in order.
func (l AllowList) destinations(answers iter.Seq[answer]) []netip.AddrPort {
	var all []netip.AddrPort
	for a := range answers {
		var ports []uint16
		if contains(l.private, a.Address) {
			ports = l.privatePorts(a.Name)
		} else if !contains(alwaysDenied, a.Address) {
			ports = l.ports(a.Name)
		}
		for _, port := range ports {
			all = append(all, netip.AddrPortFrom(a.Address, port))
		}
	}
	slices.SortFunc(all, netip.AddrPort.Compare)
	return slices.Compact(all)
}
