package daemon

import (
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func TestObituariesLastAnHour(t *testing.T) {
	o := obituaries(t.TempDir())
	if err := o.add("a", api.ReasonExpired); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		age  time.Duration
		want api.Code
	}{{59 * time.Minute, api.CodeSessionEnded}, {61 * time.Minute, api.CodeSessionNotFound}} {
		o.prune(time.Now().Add(step.age))
		if got := api.CodeOf(o.explain("a")); got != step.want {
			t.Errorf("after %v: %s, want %s", step.age, got, step.want)
		}
	}
}
