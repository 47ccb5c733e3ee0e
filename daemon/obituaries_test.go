package daemon

import (
	"strconv"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func TestObituariesLastAnHour(t *testing.T) {
	var o obituaries
	now := time.Now()
	o.add("a", api.ReasonExpired, now)
	for age, want := range map[time.Duration]api.Code{59 * time.Minute: api.CodeSessionEnded, 61 * time.Minute: api.CodeSessionNotFound} {
		if got := api.CodeOf(o.explain("a", now.Add(age))); got != want {
			t.Errorf("after %v: %s, want %s", age, got, want)
		}
	}
}

func TestObituariesAreBounded(t *testing.T) {
	var o obituaries
	now := time.Now()
	for i := range maxObituaries + 10 {
		o.add(strconv.Itoa(i), api.ReasonCrashed, now)
	}
	if len(o.byID) != maxObituaries || api.CodeOf(o.explain("0", now)) != api.CodeSessionNotFound {
		t.Errorf("%d are kept, want the newest %d", len(o.byID), maxObituaries)
	}
}
