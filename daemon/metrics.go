package daemon

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// metrics have no label that a caller or a sandbox can choose.
type metrics struct {
	registry *prometheus.Registry

	requests, refusals, ended, commands, denied, obtained *prometheus.CounterVec
	created, memoryKills, sessionsCPU                     prometheus.Counter
	keyRequests, serviceRequests, forwarded               *prometheus.CounterVec
	requestTime, commandTime                              *prometheus.HistogramVec
	queueWait, overhead                                   prometheus.Histogram
}

// roundBuckets are in seconds.
var roundBuckets = []float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60}

func (d *Daemon) newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(prometheus.WrapRegistererWithPrefix("llm_sandbox_", registry))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return factory.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 3, 13)}, labels)
	}
	gauge := func(name, help string, value func(api.HostStatus) int) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value(d.Counts())) })
	}

	gauge("sessions", "Live sessions that have a slot.", func(s api.HostStatus) int { return s.Sessions })
	gauge("timed_out_sessions", "Sessions that are on disk after their timeout, and have no slot.", func(s api.HostStatus) int { return s.TimedOutSessions })
	gauge("max_sessions", "The cap on sessions; 0 is none.", func(s api.HostStatus) int { return s.MaxSessions })
	gauge("calls_in_flight", "Calls that are running.", func(s api.HostStatus) int { return s.CallsInFlight })
	gauge("pool_ready", "Sandboxes that wait for a create.", func(s api.HostStatus) int { return s.PoolReady })
	gauge("pool_warm", "Those of them whose Python is warm.", func(s api.HostStatus) int { return s.PoolWarm })
	gauge("templates", "Templates that sandboxes can start from.", func(s api.HostStatus) int { return s.Templates })
	gauge("draining", "1 while new sessions are refused.", func(s api.HostStatus) int { return map[bool]int{true: 1}[s.Draining] })
	factory.NewGauge(prometheus.GaugeOpts{Name: "build_info", Help: "The version.", ConstLabels: prometheus.Labels{"version": d.host.Version}}).Set(1)
	m := &metrics{
		registry:    registry,
		requests:    counter("requests_total", "Requests answered.", "method", "route", "status"),
		requestTime: histogram("request_duration_seconds", "Time to answer a request.", "method", "route"),
		refusals:    counter("refusals_total", "Requests answered with an error.", "code"),
		created:     counter("sessions_created_total", "Sessions made, one-shots too.").WithLabelValues(),
		obtained:    counter("sandboxes_obtained_total", "Sandboxes for creates, by their source: pool, template, boot or snapshot.", "source"),
		ended:       counter("sessions_ended_total", "Sessions ended.", "reason"),
		commands:    counter("commands_total", "Commands and scripts, by outcome.", "kind", "status"),
		commandTime: histogram("command_duration_seconds", "Time that a command or script ran.", "kind"),
		memoryKills: counter("memory_kills_total", "Times that a session went over its memory.").WithLabelValues(),
		denied:      counter("network_denied_total", "Connections and lookups that the fence refused.", "kind"),
	}
	m.keyRequests = counter("key_requests_total", "Requests answered, by the name of their key.", "key", "status")
	m.serviceRequests = counter("service_requests_total", "Requests of sandboxes to services, by the class of their status.", "service", "status")
	m.forwarded = counter("forwarded_total", "Requests that were passed to a peer, or should have been.", "peer", "status")
	m.sessionsCPU = counter("sessions_cpu_seconds_total", "CPU time of the sessions, from when callers got them.").WithLabelValues()
	m.queueWait = factory.NewHistogram(prometheus.HistogramOpts{Name: "queue_wait_seconds", Help: "Time that a call waited for a slot.", Buckets: roundBuckets})
	m.overhead = factory.NewHistogram(prometheus.HistogramOpts{Name: "call_overhead_seconds", Help: "The daemon's own share of a call's time.", Buckets: roundBuckets})
	registry.MustRegister(unchecked(d.collectKeys), unchecked(d.collectSessions), unchecked(d.collectHost))
	// A rate cannot see the first spike of a series that begins with it.
	for _, kind := range []string{"exec", "run"} {
		for _, status := range []api.Status{api.StatusExited, api.StatusSignaled, api.StatusTimedOut, api.StatusOutOfMemory, api.StatusCPULimit, api.StatusOutputLimit} {
			m.commands.WithLabelValues(kind, string(status))
		}
	}
	m.denied.WithLabelValues("connection")
	m.denied.WithLabelValues("lookup")
	return m
}

// unchecked is a collector that is not called when it is registered, which is before the daemon is whole.
type unchecked func(chan<- prometheus.Metric)

func (unchecked) Describe(chan<- *prometheus.Desc)            {}
func (collect unchecked) Collect(to chan<- prometheus.Metric) { collect(to) }

// Metrics gives the daemon's metrics.
func (d *Daemon) Metrics() prometheus.Gatherer { return d.metrics.registry }

// ObserveRequest counts a request. route is a pattern, or empty if none matched.
func (d *Daemon) ObserveRequest(method, route string, status int, code api.Code, took time.Duration) {
	if route == "" {
		method = "" // It is the caller's own text.
	}
	d.metrics.requests.WithLabelValues(method, route, strconv.Itoa(status)).Inc()
	d.metrics.requestTime.WithLabelValues(method, route).Observe(took.Seconds())
	if code != "" {
		d.metrics.refusals.WithLabelValues(string(code)).Inc()
	}
}

// ObserveKey counts a request that bore the key of that name.
func (d *Daemon) ObserveKey(name string, status int) {
	d.metrics.keyRequests.WithLabelValues(name, strconv.Itoa(status)).Inc()
}

// ObserveForward counts a request that was meant for a peer.
func (d *Daemon) ObserveForward(peer string, status int) {
	d.metrics.forwarded.WithLabelValues(peer, strconv.Itoa(status)).Inc()
}

func (d *Daemon) observeService(name string, status int) {
	d.metrics.serviceRequests.WithLabelValues(name, strconv.Itoa(status/100)+"xx").Inc()
}

var (
	keySessions = describeGauge("key_sessions", "Sessions that count against a key's quota.", "key")
	keyMemory   = describeGauge("key_memory_bytes", "Memory that counts against a key's quota.", "key")
)

func (d *Daemon) collectKeys(to chan<- prometheus.Metric) {
	for _, key := range d.Settings().Keys.Keys() {
		used := d.quotas.Used(key.ID)
		sendGauge(to, keySessions, used.Sessions, key.Name)
		sendGauge(to, keyMemory, int64(used.MemoryMB)*mb, key.Name)
	}
}
