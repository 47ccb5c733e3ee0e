package netns

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	maxRefusals   = 16
	maxNameLength = 253
	// refusalTimeout is how long the fence keeps a refused address, which is several times checkInterval.
	refusalTimeout = 10 * time.Second
	// clockSlack is how far two readings of one element's age may differ.
	clockSlack = 50 * time.Millisecond
)

// Refusal is a name or an address that a session was refused, and when that last happened.
type Refusal struct {
	Host string
	Port uint16
	At   time.Time
}

// refusals are a session's latest, oldest first.
type refusals struct {
	mu     sync.Mutex
	latest []Refusal
}

func (r *refusals) add(next Refusal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.latest, func(old Refusal) bool { return old.Host == next.Host && old.Port == next.Port }); i >= 0 {
		if next.At.Sub(r.latest[i].At) < clockSlack {
			return
		}
		r.latest = slices.Delete(r.latest, i, i+1)
	}
	r.latest = append(r.latest, next)
	slices.SortStableFunc(r.latest, func(a, b Refusal) int { return a.At.Compare(b.At) })
	r.latest = slices.Delete(r.latest, 0, max(0, len(r.latest)-maxRefusals))
}

func (r *refusals) list() []Refusal {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.latest)
}

// addName takes a lower-case name that the sandbox has chosen.
func (r *refusals) addName(name string) {
	if name != "." {
		name = strings.TrimSuffix(name, ".")
	}
	// A name that is too long keeps its end, which says whose it is.
	plain := []byte(name[max(0, len(name)-maxNameLength):])
	for i, c := range plain {
		if strings.IndexByte("abcdefghijklmnopqrstuvwxyz0123456789.-_", c) < 0 {
			plain[i] = '?'
		}
	}
	r.add(Refusal{Host: string(plain), At: time.Now()})
}

// Refusals gives the last few names and addresses that a sandbox was refused since it was
// attached, or since Start, oldest first.
func (n *Network) Refusals(id string) []Refusal {
	s, g := n.session(id), n.gateway.Load()
	if s == nil || g == nil {
		return nil
	}
	s.readRefused(g)
	return s.refusals.list()
}

// readRefused takes over the addresses that the fence has noted. It asks the kernel
// itself, because a run of nft would slow every description of a session.
func (s *session) readRefused(g *gateway) {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETSETELEM, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.NFPROTO_INET, Version: unix.NFNETLINK_V0})
	request.AddData(nl.NewRtAttr(unix.NFTA_SET_ELEM_LIST_TABLE, nl.ZeroTerminated("fence")))
	request.AddData(nl.NewRtAttr(unix.NFTA_SET_ELEM_LIST_SET, nl.ZeroTerminated("tried_"+s.id)))
	var replies [][]byte
	var now time.Time
	// A fence that is missing has noted nothing, and repair will say so.
	_ = g.do(func() (err error) {
		now = time.Now()
		replies, err = request.Execute(unix.NETLINK_NETFILTER, 0)
		return err
	})
	for _, reply := range replies {
		for _, element := range attributes(reply[nl.SizeofNfgenmsg:], unix.NFTA_SET_ELEM_LIST_ELEMENTS, unix.NFTA_LIST_ELEM) {
			// The key is the address, the protocol and the port, each in four bytes.
			key := slices.Concat(attributes(element, unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE)...)
			left := slices.Concat(attributes(element, unix.NFTA_SET_ELEM_EXPIRATION)...)
			if len(key) != 12 || len(left) != 8 {
				continue
			}
			age := refusalTimeout - time.Duration(binary.BigEndian.Uint32(left[4:]))*time.Millisecond
			refusal := Refusal{Host: netip.AddrFrom4([4]byte(key)).String(), At: now.Add(-age)}
			if key[4] == unix.IPPROTO_TCP || key[4] == unix.IPPROTO_UDP {
				refusal.Port = binary.BigEndian.Uint16(key[8:])
			}
			s.refusals.add(refusal)
		}
	}
}

// attributes gives the values at a path of nested netlink attributes.
func attributes(data []byte, path ...uint16) (values [][]byte) {
	if len(path) == 0 {
		return [][]byte{data}
	}
	all, _ := nl.ParseRouteAttr(data) // What is malformed has none.
	for _, attribute := range all {
		if attribute.Attr.Type&nl.NLA_TYPE_MASK == path[0] {
			values = append(values, attributes(attribute.Value, path[1:]...)...)
		}
	}
	return values
}
