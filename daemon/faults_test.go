package daemon

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// scenario prepares a call, and gives it with the session that it is about.
type scenario func(m *model) (*belief, func())

// onSession has a session with a file and a network, asleep or not.
func onSession(asleep bool, call func(*model, *belief)) scenario {
	return func(m *model) (*belief, func()) {
		m.create(api.CreateRequest{Network: true})
		b := m.known[0]
		if m.write(b); asleep {
			m.hibernate(b)
		}
		return b, func() { call(m, b) }
	}
}

// afterTimeout has a session like onSession's that hibernates at its timeout of 5 s, of which that much has passed.
func afterTimeout(passed time.Duration, call func(*model, *belief)) scenario {
	return func(m *model) (*belief, func()) {
		m.create(api.CreateRequest{Network: true, OnTimeout: api.OnTimeoutHibernate})
		b := m.known[0]
		m.write(b)
		m.update(b, 5)
		m.pass(passed)
		return b, func() { call(m, b) }
	}
}

func onSnapshot(call func(m *model, id string)) scenario {
	return func(m *model) (*belief, func()) {
		b, _ := onSession(false, nil)(m)
		id := m.snapshot(b)
		return nil, func() { call(m, id) }
	}
}

var scenarios = map[string]scenario{
	"create": func(m *model) (*belief, func()) {
		return nil, func() { m.create(api.CreateRequest{Network: true}) }
	},
	"create from the pool": func(m *model) (*belief, func()) {
		m.environ = append(m.environ, "SANDBOX_POOL_SIZE=1")
		m.restart(0)
		return nil, func() { m.create(api.CreateRequest{}) }
	},
	"create from a template": func(m *model) (*belief, func()) {
		m.reload(withTemplates)
		return nil, func() { m.create(api.CreateRequest{Network: true}) }
	},
	"make a template": func(m *model) (*belief, func()) {
		return nil, func() { m.reload(withTemplates) }
	},
	"remove a template": func(m *model) (*belief, func()) {
		m.reload(withTemplates)
		return nil, func() { m.reload(noTemplates) }
	},
	"fork":              onSnapshot(func(m *model, id string) { m.create(api.CreateRequest{Snapshot: id, Network: true}) }),
	"delete a snapshot": onSnapshot((*model).deleteSnapshot),
	"write":             onSession(false, (*model).write),
	"exec":              onSession(false, (*model).exec),
	"update":            onSession(false, func(m *model, b *belief) { m.update(b, 900) }),
	"update asleep":     onSession(true, func(m *model, b *belief) { m.update(b, 900) }),
	"snapshot":          onSession(false, func(m *model, b *belief) { m.snapshot(b) }),
	"snapshot asleep":   onSession(true, func(m *model, b *belief) { m.snapshot(b) }),
	"hibernate":         onSession(false, (*model).hibernate),
	"wake":              onSession(true, (*model).write),
	"delete":            onSession(false, (*model).delete),
	"delete asleep":     onSession(true, (*model).delete),

	"time out":         afterTimeout(0, func(m *model, _ *belief) { m.pass(4 * time.Second) }),
	"wake timed out":   afterTimeout(5*time.Second, (*model).write),
	"update timed out": afterTimeout(5*time.Second, func(m *model, b *belief) { m.update(b, 900) }),
	"grow timed out":   afterTimeout(5*time.Second, func(m *model, b *belief) { m.update(b, 0) }),
	"delete timed out": afterTimeout(5*time.Second, (*model).delete),
}

// stepsOf gives the steps of a call that nothing disturbs, and how often it takes each.
func stepsOf(t *testing.T, prepare scenario) map[string]int {
	var mu sync.Mutex
	steps := map[string]int{}
	withRig(t, func(r *rig) {
		m := newModel(r)
		b, call := prepare(m)
		m.pass(time.Second)
		m.disturb(b, fails, func(step string) bool {
			mu.Lock()
			defer mu.Unlock()
			steps[step]++
			return false
		}, call)
	})
	return steps
}

func TestEveryStepMeetsEveryFault(t *testing.T) {
	for name, prepare := range scenarios {
		for step, times := range stepsOf(t, prepare) {
			for nth := range int32(times) {
				t.Run(fmt.Sprintf("%s/%s %d", name, step, nth+1), func(t *testing.T) {
					inBubble(t, func(t *testing.T) {
						for _, e := range events {
							if runRig(t, func(r *rig) { meet(newModel(r), prepare, step, nth, e) }); t.Failed() {
								t.Fatal("the fault:", e)
							}
						}
					})
				})
			}
		}
	}
}

