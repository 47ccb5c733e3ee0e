package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestASessionShowsWhatItWasDenied(t *testing.T) {
	t.Parallel()
	d := harness.NewWorld(t).Start()
	s := d.Create(api.CreateRequest{Network: true, AllowHosts: []string{"public.example", "private.example"}})
	shown := func() (denied []string) {
		var got api.Session
		s.Do("GET ", "").OK(&got)
		for _, entry := range got.Denied {
			denied = append(denied, fmt.Sprintf("%s:%d", entry.Host, entry.Port))
		}
		return denied
	}
	expect(t, s, answered, tcp("public.example", 80))
	equal(t, "denied at first", len(shown()), 0)

	expect(t, s, unresolved, tcp("secret.example", 80), tcp("private.example", 80), tcp("secret.example", 80))
	expect(t, s, refused, tcp("public.example", 7), udp(harness.Private, 7), tcp("public.example", 7))
	equal(t, "denied", fmt.Sprint(slices.Sorted(slices.Values(shown()))), "[10.9.9.9:7 203.0.113.10:7 private.example:0 secret.example:0]")
	contains(t, "inspect", invoke(t, d, 0, "inspect "+s.ID).Stdout, " 10.9.9.9:7\n", " secret.example\n")

	var many []string
	for port := range 150 { // more than the fence can note
		many = append(many, tcp(harness.Other, 1000+port))
	}
	expect(t, s, refused, many...)
	s.Run("import time; time.sleep(0.05)").OK() // The kernel's clock is coarser than the daemon's.
	expect(t, s, unresolved, tcp("last.example", 80))
	denied := shown()
	equal(t, "entries", len(denied), api.MaxDenied)
	equal(t, "the newest", denied[len(denied)-1], "last.example:0")

	s.Delete()
	equal(t, "a name is in the log", strings.Contains(d.Log(), `"secret.example`), false)
}
