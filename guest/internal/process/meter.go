package process

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// Meter measures what one call uses: see link.Usage.
type Meter struct {
	// allBefore is sandboxTime at the call's start.
	allBefore time.Duration

	mu sync.Mutex
	// process is nil before Follow and after Stop. ownBefore is its time at Follow.
	process   *Process
	ownBefore time.Duration
	usage     link.Usage
}

// NewMeter begins a call.
func NewMeter() *Meter { return &Meter{allBefore: sandboxTime()} }

// procStat is opened once and never closed.
var procStat = sync.OnceValues(func() (*os.File, error) { return os.Open("/proc/stat") })

// sandboxTime gives the time on gVisor's clocks of all that has ever run. The root
// cgroup would not do: it forgets the time of a cgroup that is removed.
func sandboxTime() time.Duration {
	const tick = 10 * time.Millisecond
	var line [128]byte
	var user, nice, system time.Duration
	stat, _ := procStat() // NewTable has checked.
	n, _ := stat.ReadAt(line[:], 0)
	_, _ = fmt.Sscanf(string(line[:n]), "cpu %d %d %d", &user, &nice, &system)
	return (user + nice + system) * tick
}

// Follow takes p for the call's process: one that has yet to start, or an interpreter.
func (m *Meter) Follow(p *Process) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process = p; p.Resident.Load() {
		m.ownBefore = p.cgroup.cpuTime()
	}
	p.peak.Store(0)
	p.metered.Store(true)
}

// Usage gives what the call has used so far, or until Stop.
func (m *Meter) Usage() link.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.read()
	return m.usage
}

func (m *Meter) read() {
	if m.process == nil {
		return
	}
	// In this order, a tick between the two reads cannot count as another's.
	all := sandboxTime() - m.allBefore
	own := max(m.process.cgroup.cpuTime()-m.ownBefore, 0)
	m.usage = link.Usage{Own: own, Others: max(all-own, 0), PeakBytes: m.process.peak.Load()}
}

// Stop ends the call. It must come before the process is detached, which may remove its cgroup.
// stillRuns says that some of it has not exited, and so has yet to tell its peak.
func (m *Meter) Stop(stillRuns bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if stillRuns {
		m.process.sampleMemory()
	}
	m.read()
	m.process.metered.Store(false)
	m.process = nil
}
