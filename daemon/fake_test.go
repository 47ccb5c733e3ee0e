package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

var (
	errInjected = errors.New("the injected fault")
	errCrashed  = errors.New("this daemon has crashed")
)

// machine stands for containerd, gVisor, the disk and the network. It outlives daemons.
type machine struct {
	t *testing.T

	mu sync.Mutex
	// hook runs at each step that can fail, and decides whether and when the step's effect happens.
	hook        func(ctx context.Context, step string, effect func() error) error
	records     map[string][]byte
	sandboxes   map[string]*sandbox
	attached    map[string]*netns.AllowList
	checkpoints map[string]*checkpoint
	partial     map[string]bool
	pins        map[string]bool
	// deleted has the sessions whose DELETE has been answered.
	deleted map[string]bool
	// diskFull leaves no room for checkpoints. imageVersion is part of each image's digest.
	diskFull     bool
	imageVersion int
}

// sandbox exists from Create to Stop.
type sandbox struct {
	running, outOfMemory bool
	// file is the one file that a fake guest keeps.
	file                         string
	hostDeadline, guestDeadline  time.Time
	conn                         net.Conn
	held, memoryLimit, keptLimit int64
	// peak is the memory that its commands report.
	peak int64
	// disk is what its files take. With 0 that is not known.
	disk           int64
	cpus           float64
	busy, yielding bool
	// polls counts the looks at its memory.
	polls int
}

type checkpoint struct {
	runtime.Checkpoint
	file    string
	written time.Time
	disk    int64
	owner   string
}

func newMachine(t *testing.T) *machine {
	return &machine{
		t: t, records: map[string][]byte{}, sandboxes: map[string]*sandbox{}, attached: map[string]*netns.AllowList{},
		checkpoints: map[string]*checkpoint{}, partial: map[string]bool{}, pins: map[string]bool{}, deleted: map[string]bool{},
	}
}

func (m *machine) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

// look gives a copy of a sandbox, which is zero if there is none.
func (m *machine) look(id string) (sb sandbox) {
	m.change(id, func(found *sandbox) { sb = *found })
	return sb
}

func (m *machine) change(id string, f func(*sandbox)) {
	m.locked(func() {
		if sb := m.sandboxes[id]; sb != nil {
			f(sb)
		}
	})
}

func (sb *sandbox) hangUp() {
	if sb.conn != nil {
		_ = sb.conn.Close()
		sb.conn = nil
	}
}

func (sb *sandbox) die() {
	sb.running = false
	sb.hangUp()
}

// leftovers names all that the machine holds.
func (m *machine) leftovers() (all []string) {
	m.locked(func() {
		for kind, names := range map[string][]string{
			"record": slices.Collect(maps.Keys(m.records)), "sandbox": slices.Collect(maps.Keys(m.sandboxes)),
			"address": slices.Collect(maps.Keys(m.attached)), "checkpoint": slices.Collect(maps.Keys(m.checkpoints)),
			"partial checkpoint": slices.Collect(maps.Keys(m.partial)), "pin": slices.Collect(maps.Keys(m.pins)),
		} {
			for _, name := range names {
				all = append(all, kind+" "+name)
			}
		}
	})
	return all
}

// backend is one daemon's Runtime and Network. Once that has crashed, nothing that it asks has any effect.
type backend struct {
	Runtime // The methods that the core never calls.
	*machine
	crashed atomic.Bool
}

// step runs effect under the machine's lock, as the hook allows.
func (b *backend) step(ctx context.Context, name string, effect func() error) error {
	apply := func() (err error) {
		b.locked(func() {
			if err = errCrashed; !b.crashed.Load() {
				err = effect()
			}
		})
		return err
	}
	var hook func(context.Context, string, func() error) error
	if b.locked(func() { hook = b.hook }); hook == nil || b.crashed.Load() {
		return apply()
	}
	return hook(ctx, name, apply)
}

// local is a step that cannot hang. It needs the sandbox to exist.
func (b *backend) local(name, id string, effect func(*sandbox)) error {
	return b.step(context.Background(), name, func() error {
		if b.sandboxes[id] == nil {
			return fs.ErrNotExist
		}
		effect(b.sandboxes[id])
		return nil
	})
}

func (b *backend) Ready(ctx context.Context) error {
	return b.step(ctx, "Ready", func() error { return nil })
}

func (b *backend) Image(ctx context.Context, name string) (image runtime.Image, err error) {
	err = b.step(ctx, "Image", func() error {
		image = runtime.Image{Name: name, Digest: fmt.Sprint("sha256:", name, b.imageVersion)}
		return nil
	})
	return image, err
}

