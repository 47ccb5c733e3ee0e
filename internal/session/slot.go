package session

// A live session has one of the host's slots, and counts against its key's quotas, unless
// it has timed out and is hibernated. Both can be told from what is on disk, so no crash loses count.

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
			if err = s.lease.Charge.Hold(s.shapeUnder(s.lease).MemoryMB); err != nil {
				return
			}
			if err = s.host.TakeSlot(); err != nil {
				s.lease.Charge.Release()
			}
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
		s.lease.Charge.Release()
		s.host.FreeSlot()
	}
}

// chargeGrowth holds the memory of a lease that is to come, unless the session has no slot:
// takeSlot then will. settleCharge follows, whichever lease has come into force.
func (s *Session) chargeGrowth(next *Lease) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.noSlot {
		return next.Charge.CheckSize(s.shapeUnder(next).MemoryMB) // It could never wake, and cannot shrink.
	}
	return next.Charge.Hold(s.shapeUnder(next).MemoryMB)
}

func (s *Session) settleCharge() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.noSlot {
		s.lease.Charge.Restore(s.shapeUnder(s.lease).MemoryMB)
	}
}
