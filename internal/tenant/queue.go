// Package tenant shares the host among those who use it.
package tenant

import (
	"context"
	"math"
	"slices"
	"sync"
)

// Queue hands out slots fairly. A free slot goes to the key that holds the
// fewest, and among equals to whoever has waited longest.
type Queue struct {
	// share is the most slots that one key may hold, and the last reserve of
	// them go only to keys that hold none.
	slots, share, reserve int

	mu      sync.Mutex
	used    int
	held    map[string]int
	waiting []*waiter // oldest first
}

type waiter struct {
	key     string
	granted chan struct{}
}

// NewQueue gives a queue in which a key gets at most half of the slots, and an
// eighth of them are kept for keys that hold none.
func NewQueue(slots int) *Queue {
	return &Queue{slots: slots, share: max(1, slots/2), reserve: slots / 8, held: map[string]int{}}
}

// NewSerialQueue gives a queue in which those who share a key go one at a time.
func NewSerialQueue() *Queue {
	return &Queue{slots: math.MaxInt, share: 1, held: map[string]int{}}
}

// Acquire waits for a slot, or gives the cause of ctx's end.
func (q *Queue) Acquire(ctx context.Context, key string) (release func(), err error) {
	w := &waiter{key, make(chan struct{})}
	q.mu.Lock()
	q.waiting = append(q.waiting, w)
	q.grant()
	q.mu.Unlock()
	select {
	case <-w.granted:
		return func() { q.leave(w) }, nil
	case <-ctx.Done():
		q.leave(w)
		return nil, context.Cause(ctx)
	}
}

// leave gives up w's place in the queue, or else its slot.
func (q *Queue) leave(w *waiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.waiting, w); i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
		return
	}
	q.used--
	if q.held[w.key]--; q.held[w.key] == 0 {
		delete(q.held, w.key)
	}
	q.grant()
}

func (q *Queue) grant() {
	for len(q.waiting) > 0 {
		next := slices.MinFunc(q.waiting, func(a, b *waiter) int { return q.held[a.key] - q.held[b.key] })
		held, free := q.held[next.key], q.slots-q.used
		if free == 0 || held >= q.share || (held > 0 && free <= q.reserve) {
			return
		}
		q.waiting = slices.DeleteFunc(q.waiting, func(w *waiter) bool { return w == next })
		q.used++
		q.held[next.key]++
		close(next.granted)
	}
}
