// Package fleet lets any host take any request: it finds the host that owns an id, passes a request
// on to it, and asks all hosts at once. It knows no route. Hosts have no credentials of their own:
// what one sends to another bears the caller's.
package fleet

import (
	"cmp"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

const (
	// HopHeader has the node id that a request is meant for, and says "answer here, and never forward".
	// Anyone may send it, so it grants nothing.
	HopHeader = "Sandbox-Hop"
	// NodeHeader has the node id of the host that answers a request with HopHeader.
	NodeHeader = "Sandbox-Node"
)

// Fleet is what one host knows of the others.
type Fleet struct {
	Claims Claims

	settings func() *config.Settings
	log      *slog.Logger

	mu    sync.Mutex
	from  *config.Settings // what peers was made from
	peers Peers
}

// New gives a Fleet that follows the settings.
func New(settings func() *config.Settings, log *slog.Logger) *Fleet {
	return &Fleet{settings: settings, log: log}
}

// Peers gives the other hosts, which are none for a host that stands alone.
func (f *Fleet) Peers() Peers {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s := f.settings(); s != f.from {
		for _, p := range f.peers {
			p.transport.CloseIdleConnections() // Those in use are closed after their call.
		}
		f.from, f.peers = s, f.connect(s)
	}
	return f.peers
}

func (f *Fleet) connect(s *config.Settings) (peers Peers) {
	if len(s.Peers) == 0 {
		return nil
	}
	roots, err := s.PeerRoots()
	if err != nil {
		f.log.Error("no peer's certificate is trusted", "error", err)
	}
	for _, p := range s.Peers {
		if p.NodeID != s.NodeID {
			peers = append(peers, &Peer{Node: p.NodeID, url: p.URL, transport: newTransport(s, roots), log: f.log})
		}
	}
	return peers
}

// Peers is some of the other hosts.
type Peers []*Peer

// Owner gives the peer whose node id begins id, or nil.
func (peers Peers) Owner(id string) *Peer {
	for _, p := range peers {
		if strings.HasPrefix(id, p.Node) {
			return p
		}
	}
	return nil
}

// Without leaves out the peers that have those node ids.
func (peers Peers) Without(nodes []string) Peers {
	return slices.DeleteFunc(slices.Clone(peers), func(p *Peer) bool { return slices.Contains(nodes, p.Node) })
}

// Shuffled gives the peers in a random order, so that what one host cannot take is spread over all.
func (peers Peers) Shuffled() Peers {
	peers = slices.Clone(peers)
	rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
	return peers
}

// Arrive reports whether a request has made its one hop. It takes the mark off, so that no sandbox sees
// it, and has the reply say who answers. The error is for a request that was meant for another host.
func Arrive(w http.ResponseWriter, r *http.Request, node string) (hopped bool, misdirected error) {
	meant, hopped := r.Header[HopHeader]
	if !hopped {
		return false, nil
	}
	delete(r.Header, HopHeader)
	node = cmp.Or(node, "none")
	w.Header().Set(NodeHeader, node)
	if !slices.Equal(meant, []string{node}) {
		return true, api.Errorf(api.CodePeerUnavailable, "this host has the node id %s, and the request was meant for another: check SANDBOX_PEERS", node)
	}
	return true, nil
}
