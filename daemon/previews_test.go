package daemon

import (
	"slices"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func TestAPreviewThatCannotBeSavedIsClosed(t *testing.T) {
	withRig(t, func(r *rig) {
		ctx, id := r.t.Context(), r.session(api.CreateRequest{})
		expect := func(want ...Preview) {
			r.t.Helper()
			if got, err := r.Previews(ctx, id); err != nil || !slices.Equal(got, want) {
				r.t.Errorf("got %v, %v, want %v", got, err, want)
			}
		}
		kept, err := r.CreatePreview(ctx, id, 80, false)
		r.check(err)
		revoked, err := r.CreatePreview(ctx, id, 81, true)
		r.check(err)

		r.fail("SaveRecord")
		_, err = r.CreatePreview(ctx, id, 82, false)
		r.refused(err, api.CodeBackend, errInjected.Error())
		for range 2 { // A retry must not pass for saved.
			r.refused(r.DeletePreview(ctx, id, revoked.ID), api.CodeBackend, errInjected.Error())
		}
		r.refused(r.Visit(ctx, id, revoked, nil), api.CodeRouteNotFound, "no such preview")
		expect(kept)

		r.fail()
		r.pass(time.Minute)
		r.crash()
		r.restart(time.Second)
		expect(kept)
	})
}
