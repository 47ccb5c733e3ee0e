package daemon

import (
	"context"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

// slowRestores has each restore of a template take that long, unless it is given up.
func (r *rig) slowRestores(takes time.Duration) {
	r.hook(func(ctx context.Context, step string, effect func() error) error {
		if step == "Restore" && !session.Sleep(ctx, takes) {
			return ctx.Err()
		}
		return effect()
	})
}

func TestASlowRestoreKeepsItsTemplateAndOneThatHangsLosesIt(t *testing.T) {
	withRig(t, func(r *rig) {
		before := r.expectTemplates(1)
		r.slowRestores(50 * time.Second)
		if r.expectCopy(api.CreateRequest{}, true); r.expectTemplates(1) != before {
			r.t.Error("a slow restore has cost a good template")
		}

		r.slowRestores(time.Hour)
		began := time.Now()
		if r.expectCopy(api.CreateRequest{}, false); time.Since(began) > time.Minute+time.Second {
			r.t.Errorf("a restore that hangs has held a create for %v", time.Since(began))
		}
		if r.pass(10 * time.Second); r.expectTemplates(1) == before {
			r.t.Error("a template that hangs still serves")
		}
	}, withTemplates)
}
