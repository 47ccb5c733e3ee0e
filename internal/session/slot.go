package session

// A live session has one of the host's slots, unless it has timed out and is
// hibernated. Both can be told from what is on disk, so no crash loses count.

// HasSlot reports whether a live session counts against the host's limit.
func (s *Session) HasSlot() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.noSlot
}

// takeSlot comes before a change that wakes or renews the session. If that
// change fails, its end gives the slot back.
func (s *Session) takeSlot() (err error) {
	s.update(func() {
		if s.noSlot && s.state != Ended {
			err = s.host.TakeSlot()
			s.noSlot = err != nil
		}
	})
	return err
}

// freeUnusedSlot needs mu, and no other change to be under way: that may count on the slot.
func (s *Session) freeUnusedSlot() {
	if s.timedOut() && s.state == Hibernated {
		s.freeSlot()
	}
}

// freeSlot needs mu.
func (s *Session) freeSlot() {
	if !s.noSlot {
		s.noSlot = true
		s.host.FreeSlot()
	}
}
