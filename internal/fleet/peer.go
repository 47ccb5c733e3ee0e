package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// An open connection does not show that a peer is there: its host may be gone, and systemd accepts
// connections for a daemon that is down. What has been sent cannot be tried elsewhere, so a peer
// that has been silent is probed first.
const (
	// freshFor is how long a reply shows that a peer is there.
	freshFor     = time.Second
	probeTimeout = 3 * time.Second
	// recheckWait is how long a probe holds requests up if the one before it has failed.
	recheckWait = 200 * time.Millisecond
	probePath   = "/healthz"
)

// Peer is another host.
type Peer struct {
	// Node begins all its ids.
	Node string

	url       *url.URL
	transport *http.Transport
	log       *slog.Logger

	mu      sync.Mutex
	heard   time.Time // when it last replied, unless something has failed since
	fault   error     // why the last probe failed
	probing *probe
	stalled time.Time // when it let quickTimeout pass, unless it has answered such a question since
}

type probe struct {
	done    chan struct{}
	waitEnd time.Time
}

// reach says why the peer should be sent nothing now, if there is a reason.
func (p *Peer) reach(ctx context.Context) error {
	running := p.probeIfSilent()
	if running == nil {
		return nil
	}
	select {
	case <-running.done:
	case <-time.After(time.Until(running.waitEnd)):
	case <-ctx.Done():
		return ctx.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.fault
}

func (p *Peer) probeIfSilent() *probe {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fault == nil && time.Since(p.heard) < freshFor {
		return nil
	}
	if p.probing == nil {
		wait := 2 * probeTimeout // It ends sooner.
		if p.fault != nil {
			wait = recheckWait
		}
		p.probing = &probe{done: make(chan struct{}), waitEnd: time.Now().Add(wait)}
		go func() { p.endProbe(p.probe()) }() // It serves all who wait, so no one of them may cancel it.
	}
	return p.probing
}

// probe bears no credentials, so none go to a host that is not the one that was listed.
func (p *Peer) probe() error {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, p.url.String()+probePath, nil)
	if err != nil {
		return err
	}
	reply, err := p.roundTrip(r)
	if errors.Is(err, context.DeadlineExceeded) {
		p.transport.CloseIdleConnections() // They would be as silent.
		return fmt.Errorf("no answer within %v", probeTimeout)
	} else if err != nil {
		return err
	}
	_, _ = io.CopyN(io.Discard, reply.Body, 4<<10) // So that the connection is kept.
	return reply.Body.Close()
}

func (p *Peer) endProbe(fault error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if fault != nil && p.fault == nil {
		p.log.Warn("peer is unreachable", "peer", p.Node, "error", fault)
	} else if fault == nil && p.fault != nil {
		p.log.Info("peer is back", "peer", p.Node)
	}
	close(p.probing.done)
	p.fault, p.probing = fault, nil
}

// wrongNode is the node id of a host that answered in a peer's place. It has done nothing.
type wrongNode string

func (node wrongNode) Error() string {
	return fmt.Sprintf("the daemon at its URL has the node id %.8q: correct SANDBOX_PEERS or SANDBOX_NODE_ID", string(node))
}

// roundTrip gives only a reply that the peer itself has made.
func (p *Peer) roundTrip(r *http.Request) (*http.Response, error) {
	r.Header.Set(HopHeader, p.Node)
	reply, err := p.transport.RoundTrip(r)
	if err == nil {
		switch node := reply.Header.Get(NodeHeader); node {
		case p.Node:
			reply.Header.Del(NodeHeader)
			p.setHeard(time.Now())
			return reply, nil
		case "":
			err = fmt.Errorf("the reply at its URL (status %d) is not that of a daemon that can be a peer: check SANDBOX_PEERS on both hosts, its scheme and the host's version", reply.StatusCode)
		default:
			err = wrongNode(node)
		}
		_ = reply.Body.Close()
	}
	if !errors.Is(r.Context().Err(), context.Canceled) {
		p.setHeard(time.Time{})
	}
	return nil, err
}

func (p *Peer) setHeard(at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.heard = at
}

// unavailable is the error for a request that the peer has not acted on.
func (p *Peer) unavailable(cause error) error {
	return api.Errorf(api.CodePeerUnavailable, "host %s of the fleet cannot be reached, and nothing was done: %.300v", p.Node, cause)
}
