package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/netns"
)

// model is what a caller may believe, from the answers that it has had. Its
// methods make a call, and fail the test if the daemon contradicts an earlier answer.
type model struct {
	*rig
	// ctx is that of the next call.
	ctx       context.Context
	known     []*belief
	snapshots map[string]string // the file in each
	// sources has what the lease of each snapshot's source may have been.
	sources map[string][]leaseBelief
	// unanswered has the creates that a crash cut off.
	unanswered []func()
	serial     int
}

// belief is one session. A list holds several values after a call whose outcome the caller cannot know.
type belief struct {
	id      string
	network bool
	// kept is how long it is on disk after its timeout, or 0 if it ends then.
	kept   time.Duration
	files  []string
	leases []leaseBelief
	// mayEnd has the reasons for which it may have ended, beside its deadline.
	mayEnd []api.Reason
	// ended is the reason that the caller has been told.
	ended api.Reason
}

type leaseBelief struct {
	// The deadline lies between these, since a call takes time.
	earliest, latest time.Time
	timeout          time.Duration
	allowHosts       []string
	memoryMB         int
	cpus             float64
}

// restarted gives the lease after a call that began at that time, and has just given it that timeout.
func (l leaseBelief) restarted(began time.Time, timeout time.Duration) leaseBelief {
	l.earliest, l.latest, l.timeout = began.Add(timeout), time.Now().Add(timeout), timeout
	return l
}

func newModel(r *rig) *model {
	return &model{rig: r, ctx: r.t.Context(), snapshots: map[string]string{}, sources: map[string][]leaseBelief{}}
}

// answered reports whether the caller has seen the outcome of the call that has just returned.
func (m *model) answered() bool { return !m.backend.crashed.Load() }

func (m *model) next() string {
	m.serial++
	return fmt.Sprintf("n%d.example", m.serial)
}

func (m *model) create(req api.CreateRequest) {
	req.IdempotencyKey, req.TimeoutSeconds = m.next(), 600
	if req.Network {
		req.AllowHosts = []string{m.next()}
	}
	file, exists := m.snapshots[req.Snapshot]
	sources := m.sources[req.Snapshot]
	if sources == nil {
		sources = []leaseBelief{{memoryMB: api.DefaultMemoryMB, cpus: api.DefaultCPUs}}
	}
	began := time.Now()
	var try func()
	try = func() {
		created, err := m.Create(m.ctx, req)
		switch {
		case !m.answered():
			m.unanswered = append(m.unanswered, try)
		case err == nil:
			b := &belief{id: created.SessionID, network: req.Network, files: []string{file}}
			if req.OnTimeout == api.OnTimeoutHibernate {
				b.kept = time.Duration(m.Settings().SnapshotSeconds) * time.Second
			}
			for _, l := range sources {
				l.allowHosts = req.AllowHosts
				b.leases = append(b.leases, l.restarted(began, 600*time.Second))
			}
			m.known = append(m.known, b)
			if req.Snapshot != "" && !exists {
				m.t.Errorf("the deleted snapshot %s was forked", req.Snapshot)
			}
		case api.CodeOf(err) == api.CodeSnapshotNotFound && exists:
			m.t.Errorf("snapshot %s is lost", req.Snapshot)
		case api.CodeOf(err) == api.CodeTooManySessions && m.Counts().Sessions < m.Settings().MaxSessions:
			m.t.Errorf("a slot is lost: %v", err)
		case api.CodeOf(err) == api.CodeSessionNotFound, api.CodeOf(err) == api.CodeSessionEnded:
			m.t.Errorf("a create names a session that its caller never had: %v", err)
		default:
			m.hasKind(err)
		}
	}
	try()
}

func (m *model) hasKind(err error) {
	m.t.Helper()
	if err != nil && api.CodeOf(err) == "" && m.ctx.Err() == nil {
		m.t.Errorf("an error of no kind, which would be a 500: %v", err)
	}
}

