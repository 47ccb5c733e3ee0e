package daemon

import (
	"maps"
	"slices"
	"sync"

	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// registry holds every session, in whatever state, from before its record is
// made until after it is removed. Anything else on the host is a leftover.
type registry struct {
	host *session.Host

	// mu is held for the map alone.
	mu   sync.Mutex
	byID map[string]*session.Session
}

// add gives a new session for a sandbox, or nil if its id is taken.
func (r *registry) add(sb runtime.Sandbox) *session.Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byID[sb.ID] != nil {
		return nil
	}
	r.byID[sb.ID] = r.host.New(sb)
	return r.byID[sb.ID]
}

func (r *registry) remove(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byID, id)
}

func (r *registry) get(id string) *session.Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byID[id]
}

func (r *registry) all() []*session.Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.byID))
}

func (r *registry) live() []*session.Session {
	return slices.DeleteFunc(r.all(), func(s *session.Session) bool { return !s.State().Live() })
}
