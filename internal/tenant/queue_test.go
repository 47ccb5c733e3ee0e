package tenant

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// line has keys ask a queue for slots, and notes who holds one.
type line struct {
	t     *testing.T
	queue *Queue

	mu       sync.Mutex
	releases map[string][]func()
}

func (l *line) ask(key string, times int) {
	for range times {
		go func() {
			if release, err := l.queue.Acquire(l.t.Context(), key); err == nil {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.releases[key] = append(l.releases[key], release)
			}
		}()
		synctest.Wait()
	}
}

func (l *line) release(key string) {
	release := l.releases[key][0]
	l.releases[key] = l.releases[key][1:]
	release()
	synctest.Wait()
}

func (l *line) expect(want map[string]int) {
	l.t.Helper()
	got := map[string]int{}
	for key, releases := range l.releases {
		if len(releases) > 0 {
			got[key] = len(releases)
		}
	}
	if !maps.Equal(got, want) {
		l.t.Errorf("the slots are held as %v, want %v", got, want)
	}
}

func TestTwoKeysCannotTakeEverySlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &line{t: t, queue: NewQueue(32), releases: map[string][]func(){}}
		l.ask("a", 20)
		l.ask("b", 20)
		l.expect(map[string]int{"a": 16, "b": 12})
		l.ask("c", 2)
		l.expect(map[string]int{"a": 16, "b": 12, "c": 1})
	})
}

func TestAFreeSlotGoesToTheKeyThatHoldsFewest(t *testing.T) {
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
			key, patience := string(rune('a'+random.IntN(5))), time.Duration(random.IntN(20))*time.Second
			all.Go(func() {
				ctx, cancel := context.WithTimeoutCause(t.Context(), patience, errGaveUp)
				defer cancel()
				if release, err := q.Acquire(ctx, key); err == nil {
					time.Sleep(time.Second)
					release()
				} else if !errors.Is(err, errGaveUp) {
					t.Error(err)
				}
			})
		}
		all.Wait()
		if q.used != 0 || len(q.held) != 0 || len(q.waiting) != 0 {
			t.Errorf("%d slots are in use, by %v, and %d wait", q.used, q.held, len(q.waiting))
		}
	})
}
