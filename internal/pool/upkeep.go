package pool

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/snapshot"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// wish is a template that should exist.
type wish struct {
	key   string
	kind  Kind
	image runtime.Image
	// standard says that it is of the default kind.
	standard bool
}

// Adopt takes over the templates of an earlier daemon that are whole, and still fit.
func (t *Templates) Adopt() {
	if t.source.Runtime == nil || !t.source.On() {
		return
	}
	all, _ := t.source.Runtime.Templates() // Sweep reports a failure.
	slices.SortFunc(all, func(a, b runtime.Stored) int { return a.Written.Compare(b.Written) })
	for _, stored := range all {
		if stored.Partial || age(stored) >= maxAge {
			continue
		}
		if err := t.open(stored); err != nil {
			t.source.Log.Info("a template is not taken over", "template", stored.Name, "error", err)
		}
	}
}

// open checks a template, and has it serve in place of an earlier one.
func (t *Templates) open(stored runtime.Stored) error {
	c, err := t.source.Runtime.ReadCheckpoint(stored.Name)
	if err != nil {
		return err
	}
	key := t.source.Runtime.TemplateKey(c.Shape, c.Image)
	if !strings.HasPrefix(stored.Name, key) {
		return errors.New("it is of another release or CPU")
	}
	if err := t.source.Verify(c); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.slots[key] == nil {
		t.slots[key] = &slot{kind: Kind{c.Image.Name, c.Shape}}
	}
	t.slots[key].template = &template{snapshot.Checkpoint{Checkpoint: c, Template: true}, key, stored}
	return nil
}

// Check gives up the template that is being made, and sees at once which are wanted.
func (t *Templates) Check() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.interrupt()
	t.changed.send()
}

// Keep makes and removes templates until ctx ends. They then stay, for the next daemon.
func (t *Templates) Keep(ctx context.Context) {
	if t.source.Runtime == nil {
		return
	}
	for lastFault := ""; ctx.Err() == nil; {
		round, cancel := context.WithCancel(ctx)
		t.mu.Lock()
		t.interrupt = cancel
		t.mu.Unlock()
		t.dropOutdated()
		next := t.plan(t.wishes(round))
		if err := t.Sweep(ctx); err != nil && err.Error() != lastFault && ctx.Err() == nil {
			lastFault = err.Error()
			t.source.Log.Warn("remove templates", "error", err)
		}
		if next != nil {
			t.grant(round, *next)
		} else {
			t.changed.await(ctx)
		}
		cancel()
	}
}

// dropOutdated frees the slots of the kinds that no create can ask for again.
func (t *Templates) dropOutdated() {
	t.mu.Lock()
	slots := maps.Clone(t.slots)
	t.mu.Unlock()
	for key, s := range slots {
		if t.source.Outdated(s.kind.Shape) { // A slot's kind never changes.
			t.mu.Lock()
			delete(t.slots, key)
			t.mu.Unlock()
		}
	}
}

func (t *Templates) wishes(ctx context.Context) (all []wish) {
	if !t.source.On() {
		return nil
	}
	for i, kind := range t.source.Kinds() {
		shape, ok := session.TemplateShape(kind.Shape)
		if !ok {
			continue
		}
		// Creates report an image that is not ready.
		if image, err := t.source.Runtime.Image(ctx, kind.Image); err == nil {
			all = append(all, wish{t.source.Runtime.TemplateKey(shape, image), Kind{image.Name, shape}, image, i == 0})
		}
	}
	return all
}

// plan gives up the templates that are too old or of a replaced image, and gives
// the one to make next, or nil. One that is no longer wanted keeps its slot
// until it is too old, so callers cannot have templates made without end.
func (t *Templates) plan(wishes []wish) *wish {
	on := t.source.On()
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.slots, func(key string, s *slot) bool {
		if s.template != nil && age(s.template.stored) >= maxAge {
			s.template = nil
		}
		wanted := slices.ContainsFunc(wishes, func(w wish) bool { return w.key == key })
		replaced := slices.ContainsFunc(wishes, func(w wish) bool { return w.kind == s.kind })
		return !on || (!wanted && (replaced || (s.template == nil && time.Since(s.retry) > kindLife)))
	})
	for _, w := range wishes {
		if t.slots[w.key] == nil {
			if len(t.slots) >= maxTemplates && !w.standard {
				continue
			} else if len(t.slots) >= maxTemplates {
				delete(t.slots, slices.Min(slices.Collect(maps.Keys(t.slots)))) // Any other makes way.
			}
			t.slots[w.key] = &slot{kind: w.kind}
		}
		if s := t.slots[w.key]; (s.template == nil || age(s.template.stored) >= renewAge) && !time.Now().Before(s.retry) {
			return &w
		}
	}
	return nil
}

// grant makes a template, or notes that it could not.
func (t *Templates) grant(ctx context.Context, w wish) {
	began := time.Now()
	stored, err := t.write(ctx, w)
	if err == nil {
		err = t.open(stored)
	}
	if err == nil {
		t.source.Log.Info("template made", "template", stored.Name, "image", w.image.Name, "bytes", stored.Bytes, "duration_ms", time.Since(began).Milliseconds())
	}
	if err == nil || ctx.Err() != nil {
		return
	}
	level := slog.LevelWarn
	if errors.Is(err, session.ErrNoPython) {
		level = slog.LevelInfo
	}
	t.source.Log.Log(ctx, level, "no template is made", "image", w.image.Name, "error", err)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.slots[w.key].backOff()
}

func (t *Templates) write(ctx context.Context, w wish) (runtime.Stored, error) {
	s, err := t.source.Boot(ctx, w.kind.Shape, w.image, snapshot.Checkpoint{})
	if err != nil {
		return runtime.Stored{}, err
	}
	name := w.key + "-" + s.ID
	if err := s.BecomeTemplate(ctx, name); err != nil {
		return runtime.Stored{}, err
	}
	all, err := t.source.Runtime.Templates()
	for _, stored := range all {
		if stored.Name == name && age(stored) < renewAge {
			return stored, nil
		}
	}
	return runtime.Stored{}, errors.Join(err, errors.New("it went as soon as it was made, or the clock of the state disk is wrong"))
}

// Sweep removes from the disk whatever does not serve. It must not run beside Keep.
func (t *Templates) Sweep(ctx context.Context) error {
	if t.source.Runtime == nil {
		return nil
	}
	t.mu.Lock()
	needed := slices.Collect(maps.Keys(t.restores))
	for _, s := range t.slots {
		if s.template != nil {
			needed = append(needed, s.template.stored.Name)
		}
	}
	t.mu.Unlock()
	all, err := t.source.Runtime.Templates()
	for _, stored := range all {
		if !slices.Contains(needed, stored.Name) {
			err = errors.Join(err, t.source.Runtime.RemoveCheckpoint(ctx, stored.Name))
		}
	}
	return err
}