func (b *backend) Images(context.Context) ([]api.Image, error) {
	return []api.Image{{Name: "docker.io/library/other:latest"}, {Name: "docker.io/library/stranger:latest"}}, nil
}

func (b *backend) Create(ctx context.Context, sb runtime.Sandbox, from *runtime.Checkpoint, record []byte) error {
	return b.step(ctx, "Create", func() error {
		if b.sandboxes[sb.ID] != nil {
			b.t.Errorf("%s is made while it exists", sb.ID)
		}
		if b.records[sb.ID] == nil {
			b.records[sb.ID] = record
		}
		b.sandboxes[sb.ID] = &sandbox{held: 20 * mb, memoryLimit: sb.Shape.Limits().MemoryBytes, cpus: sb.Shape.CPUs}
		if from != nil {
			if b.checkpoints[from.Release] == nil {
				return fs.ErrNotExist
			}
			b.sandboxes[sb.ID].file = b.checkpoints[from.Release].file
		}
		return nil
	})
}

func (b *backend) Start(ctx context.Context, sb runtime.Sandbox, from *runtime.Checkpoint, connect func(int) (string, error)) error {
	if from != nil && isTemplate(from.Release) {
		err := b.step(ctx, "Restore", func() error {
			if b.checkpoints[from.Release] == nil {
				b.t.Errorf("%s is removed before its restore has opened it", from.Release)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if sb.Shape.Network {
		if _, err := connect(1); err != nil {
			return err
		}
	}
	return b.step(ctx, "Start", func() error {
		if b.sandboxes[sb.ID] == nil || b.deleted[sb.ID] {
			b.t.Errorf("%s starts after it was deleted", sb.ID)
			return fs.ErrNotExist
		}
		b.sandboxes[sb.ID].running = true
		return nil
	})
}

func (b *backend) Kill(id string) error {
	return b.step(context.Background(), "Kill", func() error {
		if sb := b.sandboxes[id]; sb != nil {
			sb.die()
		}
		return nil
	})
}

func (b *backend) Stop(ctx context.Context, id string) error {
	return b.step(ctx, "Stop", func() error {
		if sb := b.sandboxes[id]; sb != nil {
			sb.die()
		}
		delete(b.sandboxes, id)
		return nil
	})
}

func (b *backend) Destroy(ctx context.Context, id string) error {
	if err := errors.Join(b.Stop(ctx, id), b.RemoveCheckpoint(ctx, id)); err != nil {
		return err
	}
	return b.step(ctx, "Destroy", func() error {
		if _, attached := b.attached[id]; attached {
			b.t.Errorf("the record of %s goes before its address", id)
		}
		delete(b.records, id)
		return nil
	})
}

func (b *backend) Checkpoint(ctx context.Context, sb runtime.Sandbox, name string, note []byte) error {
	err := b.step(ctx, "Pin", func() error {
		b.partial[name], b.pins[name] = true, true
		return nil
	})
	if err == nil {
		err = b.step(ctx, "Checkpoint", func() error {
			source := b.sandboxes[sb.ID]
			if source == nil || !source.running || source.conn != nil {
				return errors.New("it is dead, or has a connection to the host")
			}
			delete(b.partial, name)
			b.checkpoints[name] = &checkpoint{runtime.Checkpoint{Shape: sb.Shape, Image: sb.Image, Release: name, Note: note, HeldMB: int(source.held / mb)}, source.file, time.Now(), source.disk, sb.Owner}
			return nil
		})
	}
	// The real one also tries to remove a whole checkpoint, which can fail.
	if err != nil && !b.HasCheckpoint(name) {
		return errors.Join(err, b.RemoveCheckpoint(context.WithoutCancel(ctx), name))
	}
	return err
}

func (m *machine) stored(templates bool) (all []runtime.Stored) {
	m.locked(func() {
		for name, c := range m.checkpoints {
			all = append(all, runtime.Stored{Name: name, Bytes: 10*mb + c.disk, Written: c.written, Owner: c.owner})
		}
		for name := range m.partial {
			all = append(all, runtime.Stored{Name: name, Partial: true})
		}
	})
	return slices.DeleteFunc(all, func(s runtime.Stored) bool { return isTemplate(s.Name) != templates })
}

func (b *backend) Checkpoints() ([]runtime.Stored, error) { return b.stored(false), nil }

func (b *backend) Templates() ([]runtime.Stored, error) {
	if err := b.step(context.Background(), "Templates", func() error { return nil }); err != nil {
		return nil, err
	}
	return b.stored(true), nil
}

func (b *backend) TemplateKey(shape runtime.Shape, image runtime.Image) string {
	return fmt.Sprint("template-", shape, image.Digest)
}

func isTemplate(name string) bool { return strings.HasPrefix(name, "template-") }

func (b *backend) HasCheckpoint(name string) (has bool) {
	b.locked(func() { has = b.checkpoints[name] != nil })
	return has
}

func (b *backend) ReadCheckpoint(name string) (c *runtime.Checkpoint, err error) {
	err = b.step(context.Background(), "ReadCheckpoint", func() error {
		if b.checkpoints[name] == nil {
			return fs.ErrNotExist
		}
		c = new(b.checkpoints[name].Checkpoint)
		return nil
	})
	return c, err
}

func (b *backend) verify(*runtime.Checkpoint) error {
	return b.step(context.Background(), "Verify", func() error { return nil })
}

func (b *backend) DropCheckpoint(name string) error {
	if !api.ValidSessionID(name) && !api.ValidSnapshotID(name) && !isTemplate(name) {
		b.t.Errorf("the core asks to remove the checkpoint %q", name)
	}
	if !b.HasCheckpoint(name) {
		return nil
	}
	return b.step(context.Background(), "DropCheckpoint", func() error {
		delete(b.checkpoints, name)
		b.partial[name] = true
		return nil
	})
}

func (b *backend) RemoveCheckpoint(ctx context.Context, name string) error {
	err, partial := b.DropCheckpoint(name), false
	if b.locked(func() { partial = b.partial[name] }); err != nil || !partial {
		return err
	}
	return errors.Join(b.step(context.Background(), "RemoveFiles", func() error { delete(b.partial, name); return nil }), b.Unpin(ctx, name))
}

func (b *backend) Pins(ctx context.Context) (names []string, err error) {
	err = b.step(ctx, "Pins", func() error { names = slices.Collect(maps.Keys(b.pins)); return nil })
	return names, err
}

func (b *backend) Unpin(ctx context.Context, name string) error {
	return b.step(ctx, "Unpin", func() error {
		if b.checkpoints[name] != nil {
			b.t.Errorf("checkpoint %s loses its image", name)
		}
		delete(b.pins, name)
		return nil
	})
}

func (b *backend) FreeBytes() (free int64) {
	b.locked(func() { free = map[bool]int64{false: 1 << 40, true: 100 * mb}[b.diskFull] })
	return free
}

func (b *backend) SaveRecord(ctx context.Context, id string, record []byte) error {
	return b.step(ctx, "SaveRecord", func() error {
		if b.records[id] == nil {
			return fs.ErrNotExist
		}
		b.records[id] = record
		return nil
	})
}

func (b *backend) Records(context.Context) (records map[string][]byte, err error) {
	b.locked(func() { records = maps.Clone(b.records) })
	return records, nil
}

func (b *backend) Traces(ctx context.Context) (map[string]bool, error) {
	recorded := map[string]bool{}
	return recorded, b.step(ctx, "Traces", func() error {
		for _, id := range slices.Concat(slices.Collect(maps.Keys(b.sandboxes)), slices.Collect(maps.Keys(b.checkpoints)), slices.Collect(maps.Keys(b.records))) {
			if api.ValidSessionID(id) {
				recorded[id] = b.records[id] != nil
			}
		}
		return nil
	})
}

func (b *backend) PruneReleases(context.Context) error { return nil }

func (b *backend) SetDeadline(id string, at time.Time) error {
	return b.local("SetDeadline", id, func(sb *sandbox) { sb.hostDeadline = at })
}

func (b *backend) Yield(id string, yield bool) error {
	return b.local("Yield", id, func(sb *sandbox) { sb.yielding = yield })
}

func (b *backend) LimitCPU(id string, cpus float64) error {
	return b.local("LimitCPU", id, func(sb *sandbox) { sb.cpus = cpus })
}

func (b *backend) LimitMemory(id string, bytes int64) error {
	return b.local("LimitMemory", id, func(sb *sandbox) { sb.memoryLimit = bytes })
}

// KeepLimits writes the cgroup too, as systemd does.
func (b *backend) KeepLimits(_ context.Context, id string, limits runtime.Limits) error {
	return b.local("KeepLimits", id, func(sb *sandbox) { sb.memoryLimit, sb.keptLimit = limits.MemoryBytes, limits.MemoryBytes })
}

func (b *backend) MemoryHeld(id string, _ int64) (held int64) {
	b.change(id, func(sb *sandbox) { held, sb.polls = sb.held, sb.polls+1 })
	return held
}

func (b *backend) DiskHeld(id string) (int64, bool) {
	disk := b.look(id).disk
	return disk, disk > 0
}

func (b *backend) CPUUsed(string) time.Duration { return 0 }
func (b *backend) Alive(id string) bool         { return b.look(id).running }
func (b *backend) OutOfMemory(id string) bool   { return b.look(id).outOfMemory }

// network is the backend as a Network, whose Start is not the Runtime's.
type network struct{ *backend }

func (n network) Start(_ context.Context, lists map[string]netns.AllowList, _ func(string, netns.Denials)) {
	n.locked(func() {
		for id, list := range lists {
			if _, attached := n.attached[id]; attached {
				n.attached[id] = &list
			}
		}
	})
}

func (n network) Close() {}

func (n network) Attach(ctx context.Context, id string, _ int) (string, error) {
	return "", n.step(ctx, "Attach", func() error { n.attached[id] = nil; return nil })
}

func (n network) Allow(ctx context.Context, id string, list netns.AllowList) error {
	return n.step(ctx, "Allow", func() error {
		if _, attached := n.attached[id]; !attached {
			return fs.ErrNotExist
		}
		n.attached[id] = &list
		return nil
	})
}

func (n network) Detach(ctx context.Context, id string) error {
	return n.step(ctx, "Detach", func() error { delete(n.attached, id); return nil })
}

func (n network) Leases() map[string]netip.Addr {
	leases := map[string]netip.Addr{}
	n.locked(func() {
		for id := range n.attached {
			leases[id] = netip.Addr{}
		}
	})
	return leases
}

// guest is the far end of a real link, over a pipe.
type guest struct {
	*backend
	id string
}

func (b *backend) listen(id string) (session.Listener, error) {
	return guest{b, id}, b.local("Listen", id, func(*sandbox) {})
}

func (g guest) Close() {}

func (g guest) Accept(ctx context.Context, patience time.Duration) (*link.Client, error) {
	near, far := net.Pipe()
	connected := false
	err := g.step(ctx, "Accept", func() error {
		if sb := g.sandboxes[g.id]; sb != nil && sb.running {
			sb.hangUp()
			sb.conn, connected = far, true
		}
		return nil
	})
	if err == nil && !connected {
		<-ctx.Done()
		err = context.Cause(ctx)
	}
	if err != nil {
		g.change(g.id, (*sandbox).hangUp)
		return nil, err
	}
	go func() {
		_ = link.Serve(far, g.handle)
		g.change(g.id, func(sb *sandbox) {
			if sb.conn == far {
				sb.conn = nil
			}
		})
	}()
	return link.NewClient(ctx, near, patience)
}

// handle knows one command: a duration, which it sleeps for.
func (g guest) handle(req link.Request, s *link.Stream) error {
	var data []byte
	if req.Op == link.OpWrite || req.Op == link.OpExec {
		var err error
		if data, err = io.ReadAll(s.Data()); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		defer cancel()
		s.AwaitClose()
	}()
	var answer any = struct{}{}
	err := g.step(ctx, "guest "+string(req.Op), func() error {
		sb := g.sandboxes[g.id]
		if sb == nil || !sb.running {
			return fs.ErrNotExist
		}
		switch req.Op {
		case link.OpHello:
			answer = link.Hello{Version: link.Version}
		case link.OpLease:
			sb.guestDeadline = req.Expires
		case link.OpPart:
			sb.guestDeadline = time.Time{}
			sb.hangUp()
		case link.OpWrite:
			sb.file = string(data)
		case link.OpRead:
			answer, data = link.FileInfo{Size: int64(len(sb.file))}, []byte(sb.file)
		case link.OpProcesses:
			answer = link.Processes{}
		case link.OpRelieve:
			sb.held = 20 * mb
		case link.OpDiskUsed:
			answer = len(sb.file)
		case link.OpWarmUp:
			answer, sb.held = true, 100*mb
		case link.OpShed, link.OpBusy:
			answer = sb.busy
		}
		return nil
	})
	if err != nil {
		return err
	}
	if req.Op == link.OpExec {
		answer = link.Exit{Status: api.StatusExited, Usage: link.Usage{PeakBytes: g.look(g.id).peak}}
		takes, _ := time.ParseDuration(string(data))
		if takes > req.Command.Timeout {
			answer = link.Exit{Status: api.StatusTimedOut, Code: link.CodeTimedOut}
		}
		session.Sleep(ctx, min(takes, req.Command.Timeout))
	}
	if err := s.Send(answer); err != nil {
		return err
	}
	switch req.Op {
	case link.OpRead:
		_, _ = fmt.Fprint(s.DataWriter(), string(data))
		return s.EndData()
	case link.OpDial:
		<-ctx.Done()
	case link.OpExec:
		if req.Command.Context != "" {
			return s.EndData()
		}
	}
	return nil
}
