package process

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// With many processes, asking each would take too long.
const maxAsked = 32

// memory estimates the bytes that p holds. Pages that its processes share count
// more than once, which is good enough to rank by.
func (p *Process) memory() int {
	// About what gVisor itself spends on a process or thread.
	const taskBytes = 512 << 10
	held, pids := p.cgroup.tasks()*taskBytes, p.cgroup.pids()
	for _, pid := range pids[:min(len(pids), maxAsked)] {
		now, _ := memoryOf(pid)
		held += int(now)
	}
	return held
}

// memoryOf gives the bytes that a process has mapped, and the most that it ever had. One that is gone has none.
func memoryOf(pid int) (now, peak int64) {
	status := readSmall("/proc/" + strconv.Itoa(pid) + "/status")
	return numberAfter(status, "\nVmRSS:") << 10, numberAfter(status, "\nVmHWM:") << 10
}

func numberAfter(text []byte, name string) (n int64) {
	_, rest, _ := bytes.Cut(text, []byte(name))
	_, _ = fmt.Sscan(string(rest[:min(len(rest), 32)]), &n) // It is 0 if it is missing.
	return n
}

func sandboxMemory() int64 {
	var info syscall.Sysinfo_t
	_ = syscall.Sysinfo(&info) // It fails only for a bad address.
	return int64(info.Totalram - info.Freeram)
}

func (p *Process) notePeak(bytes int64) {
	for old := p.peak.Load(); bytes > old && !p.peak.CompareAndSwap(old, bytes); {
		old = p.peak.Load()
	}
}

// SampleMemory adds up the memory of each call's processes. The daemon asks for that when the sandbox has grown.
// A timer of the guest's own would add a tenth to the CPU time of a call on a busy host.
func (t *Table) SampleMemory() {
	attached, _ := t.list()
	for _, p := range attached {
		p.sampleMemory()
	}
}

// peakOfChild gives the peak in a child's rusage. A child begins with the guest's own, which hides any below that.
func peakOfChild(usage *syscall.Rusage) int64 {
	const hidden = 16 << 20
	var own syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &own) == nil && usage.Maxrss <= own.Maxrss {
		return min(usage.Maxrss<<10, hidden)
	}
	return usage.Maxrss << 10
}

// sampleMemory notes the peak of each process, and what all hold together, if a call wants to know.
// gVisor's cgroups have no peak, and their memory.current takes milliseconds to read.
func (p *Process) sampleMemory() {
	if !p.metered.Load() {
		return
	}
	pids := p.cgroup.pids()
	if len(pids) > maxAsked {
		p.notePeak(sandboxMemory())
		return
	}
	var sum int64
	for _, pid := range pids {
		now, peak := memoryOf(pid)
		// An interpreter's peak may be that of an earlier step.
		if p.Resident.Load() && pid == p.first.pid && p.interpreterPeak.Swap(peak) == peak {
			peak = now
		}
		p.notePeak(peak)
		sum += now
	}
	if len(pids) > 1 {
		p.notePeak(min(sum, sandboxMemory())) // The sum counts shared pages more than once.
	}
}

// otherHolders says what holds much of the session's memory, other than victim.
func (t *Table) otherHolders(victim *Process) string {
	const maxNamed = 3
	much := t.boot.MemoryMB << 20 / 8
	var holders []string
	for _, p := range slices.Concat(t.list()) {
		if p == victim || len(holders) == maxNamed {
			continue
		}
		if held := p.memory(); held >= much {
			holders = append(holders, fmt.Sprintf("%d MB were held by %s", held>>20, p.describe()))
		}
	}
	var shm syscall.Statfs_t
	if syscall.Statfs("/dev/shm", &shm) == nil {
		if held := int(shm.Blocks-shm.Bfree) * int(shm.Bsize); held >= much {
			holders = append(holders, fmt.Sprintf("%d MB were held by files in /dev/shm", held>>20))
		}
	}
	return strings.Join(holders, "; ")
}

// describe names p for a caller who may want to end it.
func (p *Process) describe() string {
	pids := p.cgroup.pids()
	slices.Sort(pids)
	which := "pid " + strings.Trim(fmt.Sprint(pids[:min(len(pids), 8)]), "[]")
	switch {
	case p.Resident.Load():
		return fmt.Sprintf("the %s (%s)", p.label, which)
	case p.detached.Load():
		return fmt.Sprintf("%s, left running by an earlier call: %.80q", which, p.label)
	}
	return fmt.Sprintf("%s, of another call: %.80q", which, p.label)
}