// judge holds the outcome of a call that began at that time against what was said of its session.
// It reports whether the call was answered, and succeeded.
func (m *model) judge(b *belief, began time.Time, err error) bool {
	m.t.Helper()
	if !m.answered() {
		return false
	}
	m.hasKind(err)
	refusal, _ := errors.AsType[*api.Error](err)
	if api.CodeOf(err) != api.CodeSessionEnded && api.CodeOf(err) != api.CodeSessionNotFound {
		if b.ended != "" && m.ctx.Err() == nil {
			m.t.Errorf("session %s had ended (%s), and now gives %v", b.id, b.ended, err)
		}
		if !slices.ContainsFunc(b.leases, func(l leaseBelief) bool { return !began.After(l.latest.Add(b.kept)) }) && err == nil {
			m.t.Errorf("session %s has outlived its deadline", b.id)
		}
		return err == nil
	}
	reason := refusal.Reason
	if reason == "" {
		reason = session.Deleted
	}
	due := slices.ContainsFunc(b.leases, func(l leaseBelief) bool { return !time.Now().Before(l.earliest.Add(b.kept)) })
	switch {
	case reason == b.ended, reason == session.Deleted && slices.Contains(b.mayEnd, reason):
	case b.ended != "":
		m.t.Errorf("session %s had ended as %s, and now as %s", b.id, b.ended, reason)
	case !slices.Contains(b.mayEnd, reason) && (reason != api.ReasonExpired || !due):
		m.t.Errorf("session %s is lost: %s", b.id, reason)
	}
	b.ended = reason
	return false
}

// judgeUse is judge for a call that wakes a session, and so renews one that has timed out.
func (m *model) judgeUse(b *belief, began time.Time, err error) bool {
	m.t.Helper()
	ok := m.judge(b, began, err)
	if b.kept == 0 {
		return ok
	}
	var leases []leaseBelief
	for _, l := range b.leases {
		if !ok || !began.After(l.latest) {
			leases = append(leases, l)
		}
		if !time.Now().Before(l.earliest) && api.CodeOf(err) != api.CodeTooManySessions {
			leases = append(leases, l.restarted(began, l.timeout))
		}
	}
	b.leases = leases
	return ok
}

func (m *model) write(b *belief) {
	began, content := time.Now(), m.next()
	if m.judgeUse(b, began, m.WriteFile(m.ctx, b.id, "f", strings.NewReader(content), nil)) {
		b.files = nil
	}
	b.files = append(b.files, content)
}

func (m *model) read(b *belief) {
	began := time.Now()
	file, err := m.ReadFile(m.ctx, b.id, "f", 0)
	if m.judgeUse(b, began, err) {
		if !slices.Contains(b.files, file.Content) {
			m.t.Errorf("session %s has the file %q, want one of %q", b.id, file.Content, b.files)
		}
		b.files = []string{file.Content}
	}
}

func (m *model) exec(b *belief) {
	began := time.Now()
	_, err := m.Exec(m.ctx, b.id, api.ExecRequest{Command: "2s"}, nil)
	m.judgeUse(b, began, err)
}

// update also grows the session. With 0 seconds it leaves the timeout.
func (m *model) update(b *belief, seconds int) {
	m.serial++
	began := time.Now()
	req := api.UpdateRequest{TimeoutSeconds: seconds, MemoryMB: api.DefaultMemoryMB + m.serial, CPUs: api.DefaultCPUs + float64(m.serial)/1000}
	if b.network {
		req.AllowHosts = []string{m.next()}
	}
	_, err := m.Update(m.ctx, b.id, req)
	var next []leaseBelief
	for _, l := range b.leases {
		if l.allowHosts, l.memoryMB, l.cpus = req.AllowHosts, req.MemoryMB, req.CPUs; seconds > 0 {
			l = l.restarted(began, time.Duration(seconds)*time.Second)
		}
		next = append(next, l)
	}
	if m.judge(b, began, err) {
		b.leases = next
	} else if !m.answered() || m.ctx.Err() != nil {
		b.leases = append(b.leases, next...)
	}
}

func (m *model) hibernate(b *belief) {
	began := time.Now()
	_, err := m.Hibernate(m.ctx, b.id)
	m.judge(b, began, err)
}

// snapshot gives the id, if there is one. The session's file must not be in doubt.
func (m *model) snapshot(b *belief) string {
	if len(b.files) > 1 {
		m.read(b)
		return ""
	}
	began := time.Now()
	made, err := m.Snapshot(m.ctx, b.id)
	if m.judgeUse(b, began, err) {
		m.snapshots[made.SnapshotID], m.sources[made.SnapshotID] = b.files[0], b.leases
	}
	return made.SnapshotID
}

