package tenant

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// line has users ask a queue for slots, and notes who holds one. A user "owner/name" has that owner.
type line struct {
	t     *testing.T
	queue *Queue

	mu       sync.Mutex
	releases map[string][]func()
}

func (l *line) ask(user string, times int) {
	ctx := l.t.Context()
	if owner, _, owned := strings.Cut(user, "/"); owned {
		ctx = WithKey(ctx, &Key{ID: owner})
	}
	for range times {
		go func() {
			if release, err := l.queue.Acquire(ctx, user); err == nil {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.releases[user] = append(l.releases[user], release)
			}
		}()
		synctest.Wait()
	}
}

func (l *line) release(user string) {
	release := l.releases[user][0]
	l.releases[user] = l.releases[user][1:]
	release()
	synctest.Wait()
}

func (l *line) expect(want map[string]int) {
	l.t.Helper()
	got := map[string]int{}
	for user, releases := range l.releases {
		if len(releases) > 0 {
			got[user] = len(releases)
		}
	}
	if !maps.Equal(got, want) {
		l.t.Errorf("the slots are held as %v, want %v", got, want)
	}
}

func TestTwoUsersCannotTakeEverySlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &line{t: t, queue: NewQueue(32), releases: map[string][]func(){}}
		l.ask("a", 20)
		l.ask("b", 20)
		l.expect(map[string]int{"a": 16, "b": 12})
		l.ask("c", 2)
		l.expect(map[string]int{"a": 16, "b": 12, "c": 1})
	})
}

func TestAFreeSlotGoesToTheUserThatHoldsFewest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &line{t: t, queue: NewQueue(4), releases: map[string][]func(){}}
		l.ask("a", 5)
		l.ask("b", 5)
		l.ask("c", 1)
		l.ask("d", 1)
		l.release("a")
		l.expect(map[string]int{"a": 1, "b": 2, "c": 1})
		l.release("b")
		l.expect(map[string]int{"a": 1, "b": 1, "c": 1, "d": 1})
	})
}

func TestAKeyThatHoldsEverySlotKeepsNoOtherWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &line{t: t, queue: NewQueue(16), releases: map[string][]func(){}}
		l.ask("busy/a", 20)
		l.ask("busy/b", 20)
		l.ask("busy/c", 20)
		l.ask("busy/d", 20)
		l.ask("busy/e", 20)
		l.ask("quiet/a", 4)
		l.expect(map[string]int{"busy/a": 8, "busy/b": 6, "busy/c": 1, "busy/d": 1, "quiet/a": 2})
		// What the busy key gives back first brings the count down to the limit, and then goes to the other.
		for range 3 {
			l.release("busy/a")
		}
		l.expect(map[string]int{"busy/a": 5, "busy/b": 6, "busy/c": 1, "busy/d": 1, "busy/e": 1, "quiet/a": 2})
		for range 3 {
			l.release("busy/a")
		}
		l.expect(map[string]int{"busy/a": 2, "busy/b": 6, "busy/c": 1, "busy/d": 1, "busy/e": 1, "quiet/a": 3})
	})
}

func TestManyKeysHoldAtMostTwiceTheSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &line{t: t, queue: NewQueue(4), releases: map[string][]func(){}}
		want := map[string]int{}
		for i := range 20 {
			user := fmt.Sprint(i, "/a")
			if l.ask(user, 1); i < 8 {
				want[user] = 1
			}
		}
		l.expect(want)
	})
}

func TestASerialQueueKeepsTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewSerialQueue()
		var order []int
		var all sync.WaitGroup
		for i := range 5 {
			all.Go(func() {
				release, _ := q.Acquire(t.Context(), "one")
				defer release()
				time.Sleep(time.Second)
				order = append(order, i)
			})
			synctest.Wait()
		}
		all.Wait()
		if !slices.IsSorted(order) || len(order) != 5 {
			t.Errorf("they went as %v", order)
		}
	})
}

func TestThoseWhoGiveUpLeaveNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, random := NewQueue(8), rand.New(rand.NewPCG(1, 1))
		errGaveUp := errors.New("gave up")
		var all sync.WaitGroup
		for range 500 {
			user, patience := string(rune('a'+random.IntN(5))), time.Duration(random.IntN(20))*time.Second
			all.Go(func() {
				ctx, cancel := context.WithTimeoutCause(t.Context(), patience, errGaveUp)
				defer cancel()
				if release, err := q.Acquire(WithKey(ctx, &Key{ID: user}), user); err == nil {
					time.Sleep(time.Second)
					release()
				} else if !errors.Is(err, errGaveUp) {
					t.Error(err)
				}
			})
		}
		all.Wait()
		if q.slots.used != 0 || len(q.slots.held) != 0 || len(q.held) != 0 || len(q.waiting) != 0 {
			t.Errorf("%d slots are in use, by %v, and %d wait", q.slots.used, q.held, len(q.waiting))
		}
	})
}
