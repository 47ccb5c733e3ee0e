package netns

import (
	"context"
	"encoding/json"
	"net/netip"
	"os"
	"slices"
	"time"
)

// maxResolved bounds a session's answers, and the destinations that they open.
const maxResolved = 4096

// answer is an address that a session has learned for a name. Every session's are
// kept, because a list that it gets later must know what its flows were for.
type answer struct {
	Name    string
	Address netip.Addr
}

// lookupsFile has a session's answers, for the next daemon. It lies in the sandbox's
// folder, where package runtime removes it, and carries it through a checkpoint.
func (c Config) lookupsFile(id string) string { return c.path("sandboxes/" + id + "/lookups") }

// loadAnswers reads as far as the file is whole. What is lost must be looked up again.
func (s *session) loadAnswers() {
	f, err := os.Open(s.file)
	if err != nil {
		return
	}
	defer f.Close()
	for a, lines := (answer{}), json.NewDecoder(f); len(s.answers) < maxResolved && lines.Decode(&a) == nil; {
		s.answers[a] = true
	}
}

func (s *session) addAnswers(answers []answer) {
	f, _ := os.OpenFile(s.file, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600) // Without it, only this daemon knows them.
	defer f.Close()
	for _, a := range answers {
		if !s.answers[a] {
			s.answers[a] = true
			_ = json.NewEncoder(f).Encode(a)
		}
	}
}

// forgetAnswers makes room. Open flows go on, and names are looked up again.
func (s *session) forgetAnswers() {
	clear(s.answers)
	s.resolved = nil
	_ = os.Truncate(s.file, 0) // There may be none.
}

// openFor returns when the fence lets a session reach what its list allows of a name's addresses.
func (n *Network) openFor(ctx context.Context, s *session, name string, addresses []netip.Addr) error {
	b := n.learn(s, name, addresses)
	if b == nil {
		return nil
	}
	select {
	case <-b.done:
	case <-time.After(time.Until(b.due)):
	}
	return n.write(ctx, b)
}

// learn notes a lookup, and gives the batch that its reply must wait for, if any.
func (n *Network) learn(s *session, name string, addresses []netip.Addr) *batch {
	answers := make([]answer, len(addresses))
	for i, address := range addresses {
		answers[i] = answer{name, address}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	needed, change := s.allowed().destinations(slices.Values(answers)), sessionRules{ID: s.id}
	if slices.ContainsFunc(answers, func(a answer) bool { return !s.answers[a] }) {
		if len(s.answers)+len(answers) > maxResolved || len(s.resolved)+len(needed) > maxResolved {
			change.Afresh = len(s.resolved) > 0
			s.forgetAnswers()
		}
		s.addAnswers(answers)
	}
	if change.Resolved = slices.DeleteFunc(slices.Clone(needed), s.isResolved); len(change.Resolved) > 0 || change.Afresh {
		s.resolved = slices.Concat(s.resolved, change.Resolved) // wholeFence may be reading the old one.
		slices.SortFunc(s.resolved, netip.AddrPort.Compare)
		s.opening = n.queue(render("more resolved", change))
	} else if len(needed) == 0 || (s.opening.isDone() && s.opening.err == nil) {
		return nil
	} else if s.opening.isDone() {
		s.opening = n.queue("") // After a failure the whole fence is written.
	}
	return s.opening
}

func (s *session) isResolved(to netip.AddrPort) bool {
	_, found := slices.BinarySearchFunc(s.resolved, to, netip.AddrPort.Compare)
	return found
}
