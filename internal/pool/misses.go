package pool

import (
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

// A restore takes half as much CPU again as a plain boot, which pays only if the
// session uses its Python. So of a row of creates that miss the pool, only the
// first maxCopies start from a template. The row ends when any session uses
// Python, or when no create has missed for rowGap.
const (
	maxCopies = 4
	rowGap    = 5 * time.Second
)

// misses is the latest row.
type misses struct {
	count int
	last  time.Time
}

// NoteMiss hears of a create that the pool could not serve, and reports whether it
// should start from a template. The pool's own sandboxes are always warm, so they
// show when Python is used again. Without a pool nothing would, so there is no limit.
func (p *Pool) NoteMiss(kind Kind) (useTemplate bool) {
	if _, ok := session.TemplateShape(kind.Shape); !ok {
		return false
	}
	if p.source.Want().Size == 0 {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.misses.last) >= rowGap {
		p.misses.count = 0
	}
	p.misses = misses{p.misses.count + 1, time.Now()}
	return p.misses.count <= maxCopies
}

// NotePython hears that a session has used Python.
func (p *Pool) NotePython() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.misses.count = 0
}
