package harness

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
)

// Crash kills the sandbox of a session behind the daemon's back. Any goroutine may call it.
func (d *Daemon) Crash(id string) error {
	pids := map[int]bool{}
	for _, dir := range cgroupsOf(d.StateDir, id) {
		for field := range strings.FieldsSeq(readText(dir, "cgroup.procs")) {
			if pid, _ := strconv.Atoi(field); pid > 1 { // 0 is a process of another namespace
				pids[pid] = true
			}
		}
	}
	if len(pids) == 0 {
		return fmt.Errorf("crash sandbox %s: it has no process", id)
	}
	// All stop first, or gVisor could live to report the death of a command, and be right.
	for _, sig := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		for pid := range pids {
			if err := syscall.Kill(pid, sig); err != nil && !errors.Is(err, syscall.ESRCH) {
				return fmt.Errorf("crash sandbox %s: %w", id, err)
			}
		}
	}
	return nil
}

// Vitals is what a daemon process holds.
type Vitals struct {
	Goroutines, Descriptors int
	// HeapKB is the live heap after a collection.
	HeapKB int
}

// Vitals has the daemon log its goroutines and heap, and counts its descriptors from outside.
func (d *Daemon) Vitals() Vitals {
	d.t.Helper()
	records := d.Records("vitals")
	earlier := len(records)
	check(d.t, d.Signal(syscall.SIGUSR1))
	Eventually(d.t, "the daemon to log its vitals", func() bool {
		records = d.Records("vitals")
		return len(records) > earlier
	})
	goroutines, _ := records[earlier]["goroutines"].(float64)
	heap, _ := records[earlier]["heap_bytes"].(float64)
	descriptors := glob("/proc", strconv.Itoa(d.Pid()), "fd", "*")
	if goroutines == 0 || heap == 0 || len(descriptors) == 0 {
		d.t.Fatalf("a figure is missing: vitals %v, %d descriptors", records[earlier], len(descriptors))
	}
	return Vitals{Goroutines: int(goroutines), Descriptors: len(descriptors), HeapKB: int(heap) >> 10}
}
