// Package tenant shares the host among those who use it.
package tenant

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
)

// Queue hands out slots fairly, first between owners and then between users, such as sessions.
// A free slot goes to the owner that holds the fewest, there to the user that holds the fewest, and
// among equals to whoever has waited longest.
type Queue struct {
	// share is the most slots that one user may hold, and the last reserve of
	// them go only to users that hold none.
	share, reserve int

	mu      sync.Mutex
	slots   Places
	held    map[string]int // by user
	waiting []*waiter      // oldest first
}

type waiter struct {
	owner, user string
	granted     chan struct{}
}

// NewQueue gives a queue in which a user gets at most half of the slots, and an
// eighth of them are kept for users that hold none.
func NewQueue(slots int) *Queue {
	return &Queue{slots: Places{Limit: slots}, share: max(1, slots/2), reserve: slots / 8, held: map[string]int{}}
}

// NewSerialQueue gives a queue in which a user has one slot at a time.
func NewSerialQueue() *Queue {
	return &Queue{slots: Places{Limit: math.MaxInt}, share: 1, held: map[string]int{}}
}

// Acquire waits for a slot for one of the caller's users, or gives the cause of ctx's end.
func (q *Queue) Acquire(ctx context.Context, user string) (release func(), err error) {
	w := &waiter{OwnerOf(ctx), user, make(chan struct{})}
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
	q.slots.Return(w.owner)
	if q.held[w.user]--; q.held[w.user] == 0 {
		delete(q.held, w.user)
	}
	q.grant()
}

func (q *Queue) grant() {
	for next := q.next(); next != nil; next = q.next() {
		q.waiting = slices.DeleteFunc(q.waiting, func(w *waiter) bool { return w == next })
		q.slots.Take(next.owner)
		q.held[next.user]++
		close(next.granted)
	}
}

// next gives the first in turn of those that may have a slot now, or nil.
func (q *Queue) next() (first *waiter) {
	for _, w := range q.waiting {
		if q.mayHave(w) && (first == nil || q.compare(w, first) < 0) {
			first = w
		}
	}
	return first
}

func (q *Queue) mayHave(w *waiter) bool {
	held, free := q.held[w.user], q.slots.Free()
	return held < q.share && (free > q.reserve || (free > 0 && held == 0) || q.slots.Assured(w.owner))
}

func (q *Queue) compare(a, b *waiter) int {
	return cmp.Or(q.slots.Held(a.owner)-q.slots.Held(b.owner), q.held[a.user]-q.held[b.user])
}
