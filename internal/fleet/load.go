package fleet

import (
	"sync"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Lane is a kind of forwarded request. Each has bounds of its own, so that none keeps another out.
type Lane int

// The lanes.
const (
	Calls Lane = iota
	Streams
	Visits
)

// The most requests of one lane that are being forwarded at once.
const (
	maxOfCaller = 1024 // to one peer
	maxToPeer   = 2048
	maxInLane   = 8192
)

// load counts the requests that are being forwarded.
type load struct {
	mu     sync.Mutex
	counts map[share]int
}

type share struct {
	lane         Lane
	node, caller string
	limit        int
}

// Admit counts a request that is to be forwarded until leave is called, or refuses it at once.
func (p *Peer) Admit(lane Lane, caller string) (leave func(), err error) {
	l, shares := p.load, []share{{lane, p.Node, caller, maxOfCaller}, {lane, p.Node, "", maxToPeer}, {lane, "", "", maxInLane}}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range shares {
		if l.counts[s] >= s.limit {
			return nil, api.Errorf(api.CodeOverloaded, "too many requests are waiting for host %s of the fleet: send fewer at once, and try again", p.Node)
		}
	}
	if l.counts == nil {
		l.counts = map[share]int{}
	}
	for _, s := range shares {
		l.counts[s]++
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, s := range shares {
			if l.counts[s]--; l.counts[s] == 0 {
				delete(l.counts, s)
			}
		}
	}, nil
}
