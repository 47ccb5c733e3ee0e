//go:build stress

package stress

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// limitSeconds is ample to fill the memory or the disk on a tenth of a CPU.
const limitSeconds = 60

// bombSeconds gives a fork bomb's command at least 30 s of CPU time. On a slow host it takes about 4
// to fill the process table, and can take longer still to end while the bomb runs.
func bombSeconds(cpus float64) int { return max(limitSeconds, int(30/cpus)) }

// limits are the ways to ask for too much. Each checks how it was refused.
var limits = []struct {
	name string
	hit  func(context.Context, *session) error
}{
	{"memory", takeAllMemory},
	{"fork bomb", forkBomb},
	{"full disk", fillDisk},
}

func takeAllMemory(ctx context.Context, s *session) error {
	return outcome{api.StatusOutOfMemory, 137, ""}.of(s.python(ctx, limitSeconds, "bytearray(2 * 1024**3)"))
}

// forkBomb returns at the first EAGAIN, and leaves the bomb for the next call to cope with.
func forkBomb(ctx context.Context, s *session) error {
	const eagain = "Resource temporarily unavailable"
	const command = `bash -c 'exec 3< <(trap "" PIPE; exec 2>&1; b() { b | b & }; b); exec grep -om1 "` + eagain + `" <&3'`
	return prints(eagain + "\n").of(s.exec(ctx, bombSeconds(s.cpus), command))
}

func fillDisk(ctx context.Context, s *session) error {
	const enospc = "No space left on device"
	if err := prints(enospc + "\n").of(s.exec(ctx, limitSeconds, "dd if=/dev/zero of=fill bs=1M count=1024 2>&1 | grep -o '"+enospc+"'")); err != nil {
		return err
	}
	if err := s.checkFiles(ctx); err != nil {
		return err
	}
	return prints("").of(s.python(ctx, limitSeconds, "import os; os.remove('fill')"))
}

// TestLimits hits each limit again and again in one session, which must keep its files and go on working.
func TestLimits(t *testing.T) {
	rounds, seed := size(t, "STRESS_ROUNDS", 20, 1), uint64(size(t, "STRESS_SEED", 1, 0))
	r := newRun(t)
	const fewestCPUs = 0.1
	r.daemon.CallLimit = commandDeadline(bombSeconds(fewestCPUs), fewestCPUs) // Each call also has its own deadline.
	for _, cpus := range []float64{fewestCPUs, 2} {
		passed, took := make([]int, len(limits)), make([]time.Duration, len(limits))
		var sessions sync.WaitGroup
		for i, limit := range limits {
			sessions.Go(func() {
				began := time.Now()
				err := r.with(t.Context(), api.CreateRequest{CPUs: cpus}, func(s *session) (err error) {
					passed[i], err = s.withstand(t.Context(), rand.New(rand.NewPCG(seed, uint64(i))), limit.hit, rounds)
					return err
				})
				took[i] = time.Since(began)
				if err != nil {
					t.Errorf("%s%s at %v CPUs, after %d rounds: %v", r.logOf(err), limit.name, cpus, passed[i], err)
				}
			})
			if cpus >= 1 {
				sessions.Wait() // side by side, they might not get the CPUs that they asked for
			}
		}
		sessions.Wait()
		for i, limit := range limits {
			report(fmt.Sprintf("%s, %v CPUs", limit.name, cpus), "%d of %d in %v", passed[i], rounds, took[i].Round(time.Second))
		}
	}
}

// withstand gives the number of rounds that the session came through whole.
func (s *session) withstand(ctx context.Context, rng *rand.Rand, hit func(context.Context, *session) error, rounds int) (int, error) {
	if host := s.daemon.Attach(s.api.ID).Limits(); host.MemoryMB == 0 || host.CPUs == 0 {
		return 0, fmt.Errorf("the host's limits are not in force: %+v", host)
	}
	if err := s.work(ctx, rng); err != nil {
		return 0, err
	}
	for round := range rounds {
		if err := hit(ctx, s); err != nil {
			return round, fmt.Errorf("hit the limit: %w", err)
		}
		if err := prints(fmt.Sprintln(round)).of(s.exec(ctx, callSeconds, fmt.Sprintf("echo %d | cat", round))); err != nil {
			return round, fmt.Errorf("the next call: %w", err)
		}
		if err := s.checkFiles(ctx); err != nil {
			return round, err
		}
		if err := s.work(ctx, rng); err != nil {
			return round, fmt.Errorf("work on: %w", err)
		}
	}
	return rounds, nil
}
