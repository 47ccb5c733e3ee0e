package daemon

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

// samplePeriod is the time over which a session's "CPU now" is taken.
const samplePeriod = time.Second

func (d *Daemon) keepSampling(ctx context.Context) {
	for session.Sleep(ctx, samplePeriod) {
		for _, s := range d.sessions.live() {
			s.Sample()
		}
	}
}

// TimeCall gives the context for a call on a session, and a function for its end. That observes
// the daemon's own share of its time: all but the waits for a turn, for a wake and for the sandbox.
func (d *Daemon) TimeCall(ctx context.Context) (_ context.Context, ended func()) {
	began, waited := time.Now(), new(atomic.Int64)
	return session.WithWaited(ctx, waited), func() {
		if waited := time.Duration(waited.Load()); waited > 0 {
			d.metrics.overhead.Observe(max(time.Since(began)-waited, 0).Seconds())
		}
	}
}

func describeGauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("llm_sandbox_"+name, help, labels, nil)
}

func sendGauge[N int | int64 | float64](to chan<- prometheus.Metric, desc *prometheus.Desc, value N, labels ...string) {
	to <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
}

var (
	sessionsByState = describeGauge("sessions_by_state", "Sessions that are running, or hibernated.", "state")
	sessionsMemory  = describeGauge("sessions_memory_bytes", "Memory that the sessions hold.")
	sessionsCPUs    = describeGauge("sessions_cpus", "CPUs that the sessions use now.")
	sessionsRate    = describeGauge("sessions_commands_per_minute", "Commands that the sessions have lately started.")
	busiestCPUs     = describeGauge("busiest_session_cpus", "The most CPUs that one session uses now.")
	busiestRate     = describeGauge("busiest_session_commands_per_minute", "The most commands that one session has lately started.")

	hostReady     = describeGauge("ready", "1 while /readyz passes.")
	diskSize      = describeGauge("disk_size_bytes", "The size of the state disk.")
	diskFree      = describeGauge("disk_free_bytes", "Its free space.")
	diskFloor     = describeGauge("disk_min_free_bytes", "The free space below which creates are refused.")
	snapshotBytes = describeGauge("snapshot_bytes", "Disk that snapshots and hibernated sessions take.")
	snapshotQuota = describeGauge("snapshot_quota_bytes", "The most that they may take.")
)

// collectSessions names no session: an id opens it to whoever has the shared token.
func (d *Daemon) collectSessions(to chan<- prometheus.Metric) {
	var running, hibernated, memory int64
	var all, busiest session.Activity
	for _, s := range d.sessions.live() {
		if s.State() == session.Hibernated {
			hibernated++
			continue
		}
		now := s.Activity()
		running, memory = running+1, memory+d.host.Runtime.MemoryHeld(s.ID, 0)
		all = session.Activity{CPUs: all.CPUs + now.CPUs, CommandsPerMinute: all.CommandsPerMinute + now.CommandsPerMinute}
		busiest = session.Activity{CPUs: max(busiest.CPUs, now.CPUs), CommandsPerMinute: max(busiest.CommandsPerMinute, now.CommandsPerMinute)}
	}
	sendGauge(to, sessionsByState, running, string(api.StateRunning))
	sendGauge(to, sessionsByState, hibernated, string(api.StateHibernated))
	sendGauge(to, sessionsMemory, memory)
	sendGauge(to, sessionsCPUs, all.CPUs)
	sendGauge(to, sessionsRate, all.CommandsPerMinute)
	sendGauge(to, busiestCPUs, busiest.CPUs)
	sendGauge(to, busiestRate, busiest.CommandsPerMinute)
}

func (d *Daemon) collectHost(to chan<- prometheus.Metric) {
	settings := d.Settings()
	sendGauge(to, hostReady, map[bool]int{true: 1}[d.Ready(context.Background()) == nil])
	if size, free, known := d.diskSpace(); known {
		sendGauge(to, diskSize, size)
		sendGauge(to, diskFree, free)
	}
	sendGauge(to, diskFloor, int64(settings.MinFreeMB)*mb)
	sendGauge(to, snapshotQuota, int64(settings.SnapshotQuotaMB)*mb)
	if stored, err := d.host.Runtime.Checkpoints(); err == nil {
		var bytes int64
		for _, c := range stored {
			bytes += c.Bytes
		}
		sendGauge(to, snapshotBytes, bytes)
	}
}
