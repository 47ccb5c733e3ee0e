package server

import (
	"container/list"
	"sync"
)

// crowd bounds what is held for peers that may never move again. When there is
// no room, those that have been still for longest give way. To refuse the
// newcomer would instead let the stalled lock out the lively.
type crowd[K comparable] struct {
	room  int64
	evict func(K) // runs under mu, so never after shrink has returned

	mu      sync.Mutex
	held    int64
	order   list.List // of member[K], the stillest first
	members map[K]*list.Element
}

type member[K comparable] struct {
	key  K
	size int64
}

func newCrowd[K comparable](room int64, evict func(K)) *crowd[K] {
	return &crowd[K]{room: room, evict: evict, members: map[K]*list.Element{}}
}

// join adds size to what key holds, and always succeeds: one that is larger than the room has it alone.
func (c *crowd[K]) join(key K, size int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	size += c.remove(key)
	for c.held+size > c.room && c.order.Len() > 0 {
		stillest := c.order.Front().Value.(member[K]).key
		c.remove(stillest)
		c.evict(stillest)
	}
	c.push(key, size)
}

// stir notes that key has moved, if it is still a member.
func (c *crowd[K]) stir(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, ok := c.members[key]; ok {
		c.order.MoveToBack(e)
	}
}

// shrink takes back what join has added. A member that holds nothing leaves.
func (c *crowd[K]) shrink(key K, size int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if size = c.remove(key) - size; size > 0 {
		c.push(key, size)
	}
}

func (c *crowd[K]) push(key K, size int64) {
	c.held += size
	c.members[key] = c.order.PushBack(member[K]{key, size})
}

func (c *crowd[K]) remove(key K) (size int64) {
	if e, ok := c.members[key]; ok {
		size = c.order.Remove(e).(member[K]).size
		c.held -= size
		delete(c.members, key)
	}
	return size
}
