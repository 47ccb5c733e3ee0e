package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/semaphore"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// LiveShape gives the shape with the memory and the CPUs that the session has now.
func (s *Session) LiveShape() runtime.Shape { return s.shapeUnder(s.Lease()) }

func (s *Session) shapeUnder(l *Lease) runtime.Shape {
	shape := s.Shape
	if l != nil {
		shape.MemoryMB, shape.CPUs = cmp.Or(l.MemoryMB, shape.MemoryMB), cmp.Or(l.CPUs, shape.CPUs)
	}
	return shape
}

// liveSandbox is what a checkpoint stores, and a wake starts. A restore takes only
// the cgroup's limits from it, and the mounts and arguments from the first boot.
func (s *Session) liveSandbox() runtime.Sandbox {
	sb := s.Sandbox
	sb.Shape = s.LiveShape()
	return sb
}

// grow gives l the memory and the CPUs that u asks for, within the ceilings.
// A ceiling that has been lowered takes nothing away.
func (s *Session) grow(l *Lease, u Update) error {
	has, settings := s.shapeUnder(l), s.host.Settings()
	var faults []api.FieldError
	refuse := func(field string, least any) {
		faults = append(faults, api.FieldError{
			Loc: []string{"body", field}, Type: "value_error",
			Msg: fmt.Sprintf("Input should be at least the %v that the session has, since a session can only grow", least),
		})
	}
	if u.MemoryMB != 0 && u.MemoryMB < has.MemoryMB {
		refuse("memory_mb", has.MemoryMB)
	}
	if u.CPUs != 0 && u.CPUs < has.CPUs {
		refuse("cpus", has.CPUs)
	}
	if faults != nil {
		return api.Invalid(faults...)
	}
	l.MemoryMB, l.CPUs = max(has.MemoryMB, min(u.MemoryMB, settings.MaxMemoryMB)), max(has.CPUs, min(u.CPUs, settings.MaxCPUs))
	return nil
}

// cgroupLimits is what the host's cgroup is to have. A lease sets the shape, and
// the watchers raise it for a while, so none may write without the others' part.
type cgroupLimits struct {
	// writing guards the rest, and is held over the write.
	writing *semaphore.Weighted
	// shape changes only within a change, which may read it without the lock.
	shape       runtime.Shape
	extraMemory int64
	leastCPUs   float64
}

func (c *cgroupLimits) lock() (unlock func()) {
	_ = c.writing.Acquire(context.Background(), 1) // It is held only over writes to a cgroup.
	return func() { c.writing.Release(1) }
}

// setLimits applies a lease to the sandbox's cgroup, if it has one.
func (s *Session) setLimits(_ context.Context, l *Lease) error {
	shape, hibernated := s.shapeUnder(l), s.State() == Hibernated
	defer s.limits.lock()()
	if s.limits.shape = shape; hibernated {
		return nil
	}
	return errors.Join(s.writeMemoryLimit(), s.writeCPULimit())
}

var errRaised = errors.New("the memory limit is raised at the moment")

// keepLimits has the limits of a session that has grown outlast a reload of systemd.
// That writes them to the cgroup too, and so must not undo a watcher's raise.
func (s *Session) keepLimits(ctx context.Context) error {
	keeper, ok := s.host.Runtime.(limitKeeper)
	if !ok || s.LiveShape() == s.Shape || s.State() == Hibernated {
		return nil
	}
	defer s.limits.lock()()
	if s.limits.extraMemory > 0 {
		return errRaised
	}
	return s.unlessDead(keeper.KeepLimits(ctx, s.ID, s.limits.shape.Limits()))
}

// limitMemory sets the host's limit that far above the session's own.
func (s *Session) limitMemory(extra int64) error {
	defer s.limits.lock()()
	s.limits.extraMemory = extra
	return s.writeMemoryLimit()
}

// limitCPU sets the host's limit to the session's own, or to least if that is more.
func (s *Session) limitCPU(least float64) {
	defer s.limits.lock()()
	s.limits.leastCPUs = least
	s.warn("set the CPU limit", s.writeCPULimit())
}

func (s *Session) writeMemoryLimit() error {
	return s.unlessDead(s.host.Runtime.LimitMemory(s.ID, s.limits.shape.Limits().MemoryBytes+s.limits.extraMemory))
}

func (s *Session) writeCPULimit() error {
	return s.unlessDead(s.host.Runtime.LimitCPU(s.ID, max(s.limits.shape.CPUs, s.limits.leastCPUs)))
}

// unlessDead passes err on, unless the sandbox is dead and needs no limit.
func (s *Session) unlessDead(err error) error {
	if err != nil && s.host.Runtime.Alive(s.ID) {
		return err
	}
	return nil
}
