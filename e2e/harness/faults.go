package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	containerd "github.com/containerd/containerd/v2/client"
)

// Processes are pids in the run's own PID namespace.
type Processes []int

// Signal sends sig to those that are still there.
func (p Processes) Signal(sig syscall.Signal) {
	for _, pid := range p {
		_ = syscall.Kill(pid, sig) // gVisor's helpers come and go
	}
}

// Processes gives what runs in the session's cgroup on the host. It is empty once the sandbox is dead.
func (s *Session) Processes() Processes {
	var pids Processes
	for field := range strings.FieldsSeq(s.control("cgroup.procs")) {
		if pid, _ := strconv.Atoi(field); pid > 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Runnable gives those that could still run code of their own: they have not been sent SIGKILL, and are not exiting.
func (p Processes) Runnable() Processes {
	return slices.DeleteFunc(slices.Clone(p), func(pid int) bool {
		const killPending, exiting = 1 << (syscall.SIGKILL - 1), 0x4 // PF_EXITING
		dir := "/proc/" + strconv.Itoa(pid)
		var pending uint64
		_, line, _ := strings.Cut(readText(dir, "status"), "ShdPnd:")
		_, _ = fmt.Sscanf(line, "%x", &pending)
		stat := readText(dir, "stat")
		fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
		if len(fields) < 7 {
			return true // It has gone.
		}
		flags, _ := strconv.ParseUint(fields[6], 10, 64)
		return pending&killPending != 0 || flags&exiting != 0
	})
}

// Shim gives the containerd shim of the session.
func (s *Session) Shim() Processes {
	s.t.Helper()
	for _, dir := range glob("/proc", "[0-9]*") {
		args := strings.Split(readText(dir, "cmdline"), "\x00")
		if filepath.Base(args[0]) == "containerd-shim-runsc-v1" && slices.Contains(args, s.ID) {
			pid, err := strconv.Atoi(filepath.Base(dir))
			check(s.t, err)
			return Processes{pid}
		}
	}
	s.t.Fatalf("session %s has no shim", s.ID)
	return nil
}

// DeleteContainer removes the session's record from containerd, behind the daemon's back.
func (s *Session) DeleteContainer() {
	s.t.Helper()
	check(s.t, withContainerd(s.daemon.containerdAddress(), func(ctx context.Context, c *containerd.Client) error {
		return c.ContainerService().Delete(ctx, s.ID)
	}))
}

// PlantStrays makes a container, a cgroup and a folder that look like this session's, but have
// ids that the daemon never gave out. It returns those ids.
func (s *Session) PlantStrays() []string {
	s.t.Helper()
	const container, cgroup, folder = "00000000000000c0", "00000000000000c9", "00000000000000f0"
	check(s.t, withContainerd(s.daemon.containerdAddress(), func(ctx context.Context, c *containerd.Client) error {
		record, err := c.ContainerService().Get(ctx, s.ID)
		if err == nil {
			record.ID, record.SnapshotKey = container, container
			_, err = c.ContainerService().Create(ctx, record)
		}
		return err
	}))
	for _, dir := range cgroupsOf(s.daemon.StateDir, s.ID) {
		// Under v1, controllers that share a mount show the same folder twice.
		if err := os.Mkdir(strings.Replace(dir, s.ID, cgroup, 1), 0o755); !errors.Is(err, os.ErrExist) {
			check(s.t, err)
		}
	}
	check(s.t, os.MkdirAll(filepath.Join(s.daemon.RunDir, "sandboxes", folder), 0o700))
	return []string{container, cgroup, folder}
}

// Reboot does to the daemon, containerd and these sessions what a power cut would: processes,
// cgroups and the sandboxes' folders go, and records stay. Then it starts containerd and the
// daemon. The test must not call t.Parallel.
func (d *Daemon) Reboot(sessions ...*Session) {
	d.t.Helper()
	d.Kill()
	d.Containerd.Stop(d.t, syscall.SIGKILL)
	for _, s := range sessions {
		s.Shim().Signal(syscall.SIGKILL)
		Eventually(d.t, "the cgroup to go", func() bool {
			s.Processes().Signal(syscall.SIGKILL)
			for _, dir := range cgroupsOf(d.StateDir, s.ID) {
				_ = os.Remove(dir) // it is busy until its processes are gone
			}
			return len(cgroupsOf(d.StateDir, s.ID)) == 0
		})
	}
	check(d.t, os.RemoveAll(filepath.Join(d.RunDir, "sandboxes")))
	d.Containerd.Start(d.t)
	d.Start()
}