// deleteSnapshot tries until it has an answer, as a caller would.
func (m *model) deleteSnapshot(id string) {
	if err := m.DeleteSnapshot(m.ctx, id); err != nil || !m.answered() {
		m.unanswered = append(m.unanswered, func() { m.deleteSnapshot(id) })
	}
	delete(m.snapshots, id)
}

func (m *model) delete(b *belief) {
	b.mayEnd = append(b.mayEnd, session.Deleted)
	if m.deleteNow(m.ctx, b.id) {
		b.ended = session.Deleted
	}
}

// deleteNow reports whether the caller was told that the session is gone. Any goroutine may call it.
func (m *model) deleteNow(ctx context.Context, id string) bool {
	if m.Delete(ctx, id) != nil || !m.answered() {
		return false
	}
	m.machine.locked(func() { m.machine.deleted[id] = true })
	if m.backend.Alive(id) || m.backend.HasCheckpoint(id) {
		m.t.Errorf("session %s is deleted, but runs or could be restored", id)
	}
	return true
}

// kill ends a sandbox behind the daemon's back.
func (m *model) kill(b *belief) {
	b.mayEnd = append(b.mayEnd, api.ReasonCrashed)
	m.machine.change(b.id, (*sandbox).die)
}

// recover restarts the daemon if it has crashed, and repeats the calls that must have an answer.
func (m *model) recover(downtime time.Duration) {
	m.hook(nil)
	if m.ctx = m.t.Context(); !m.answered() {
		m.restart(downtime)
		// A crash may have left a snapshot whose id nobody learned.
		list, err := m.Snapshots(m.ctx)
		m.check(err)
		for _, s := range list.Snapshots {
			if _, known := m.snapshots[s.SnapshotID]; !known {
				m.check(m.DeleteSnapshot(m.ctx, s.SnapshotID))
			}
		}
	}
	retries := m.unanswered
	m.unanswered = nil
	for _, retry := range retries {
		retry()
	}
}

// audit compares the daemon and the machine with all that the caller believes, once they have had time to agree.
func (m *model) audit() {
	m.t.Helper()
	m.pass(12 * time.Second)
	var slots, timedOut int
	for _, b := range m.known {
		began := time.Now()
		if got, err := m.Get(m.ctx, b.id); m.judge(b, began, err) {
			if m.auditSession(b, got) {
				timedOut++
			} else {
				slots++
			}
		} else if b.ended == "" {
			m.t.Errorf("session %s gives %v", b.id, err)
		} else if m.backend.Alive(b.id) {
			m.t.Errorf("session %s has ended, and runs on", b.id)
		}
	}
	if got := m.Counts(); got.Sessions != slots || m.admitted.Load() != int64(slots) || got.TimedOutSessions != timedOut {
		m.t.Errorf("there are %d sessions in %d slots and %d timed out, and the caller knows of %d and %d",
			got.Sessions, m.admitted.Load(), got.TimedOutSessions, slots, timedOut)
	}
	if list, err := m.Snapshots(m.ctx); err != nil || len(list.Snapshots) != len(m.snapshots) {
		m.t.Errorf("the snapshots are %v (%v), and the caller knows of %v", list, err, m.snapshots)
	}
}

