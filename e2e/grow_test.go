package e2e

import (
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestASessionGrowsForGood(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_MAX_MEMORY_MB=400", "SANDBOX_MAX_CPUS=2")
	has := func(s *harness.Session, memoryMB int, cpus float64) {
		t.Helper()
		s.Run("ballast = b'x' * (280 << 20)").OK() // The first cgroup had 256 MB.
		got, limits := described(s), s.Limits()
		if got.MemoryMB != memoryMB || got.CPUs != cpus || limits.MemoryMB != int64(memoryMB+128) || limits.CPUs != cpus || limits.MaySwap {
			t.Errorf("%d MB and %v CPUs in the cgroup %+v, want %d MB and %v", got.MemoryMB, got.CPUs, limits, memoryMB, cpus)
		}
	}
	const (
		hog   = "import time\nheld = []\nwhile True: held.append(b'x' * (8 << 20)); time.sleep(0.005)"
		fixed = "df -m /dev/shm | awk 'END { print $2 }'; echo $OMP_NUM_THREADS"
	)
	s := d.Create(api.CreateRequest{MemoryMB: 128, CPUs: 0.5, DiskMB: 16})
	furnish(s)
	s.Run(hog).Complains("the limit is 128 MB")
	s.Do("PATCH ", `{"memory_mb":320,"cpus":0.25}`).Refused(422, api.CodeInvalidRequest, "cpus", "can only grow")
	equal(t, "memory_mb after a refusal", described(s).MemoryMB, 128)

	s.Do("PATCH ", `{"memory_mb":320,"cpus":1}`).OK()
	has(s, 320, 1)
	s.Run(hog).Complains("the limit is 320 MB")
	d.Kill()
	d.Start()
	has(s, 320, 1)

	s.Do("POST /hibernate", "").OK()
	equal(t, "the state", given(s.API.Update(t.Context(), api.UpdateRequest{MemoryMB: 5000, CPUs: 1.5}))(t).State, api.StateHibernated)
	has(s, 400, 1.5)
	isFurnished(s)
	fork := forkOf(d, snapshotOf(t, d, s))
	has(fork, 400, 1.5)
	fork.Exec(fixed).Prints("32\n1\n")
}
