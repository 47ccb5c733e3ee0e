//go:build bench

package bench

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestSustainedCreates(t *testing.T) {
	const callers, span = 4, 10 * time.Second
	service := serviceOf(t, harness.Start(t, "SANDBOX_POOL_SIZE=2"))
	var done atomic.Int64
	var all sync.WaitGroup
	began := time.Now()
	for range callers {
		all.Go(func() {
			for time.Since(began) < span {
				s, err := service.client.Create(t.Context(), api.CreateRequest{})
				if err == nil {
					_, err = s.Exec(t.Context(), api.ExecRequest{Command: "true"})
				}
				if err == nil {
					err = s.Delete(t.Context())
				}
				if err != nil {
					t.Error(err)
					return
				}
				done.Add(1)
			}
		})
	}
	all.Wait()
	figure("Create, exec, delete from 4 callers, pool empty", fmt.Sprintf("%.1f sessions a second", float64(done.Load())/time.Since(began).Seconds()), "")
}

// kilobytes reads a line of a file in /proc.
func kilobytes(t *testing.T, file, name string) float64 {
	text, err := os.ReadFile(file)
	check(t, err)
	_, rest, _ := strings.Cut(string(text), name+":")
	n, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	check(t, err)
	return n
}

// hostMemoryMB is all that the host could not reclaim, the kernel's part too.
func hostMemoryMB(t *testing.T) (total float64) {
	for _, name := range []string{"AnonPages", "Shmem", "SUnreclaim", "KernelStack", "PageTables"} {
		total += kilobytes(t, "/proc/meminfo", name) / 1024
	}
	return total
}

func TestScale(t *testing.T) {
	const sessions = 240
	service := serviceOf(t, harness.Start(t, "SANDBOX_MAX_SESSIONS=0", "SANDBOX_POOL_SIZE=0"))
	first := service.create(api.CreateRequest{})
	execs := func() times { return measure(200, nil, func() { first.exec("true", "") }) }
	alone, before := execs(), hostMemoryMB(t)
	for range sessions - 1 {
		service.create(api.CreateRequest{}).exec("true", "")
	}
	settle()
	each := (hostMemoryMB(t) - before) / (sessions - 1)
	crowded := execs()
	ratio := crowded.median() / alone.median()
	daemon := kilobytes(t, fmt.Sprintf("/proc/%d/status", service.daemon.Pid()), "VmHWM") / 1024
	figure("exec `true` among 240 idle sessions", fmt.Sprintf("%.1f ms, %.2f times that with one", crowded.median(), ratio), "1.5"+missed(ratio > 1.5))
	figure("Host memory of a session without a warm Python", fmt.Sprintf("%.0f MB", each), "30"+missed(each > 30))
	figure("The daemon's peak memory with 240 sessions", fmt.Sprintf("%.0f MB", daemon), "150"+missed(daemon > 150))
}
