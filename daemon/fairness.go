package daemon

import (
	"context"
	goruntime "runtime"
	"time"

	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

const (
	// sharePeriod is how often the sessions' CPU weights follow what their owners use.
	sharePeriod = 250 * time.Millisecond
	// busyCPU is more than an idle session uses in a period.
	busyCPU = time.Millisecond
)

// cpuWeigher is a Runtime that can give a sandbox more or less of the CPUs than another.
type cpuWeigher interface {
	WeighCPU(id string, weight int) error
}

var _ cpuWeigher = (*runtime.Runtime)(nil)

// cpuState is a sandbox at the end of a period.
type cpuState struct {
	owner  string
	used   time.Duration
	busy   bool
	weight int
}

// shareCPUs divides the CPUs between owners. On a host without keys, all sessions keep the same weight.
func (d *Daemon) shareCPUs(ctx context.Context) {
	weigher, ok := d.host.Runtime.(cpuWeigher)
	if !ok {
		return
	}
	select {
	case <-d.Settings().Keys.InUse():
	case <-ctx.Done():
	}
	var shares tenant.CPUShares
	var states map[string]cpuState
	for began := time.Now(); session.Sleep(ctx, sharePeriod); began = time.Now() {
		var use map[string][]float64
		states, use = d.measureCPU(states, time.Since(began))
		weights := shares.Next(use)
		for id, state := range states {
			// A wake, or a reload of systemd, resets a weight, which matters once the session works.
			weight := weights[state.owner]
			outdated := state.busy || max(weight-state.weight, state.weight-weight) > weight/8
			if outdated && weigher.WeighCPU(id, weight) == nil { // The cgroup may be gone, or not yet made.
				state.weight = weight
				states[id] = state
			}
		}
	}
}

// measureCPU gives the state of each sandbox that works for an owner, and the
// part of the CPUs that each busy one has used since the states before.
func (d *Daemon) measureCPU(before map[string]cpuState, period time.Duration) (map[string]cpuState, map[string][]float64) {
	states, use := map[string]cpuState{}, map[string][]float64{}
	for _, s := range d.sessions.all() {
		owner, ok := s.WorksFor()
		if !ok {
			continue
		}
		state := cpuState{owner: owner, used: d.host.Runtime.CPUUsed(s.ID), weight: before[s.ID].weight}
		spent, parts := state.used-before[s.ID].used, use[owner]
		if state.busy = spent > busyCPU; state.busy {
			parts = append(parts, spent.Seconds()/period.Seconds()/float64(goruntime.NumCPU()))
		}
		states[s.ID], use[owner] = state, parts
	}
	return states, use
}
