package session

import "context"

// admitsCalls reports whether a call may begin without a wake. mu must be held.
func (s *Session) admitsCalls() bool { return s.state == Running }

// onCut has cancel called if the session goes to disk at its timeout. Whatever
// counts in s.calls must use it, or it holds that checkpoint up.
func (s *Session) onCut(cancel context.CancelCauseFunc) (stop func() bool) {
	s.mu.Lock()
	uncut := s.uncut
	s.mu.Unlock()
	return context.AfterFunc(uncut, func() { cancel(context.Cause(uncut)) })
}
