//go:build bench

package bench

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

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

// hostCPU is the time that all cores together have worked.
func hostCPU(t *testing.T) (busy time.Duration) {
	text, err := os.ReadFile("/proc/stat")
	check(t, err)
	for _, field := range strings.Fields(string(text))[1:4] { // user, nice and system
		ticks, err := strconv.Atoi(field)
		check(t, err)
		busy += time.Duration(ticks) * 10 * time.Millisecond
	}
	return busy
}

// awaitIdleHost waits for the daemon's background work, such as a refill, so that neither side is measured beside it.
func awaitIdleHost(t *testing.T) {
	const window, limit = 500 * time.Millisecond, 30 * time.Second
	for range samples(int(limit / window)) {
		before := hostCPU(t)
		if time.Sleep(window); hostCPU(t)-before < window/4 {
			return
		}
	}
	t.Log("the host is still busy, which spoils the next figure")
}