// meet has e happen when a call takes a step for the nth time, counted from 0.
func meet(m *model, prepare scenario, step string, nth int32, e event) {
	b, call := prepare(m)
	m.pass(time.Second)
	var seen atomic.Int32
	// How often a step repeats can depend on the order of goroutines.
	if !m.disturb(b, e, func(s string) bool { return s == step && seen.Add(1) > nth }, call) && nth == 0 {
		m.t.Error("the step never came")
	}
	m.audit()
	m.crash()
	m.recover(time.Second)
	m.useAll()
}

// useAll shows that each session and each snapshot still works, and has its file.
func (m *model) useAll() {
	for id := range m.snapshots {
		m.create(api.CreateRequest{Snapshot: id})
	}
	m.audit()
	m.reload("SANDBOX_MAX_SESSIONS=0") // Those that have timed out need slots.
	for _, b := range m.known {
		began := time.Now()
		_, err := m.ReadFile(m.ctx, b.id, "f", 0)
		if m.judgeUse(b, began, err); err != nil && b.ended == "" {
			m.t.Errorf("session %s no longer works: %v", b.id, err)
		}
		m.read(b)
	}
}

// containerdSteps are those that fail while containerd is down.
var containerdSteps = []string{"Ready", "Image", "Create", "Start", "Stop", "Destroy", "Pin", "Pins", "Unpin", "SaveRecord", "Traces"}

func TestAnswersStayTrueUnderRandomFaults(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, seed))
			withRig(t, func(r *rig) {
				m := newModel(r)
				// Tombstones last an hour.
				for began, calls := time.Now(), 0; calls < 60 && time.Since(began) < 40*time.Minute; calls++ {
					m.takeRandomTurn(random)
				}
				m.useAll()
			}, "SANDBOX_MAX_SESSIONS=5", fmt.Sprint("SANDBOX_POOL_SIZE=", seed%3), fmt.Sprint("SANDBOX_HIBERNATE_SECONDS=", seed%2*40))
		})
	}
}

func (m *model) takeRandomTurn(random *rand.Rand) {
	b, call := m.randomCall(random)
	switch random.IntN(12) {
	case 0, 1, 2, 3, 4:
		var countdown atomic.Int32
		countdown.Store(random.Int32N(10))
		m.disturb(b, events[random.IntN(len(events))], func(string) bool { return countdown.Add(-1) < 0 }, call)
	case 5:
		m.fail(containerdSteps...)
		call()
		m.pass(3 * time.Second)
		m.recover(0)
	case 6:
		call()
		m.crash()
		m.recover(time.Duration(random.IntN(60)) * time.Second)
	case 7:
		m.restart(time.Duration(random.IntN(60)) * time.Second)
		call()
	case 8:
		m.audit()
	default:
		call()
	}
}

func (m *model) randomCall(random *rand.Rand) (*belief, func()) {
	req, snapshots := api.CreateRequest{Network: random.IntN(2) == 0}, slices.Collect(maps.Keys(m.snapshots))
	if random.IntN(2) == 0 {
		req.OnTimeout = api.OnTimeoutHibernate
	}
	// Ids are random, but what a snapshot holds is not.
	slices.SortFunc(snapshots, func(a, b string) int { return len(m.snapshots[a]) - len(m.snapshots[b]) })
	if len(snapshots) > 0 && random.IntN(2) == 0 {
		req.Snapshot = snapshots[random.IntN(len(snapshots))]
	}
	if len(m.known) == 0 || random.IntN(5) == 0 {
		if req.Snapshot != "" && random.IntN(3) == 0 {
			return nil, func() { m.deleteSnapshot(req.Snapshot) }
		}
		return nil, func() { m.create(req) }
	}
	b, seconds := m.known[max(0, len(m.known)-1-random.IntN(4))], 20+random.IntN(300)
	calls := []func(*belief){
		m.write, m.write, m.read, m.read, m.exec, m.hibernate, m.hibernate,
		func(b *belief) { m.update(b, seconds) }, func(b *belief) { m.update(b, seconds%20) }, func(b *belief) { m.snapshot(b) },
		[]func(*belief){m.delete, m.kill}[random.IntN(2)],
	}
	call := calls[random.IntN(len(calls))]
	return b, func() { call(b) }
}