func (m *model) auditSession(b *belief, got api.Session) (timedOut bool) {
	m.t.Helper()
	var stored []byte
	var list *netns.AllowList
	m.machine.locked(func() { stored, list = m.machine.records[b.id], m.machine.attached[b.id] })
	r, err := session.ParseRecord(stored)
	if err != nil || r.Lease == nil {
		m.t.Fatalf("session %+v has the record %s", got, stored)
	}
	timeout, end, awake := r.Lease.ExpiresAt, r.Lease.ExpiresAt.Add(b.kept), got.State == api.StateRunning
	shown := timeout
	if timedOut = !time.Now().Before(timeout); timedOut {
		shown = end
	}
	if !got.ExpiresAt.Equal(shown) || (timedOut && awake) || !slices.Equal(r.Lease.AllowHosts, got.AllowHosts) ||
		cmp.Or(r.Lease.MemoryMB, r.Shape.MemoryMB) != got.MemoryMB || cmp.Or(r.Lease.CPUs, r.Shape.CPUs) != got.CPUs {
		m.t.Errorf("session %+v has the record %s at %v", got, stored, time.Now())
	}
	at := slices.IndexFunc(b.leases, func(l leaseBelief) bool {
		return !timeout.Before(l.earliest) && !timeout.After(l.latest) && slices.Equal(got.AllowHosts, l.allowHosts) &&
			got.MemoryMB == l.memoryMB && got.CPUs == l.cpus
	})
	if at < 0 {
		m.t.Fatalf("session %+v times out at %v, want one of %v", got, timeout, b.leases)
	}
	lease := b.leases[at]
	lease.earliest, lease.latest = timeout, timeout
	b.leases = []leaseBelief{lease}

	sb := m.machine.look(b.id)
	if sb.running != awake || m.backend.HasCheckpoint(b.id) == awake || (list != nil) != (awake && b.network) || sb.yielding {
		m.t.Errorf("session %s is %s, with the sandbox %+v and the allow-list %v", b.id, got.State, sb, list)
	}
	if awake && (!sb.hostDeadline.Equal(end) || !sb.guestDeadline.Equal(end)) {
		m.t.Errorf("session %s ends at %v, but for the host at %v and for its guest at %v", b.id, end, sb.hostDeadline, sb.guestDeadline)
	}
	if awake && (sb.memoryLimit != int64(got.MemoryMB+128)*mb || sb.cpus != got.CPUs) {
		m.t.Errorf("session %s has %d MB and %v CPUs, but its cgroup %d MB and %v", b.id, got.MemoryMB, got.CPUs, sb.memoryLimit/mb, sb.cpus)
	}
	if want, _ := netns.ParseAllowList(got.AllowHosts); list != nil && !reflect.DeepEqual(*list, want) {
		m.t.Errorf("session %s may reach %v, but its rules allow %v", b.id, got.AllowHosts, *list)
	}
	return timedOut
}

// event is something that happens at one step of a call.
type event string

const (
	fails       event = "fails"
	failsAfter  event = "takes effect, and fails"
	hangs       event = "hangs"
	crashes     event = "the daemon crashes before"
	crashesNext event = "the daemon crashes after"
	hangsUp     event = "the caller hangs up"
	dies        event = "the sandbox dies"
	deleted     event = "a DELETE arrives"
)

var events = []event{fails, failsAfter, hangs, crashes, crashesNext, hangsUp, dies, deleted}

// disturb makes a call during which e happens, at the first step for which now is true.
// It may be one of the background work that follows. b is the call's session, or nil.
func (m *model) disturb(b *belief, e event, now func(step string) bool, call func()) (happened bool) {
	if b != nil && (e == dies || e == deleted) {
		b.mayEnd = append(b.mayEnd, map[event]api.Reason{dies: api.ReasonCrashed, deleted: session.Deleted}[e])
	}
	ctx, hangUp := context.WithCancel(m.t.Context())
	defer hangUp()
	var fired, gone atomic.Bool
	var pending sync.WaitGroup
	m.hook(func(stepCtx context.Context, step string, effect func() error) error {
		if !now(step) || fired.Swap(true) {
			return effect()
		}
		switch {
		case e == fails:
			return errInjected
		case e == failsAfter:
			return errors.Join(effect(), errInjected)
		case e == hangs:
			session.Sleep(stepCtx, 10*time.Second) // The runtime gives up after that long.
			return errInjected
		case e == crashes:
			m.crash()
		case e == crashesNext:
			defer m.crash()
		case e == hangsUp:
			hangUp()
		case e == dies && b != nil:
			m.machine.change(b.id, (*sandbox).die)
		case e == dies:
			for _, s := range m.sessions.all() {
				if !s.State().Live() {
					m.machine.change(s.ID, (*sandbox).die)
				}
			}
		case e == deleted && b != nil:
			pending.Go(func() { gone.Store(m.deleteNow(m.t.Context(), b.id)) })
		}
		time.Sleep(time.Millisecond) // All that can follow from it, does.
		return effect()
	})
	m.ctx = ctx
	known := len(m.known)
	call()
	if b == nil && e == dies && len(m.known) > known {
		m.known[known].mayEnd = []api.Reason{api.ReasonCrashed}
	}
	m.pass(time.Second)
	m.hook(nil)
	if pending.Wait(); gone.Load() {
		b.ended = session.Deleted
	}
	m.recover(time.Second)
	return fired.Load()
}
