//go:build bench

package bench

import (
	"fmt"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestScale(t *testing.T) {
	sessions := 1 + samples(239)
	service := serviceOf(t, harness.Start(t, "SANDBOX_MAX_SESSIONS=0", "SANDBOX_POOL_SIZE=0"))
	first := service.create(api.CreateRequest{})
	execs := func() times { return measure(200, nil, func() { first.exec("true", "") }) }
	alone, before := execs(), hostMemoryMB(t)
	for range sessions - 1 {
		service.create(api.CreateRequest{}).exec("true", "")
	}
	settle()
	each := (hostMemoryMB(t) - before) / float64(sessions-1)
	crowded := execs()
	ratio := crowded.median() / alone.median()
	daemon := kilobytes(t, fmt.Sprintf("/proc/%d/status", service.daemon.Pid()), "VmHWM") / 1024
	figure("exec `true` among 240 idle sessions", fmt.Sprintf("%.1f ms, %.2f times that with one", crowded.median(), ratio), "1.5"+missed(ratio > 1.5))
	figure("Host memory of a plainly booted session, without a warm Python", fmt.Sprintf("%.0f MB", each), "30"+missed(each > 30))
	figure("The daemon's peak memory with 240 sessions", fmt.Sprintf("%.0f MB", daemon), "150"+missed(daemon > 150))
}

func TestTemplateMemory(t *testing.T) {
	sessions := samples(20)
	service := serviceOf(t, harness.Start(t, "SANDBOX_POOL_SIZE=0", harness.WithTemplates))
	service.daemon.AwaitTemplate()
	awaitIdleHost(t)
	before := hostMemoryMB(t)
	report := func(what string) {
		awaitIdleHost(t)
		each := (hostMemoryMB(t) - before) / float64(sessions)
		figure(what, fmt.Sprintf("%.0f MB", each), "100"+missed(each > 100))
	}
	made := make([]sandbox, sessions)
	for i := range made {
		made[i] = service.sandbox()
		made[i].exec("true", "")
	}
	service.expectRestored(sessions)
	report("Host memory of an idle session that came from a template")
	for _, s := range made {
		s.exec("python3 -c 'import pandas; print(pandas.Series([3, 4]).sum())'", "7\n")
	}
	report("The same, after a pandas script")
}
