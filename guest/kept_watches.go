package guest

import (
	"context"
	"sync"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

const maxKeptWatches = 32

// keptWatches collect changes between calls, for callers that poll. They outlive the daemon.
type keptWatches struct {
	mu   sync.Mutex
	byID map[string]*keptWatch
}

type keptWatch struct {
	*watcher
	stop context.CancelFunc
	// failure is set when ended is closed.
	ended   chan struct{}
	failure error
}

func (ks *keptWatches) keep(folder link.File, s *link.Stream) error {
	ks.mu.Lock()
	defer ks.mu.Unlock()
	if len(ks.byID) >= maxKeptWatches {
		return api.Errorf(api.CodeLimitReached, "a sandbox keeps at most %d watchers: stop one", maxKeptWatches)
	}
	w, err := newWatcher(folder)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	kept := &keptWatch{watcher: w, stop: stop, ended: make(chan struct{})}
	if ks.byID == nil {
		ks.byID = map[string]*keptWatch{}
	}
	ks.byID[folder.Watch] = kept
	go func() {
		defer close(kept.ended)
		kept.failure = w.run(ctx)
	}()
	return s.Send(struct{}{})
}

func (ks *keptWatches) find(id string, forget bool) (*keptWatch, error) {
	ks.mu.Lock()
	defer ks.mu.Unlock()
	w := ks.byID[id]
	if w == nil {
		return nil, api.Errorf(api.CodePathNotFound, "no watcher has the id %q", id)
	}
	if forget {
		delete(ks.byID, id)
	}
	return w, nil
}

// poll reports a failure once the changes before it have been taken.
func (ks *keptWatches) poll(id string, s *link.Stream) error {
	w, err := ks.find(id, false)
	if err != nil {
		return err
	}
	for size := 0; size < link.MaxPolledBytes; {
		select {
		case event, open := <-w.unsent:
			if open {
				change := w.changeOf(event)
				if err := s.Send(change); err != nil {
					return err
				}
				size += change.Bytes()
				continue
			}
			if <-w.ended; size == 0 && w.failure != nil {
				return w.failure
			}
		default:
		}
		break
	}
	return s.Send(link.Change{})
}

func (ks *keptWatches) drop(id string, s *link.Stream) error {
	w, err := ks.find(id, true)
	if err != nil {
		return err
	}
	w.stop()
	return s.Send(struct{}{})
}
