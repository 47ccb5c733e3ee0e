//go:build bench

package bench

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// together runs work on n goroutines. A wrong answer ends its goroutine, and then the test.
func together(t *testing.T, n int, work func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { work(i) })
	}
	if all.Wait(); t.Failed() {
		t.FailNow()
	}
}

// jobsPerSecond has 4 callers repeat a job for so long. The jobs are numbered from 0.
func jobsPerSecond(t *testing.T, span time.Duration, job func(n int)) float64 {
	if testing.Short() {
		span = time.Second
	}
	var begun atomic.Int64
	began := time.Now()
	together(t, 4, func(int) {
		for time.Since(began) < span {
			job(int(begun.Add(1) - 1))
		}
	})
	return float64(begun.Load()) / time.Since(began).Seconds()
}

func (s service) lifetime() {
	session := s.sandbox()
	session.exec("true", "")
	session.delete()
}

func TestSustainedCreates(t *testing.T) {
	service := serviceOf(t, harness.Start(t, defaultPool))
	service.awaitPool()
	rate := jobsPerSecond(t, 10*time.Second, func(int) { service.lifetime() })
	figure("Create, exec, delete from 4 callers, faster than the pool refills", fmt.Sprintf("%.1f sessions a second", rate), "")
}

func TestSteadyLoad(t *testing.T) {
	for _, row := range []struct {
		name    string
		scripts []script
		goal    float64
	}{
		{"pandas", pandasScripts[3:], 5}, // those that need only the one file
		{"true", []script{{command: "true"}}, 1.5},
	} {
		t.Run(row.name, func(t *testing.T) {
			service := serviceOf(t, harness.Start(t, defaultPool))
			rate := func(span time.Duration, create func() sandbox) float64 {
				awaitIdleHost(t)
				return jobsPerSecond(t, span, func(n int) {
					s, script := create(), row.scripts[n%len(row.scripts)]
					defer s.delete()
					s.write("sales.csv", sales)
					s.exec(script.command, script.want)
				})
			}
			service.awaitPool()
			theirs := rate(12*time.Second, newBaseline(t, service.daemon).sandbox)
			ours := rate(time.Minute, service.sandbox)
			rates.add(fmt.Sprintf("4 callers for a minute: create, write, `%s`, delete", row.name),
				fmt.Sprintf("%.1f", ours), fmt.Sprintf("%.1f", theirs), fmt.Sprintf("%.1f", ours/theirs), atLeast(row.goal, ours/theirs))
		})
	}
}

// burst times 20 creates at once, until the last has answered its first command. It then
// times a command in each of them again, which is what the burst would take if creates were free.
func burst(t *testing.T, create func() sandbox) (whole, commands times) {
	made := make([]sandbox, 20)
	command := func(i int) { made[i].exec(fmt.Sprint("echo ", i), fmt.Sprintln(i)) }
	whole = measure(1, func() { awaitIdleHost(t) }, func() {
		together(t, len(made), func(i int) {
			made[i] = create()
			command(i)
		})
	})
	commands = measure(1, func() { awaitIdleHost(t) }, func() { together(t, len(made), command) })
	together(t, len(made), func(i int) { made[i].delete() })
	return whole, commands
}

func TestBursts(t *testing.T) {
	var first, second, floor, theirs times
	for range samples(3) {
		// A daemon has only one second time.
		t.Run("daemon", func(t *testing.T) {
			service := serviceOf(t, harness.Start(t, defaultPool))
			service.awaitPool()
			if theirs == nil {
				theirs, _ = burst(t, newBaseline(t, service.daemon).sandbox)
			}
			whole, _ := burst(t, service.sandbox)
			first = append(first, whole...)
			time.Sleep(refillDelay)
			awaitIdleHost(t)
			status := service.daemon.Status()
			t.Logf("%d sandboxes wait for the second burst, %d of them warm", status.PoolReady, status.PoolWarm)
			whole, commands := burst(t, service.sandbox)
			second, floor = append(second, whole...), append(floor, commands...)
		})
	}
	if !t.Failed() {
		compare("20 creates at once, each with a first command, the first time", first, theirs, 0)
		compare("the same, the second time, once the host is idle again", second, theirs, 10)
		compare("its 20 commands alone, in sessions that exist", floor, theirs, 0)
	}
}
