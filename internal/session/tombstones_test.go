package session

import (
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func TestTombstonesLastAnHour(t *testing.T) {
	const id = "0123456789abcdef"
	tombstones := Tombstones(t.TempDir())
	if err := tombstones.set(id, "", api.ReasonExpired); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		age  time.Duration
		want api.Code
	}{{59 * time.Minute, api.CodeSessionEnded}, {61 * time.Minute, api.CodeSessionNotFound}} {
		tombstones.Prune(time.Now().Add(step.age))
		if got := api.CodeOf(tombstones.Explain(t.Context(), id)); got != step.want {
			t.Errorf("after %v: %s, want %s", step.age, got, step.want)
		}
	}
}
