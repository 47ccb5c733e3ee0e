package pool

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/snapshot"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

const (
	// maxTemplates bounds the kinds that have a template, or have failed to get one.
	maxTemplates = 8
	// Copies share Python's hash seed and address layout, so no template serves
	// beyond maxAge. One that is still wanted is made anew before that.
	maxAge   = time.Hour
	renewAge = 50 * time.Minute
)

// TemplateRuntime is the part of package runtime that Templates uses.
type TemplateRuntime interface {
	TemplateKey(runtime.Shape, runtime.Image) string
	Templates() ([]runtime.Stored, error)
	ReadCheckpoint(name string) (*runtime.Checkpoint, error)
	RemoveCheckpoint(ctx context.Context, name string) error
	Image(ctx context.Context, name string) (runtime.Image, error)
}

// TemplateSource is what Templates needs from its daemon.
type TemplateSource struct {
	// Runtime is nil if the daemon's cannot keep templates.
	Runtime TemplateRuntime
	Verify  func(*runtime.Checkpoint) error
	// On reports whether there are to be any templates.
	On func() bool
	// Kinds gives the kinds that are in demand, the default first.
	Kinds func() []Kind
	// Outdated is as in [Source].
	Outdated func(runtime.Shape) bool
	// Boot starts a sandbox: as a copy, or plainly if it is given the zero value.
	Boot func(context.Context, runtime.Shape, runtime.Image, snapshot.Checkpoint) (*session.Session, error)
	Log  *slog.Logger
}

// Templates is the checkpoints that sandboxes start from. Each has a warm
// Python, and has run nobody's code.
type Templates struct {
	source  TemplateSource
	changed signal

	mu    sync.Mutex
	slots map[string]*slot // by key
	// restores counts those that have yet to open a template's files, by its name.
	restores map[string]int
	// interrupt ends the making of a template.
	interrupt context.CancelFunc
}

// slot is the place of one kind among the templates.
type slot struct {
	kind     Kind
	template *template // or nil
	// After a failure none is made before retry. pause is the wait after the next one.
	retry time.Time
	pause time.Duration
}

// template is one whose checksums were right when the disk had it as stored.
type template struct {
	snapshot.Checkpoint
	key    string
	stored runtime.Stored
}

func age(stored runtime.Stored) time.Duration { return time.Since(stored.Written).Abs() }

// NewTemplates gives an empty set, which Adopt and Keep fill.
func NewTemplates(source TemplateSource) *Templates {
	return &Templates{source: source, changed: newSignal(), slots: map[string]*slot{}, restores: map[string]int{}, interrupt: func() {}}
}

// Count gives the templates that are ready.
func (t *Templates) Count() (ready int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.slots {
		if s.template != nil {
			ready++
		}
	}
	return ready
}

// Boot starts a sandbox from its template, or plainly if it has none that works.
// It gives the sandbox also after a failure, which has ended it.
func (t *Templates) Boot(ctx context.Context, shape runtime.Shape, image runtime.Image) (*session.Session, error) {
	from := t.acquire(shape, image)
	if from == nil {
		return t.source.Boot(ctx, shape, image, snapshot.Checkpoint{})
	}
	defer t.release(from)
	if err := t.checkUnchanged(from); err != nil {
		t.drop(from, err)
		return t.source.Boot(ctx, shape, image, snapshot.Checkpoint{})
	}
	s, restoreErr := t.source.Boot(ctx, shape, image, from.Checkpoint)
	if restoreErr == nil {
		t.withSlotOf(from, func(s *slot) { s.pause = 0 })
	}
	if restoreErr == nil || ctx.Err() != nil {
		return s, restoreErr
	}
	s, err := t.source.Boot(ctx, shape, image, snapshot.Checkpoint{})
	// If no sandbox starts, that is not the template's doing.
	if err == nil {
		t.drop(from, restoreErr)
	}
	return s, err
}

// acquire gives the template for a sandbox, or nil. Its files stay until release.
func (t *Templates) acquire(shape runtime.Shape, image runtime.Image) *template {
	shape, ok := session.TemplateShape(shape)
	if !ok || t.source.Runtime == nil || !t.source.On() {
		return nil
	}
	key := t.source.Runtime.TemplateKey(shape, image)
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.slots[key]
	if s == nil || s.template == nil || age(s.template.stored) >= maxAge {
		t.changed.send()
		return nil
	}
	t.restores[s.template.stored.Name]++
	return s.template
}

// release needs no wait for memory that is still being loaded: by now gVisor holds the files open.
func (t *Templates) release(from *template) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.restores[from.stored.Name]--; t.restores[from.stored.Name] == 0 {
		delete(t.restores, from.stored.Name)
	}
}

// checkUnchanged stands in for the checksums. A restore would not notice damage
// in time, since it loads memory in the background.
func (t *Templates) checkUnchanged(from *template) error {
	all, err := t.source.Runtime.Templates()
	if err == nil && !slices.Contains(all, from.stored) {
		return runtime.ErrDamaged
	}
	return err
}

// drop gives up a template that does not work.
func (t *Templates) drop(from *template, cause error) {
	t.source.Log.Warn("a template is dropped", "template", from.stored.Name, "error", cause)
	t.withSlotOf(from, func(s *slot) {
		s.template = nil
		s.backOff()
	})
	t.changed.send()
}

// withSlotOf calls f unless the template has been dropped or replaced.
func (t *Templates) withSlotOf(from *template, f func(*slot)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.slots[from.key]; s != nil && s.template == from {
		f(s)
	}
}

// backOff lets the first failure be fixed at once. Only a restore that works ends it.
func (s *slot) backOff() {
	s.retry, s.pause = time.Now().Add(s.pause), min(max(2*s.pause, interval), maxAge)
}
