package tenant

import (
	"sync"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Usage is what a key has taken of its quotas on this host.
type Usage struct{ Sessions, MemoryMB int }

// Ledger holds each key to its quotas of sessions and memory.
type Ledger struct {
	Keys *Keyring

	mu   sync.Mutex
	used map[string]Usage
}

// Charge is one session's part of its key's quotas. The shared token's sessions have a nil one, which does nothing.
type Charge struct {
	ledger *Ledger
	owner  string
	held   Usage
}

// NewCharge gives a charge that holds nothing yet.
func (l *Ledger) NewCharge(owner string) *Charge {
	if owner == "" {
		return nil
	}
	return &Charge{ledger: l, owner: owner}
}

// Used gives what an owner's sessions hold.
func (l *Ledger) Used(owner string) Usage {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.used[owner]
}

// Hold counts the session, with that much memory. A quota refuses only what would grow beyond it.
func (c *Charge) Hold(memoryMB int) error {
	if c == nil {
		return nil
	}
	key, _ := c.ledger.Keys.Find(c.owner)
	if key == nil {
		return ErrRevoked
	}
	c.ledger.mu.Lock()
	defer c.ledger.mu.Unlock()
	used := c.ledger.used[c.owner]
	if c.held.Sessions == 0 && key.MaxSessions > 0 && used.Sessions >= key.MaxSessions {
		return api.Errorf(api.CodeQuotaExceeded, "key %s has %d of its %d sessions on this host: delete one, or ask the operator to raise --max-sessions",
			key.Name, used.Sessions, key.MaxSessions)
	}
	if more := memoryMB - c.held.MemoryMB; more > 0 && key.MaxMemoryMB > 0 && used.MemoryMB+more > key.MaxMemoryMB {
		return api.Errorf(api.CodeQuotaExceeded, "this takes %d MB, and key %s has %d of its %d MB in use on this host: "+
			"ask for less memory_mb, delete a session, or ask the operator to raise --max-memory", more, key.Name, used.MemoryMB, key.MaxMemoryMB)
	}
	c.set(Usage{1, memoryMB})
	return nil
}

// CheckSize refuses memory that the key could not hold even with no other session.
func (c *Charge) CheckSize(memoryMB int) error {
	if c == nil {
		return nil
	}
	if key, _ := c.ledger.Keys.Find(c.owner); key != nil && key.MaxMemoryMB > 0 && memoryMB > key.MaxMemoryMB {
		return api.Errorf(api.CodeQuotaExceeded, "key %s may have %d MB on this host: ask for less memory_mb, or ask the operator to raise --max-memory", key.Name, key.MaxMemoryMB)
	}
	return nil
}

// Restore is Hold for what a session has already, whatever the quotas are now.
func (c *Charge) Restore(memoryMB int) { c.lockAndSet(Usage{1, memoryMB}) }

// Release gives back all that is held.
func (c *Charge) Release() { c.lockAndSet(Usage{}) }

func (c *Charge) lockAndSet(held Usage) {
	if c != nil {
		c.ledger.mu.Lock()
		defer c.ledger.mu.Unlock()
		c.set(held)
	}
}

func (c *Charge) set(held Usage) {
	l := c.ledger
	if l.used == nil {
		l.used = map[string]Usage{}
	}
	used := l.used[c.owner]
	l.used[c.owner] = Usage{used.Sessions + held.Sessions - c.held.Sessions, used.MemoryMB + held.MemoryMB - c.held.MemoryMB}
	if c.held = held; l.used[c.owner] == (Usage{}) {
		delete(l.used, c.owner)
	}
}
