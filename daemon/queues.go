package daemon

import (
	"context"
	"sync"
)

// queues let those who share a name go one at a time, in their order. The zero value is ready.
type queues struct {
	mu     sync.Mutex
	byName map[string]*queue
}

type queue struct {
	turn    chan struct{}
	waiting int
}

func (qs *queues) enter(ctx context.Context, name string) (leave func(), err error) {
	qs.mu.Lock()
	if qs.byName == nil {
		qs.byName = map[string]*queue{}
	}
	if qs.byName[name] == nil {
		qs.byName[name] = &queue{turn: make(chan struct{}, 1)}
	}
	q := qs.byName[name]
	q.waiting++
	qs.mu.Unlock()
	step := func() {
		qs.mu.Lock()
		defer qs.mu.Unlock()
		if q.waiting--; q.waiting == 0 {
			delete(qs.byName, name)
		}
	}
	select {
	case q.turn <- struct{}{}:
		return func() { <-q.turn; step() }, nil
	case <-ctx.Done():
		step()
		return nil, context.Cause(ctx)
	}
}
