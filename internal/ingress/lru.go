package ingress

import (
	"container/list"
	"sync"
)

// lru bounds what is held for peers that may never move again. When there is
// no room, those that have been idle for longest give way. To refuse the
// newcomer would instead let stalled peers lock out active ones.
type lru[K comparable] struct {
	limit int64
	evict func(K) // runs under mu, so never after the key has given all back

	mu      sync.Mutex
	held    int64
	order   list.List // of entry[K], the least recently used first
	entries map[K]*list.Element
}

type entry[K comparable] struct {
	key  K
	size int64
}

func newLRU[K comparable](limit int64, evict func(K)) *lru[K] {
	return &lru[K]{limit: limit, evict: evict, entries: map[K]*list.Element{}}
}

// add changes what key holds by size, which is negative to give back. It always
// succeeds: one that is larger than the limit has it alone.
func (l *lru[K]) add(key K, size int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if size += l.remove(key); size <= 0 {
		return
	}
	for l.held+size > l.limit && l.order.Len() > 0 {
		oldest := l.order.Front().Value.(entry[K]).key
		l.remove(oldest)
		l.evict(oldest)
	}
	l.held += size
	l.entries[key] = l.order.PushBack(entry[K]{key, size})
}

// touch notes that key has moved, if it still has an entry.
func (l *lru[K]) touch(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e, ok := l.entries[key]; ok {
		l.order.MoveToBack(e)
	}
}

func (l *lru[K]) remove(key K) (size int64) {
	if e, ok := l.entries[key]; ok {
		size = l.order.Remove(e).(entry[K]).size
		l.held -= size
		delete(l.entries, key)
	}
	return size
}
