package e2e

import (
	"syscall"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// With containerd down the records stay, however quick the removal is.
func TestADeleteOutlastsACrash(t *testing.T) {
	d := start(t)
	running, asleep := d.Create(lean), d.Create(lean)
	asleep.Do("POST /hibernate", "").OK()
	d.Containerd.Stop(t, syscall.SIGKILL)
	running.Delete()
	asleep.Delete()
	equal(t, "the deleted session's checkpoint exists", exists(storedAt(d, asleep.ID)), false)
	d.Kill()
	d.Containerd.Start(t)
	d.Start()
	for _, s := range []*harness.Session{running, asleep} {
		s.Do("GET ", "").Refused(404, api.CodeSessionNotFound)
	}
}

func TestAFailedPatchChangesNothing(t *testing.T) {
	w := harness.NewWorld(t)
	d := w.Start()
	s := d.Create(api.CreateRequest{MemoryMB: 128, Network: true, AllowHosts: []string{"public.example"}})
	awaitService(t, s)
	before := described(s)
	d.Containerd.Stop(t, syscall.SIGKILL)
	s.Do("PATCH ", `{"timeout_seconds":3000,"allow_hosts":["public.example","`+harness.Other+`"]}`).Refused(502, api.CodeBackend)
	fenced(t, w, s, harness.Other)
	equal(t, "the deadline", described(s).ExpiresAt, before.ExpiresAt)
	d.Containerd.Start(t)
	d.Restart()
	equal(t, "the deadline after a restart", described(s).ExpiresAt, before.ExpiresAt)
	equal(t, "the hosts that it may reach", len(described(s).AllowHosts), 1)
}
